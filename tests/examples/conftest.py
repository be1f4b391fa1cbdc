"""A real daemon with the whole of config/workflows, beside a stand-in GitHub, with shell scripts for agents."""

import asyncio
import json
import time

import pytest

from rouse.rehearsal.standin import StandIn
from tests.support.daemon import Daemon
from tests.support.parts import ROOT, program

TABLES = """
    [agents.coder]
    command = ["sh", "-e", "./agents/dispatch"]
    [agents.reviewer]
    command = ["sh", "-e", "./agents/dispatch"]
    [secrets.CHAT_WEBHOOK]
    file = "secrets/chat"
    workflows = ["notify"]
    optional = true
"""


class Site:
    """The daemon's helper blocks, and the stand-in shares the test's loop, so calls go through a thread."""

    def __init__(self, folder, github, repo):
        self.github, self.repo = github, repo
        for name in ("agents", "secrets"):
            (folder / name).mkdir(parents=True)
        self.daemon = Daemon(folder)
        (folder / "secrets/github").write_text(github.token)
        (folder / "agents/dispatch").write_text('PROMPT=$(cat); . "${0%/*}/$ROUSE_STEP"')
        github.hook.secret = (folder / "webhook").read_text().strip()
        settings = f'api_url = "{github.api_url}"\ntoken_file = "secrets/github"'
        self.daemon.configure('log_level = "debug"', TABLES, settings, sandbox="bubblewrap")
        for path in (ROOT / "config/workflows").glob("*.yaml"):
            self.workflow(path.stem).write_text(path.read_text().replace("settle: 30s", "settle: 100ms"))

    def workflow(self, name):
        return self.daemon.folder / f"workflows/{name}.yaml"

    def agent(self, step, script="true", **updates):
        """What the agent of this step does. Its prompt is in $PROMPT."""
        written = f"\necho '{json.dumps(updates)}' > \"$ROUSE_OUTPUT\"" if updates else ""
        (self.daemon.folder / "agents" / step).write_text(script + written)

    def ci_wants(self, text):
        """CI is green on a commit only if its app.txt holds this."""

        async def ci(sha):
            return {"test": "success" if text in await self.repo.read(sha, "app.txt") else "failure"}

        self.repo.ci, self.repo.log = ci, f"##[error]app.txt lacks {text}"

    async def start(self):
        await self.github.settled()
        await asyncio.to_thread(self.daemon.start)
        self.github.hook.url = f"{self.daemon.url}/webhooks/github"
        assert self.daemon.logged("workflow.refused") + self.daemon.logged("workflow.warned") == []

    async def get(self, path):
        return await asyncio.to_thread(self.daemon.get, path)

    async def run(self, workflow, **given):
        return await asyncio.to_thread(self.daemon.run, workflow, **given)

    async def runs(self, workflow=""):
        """Oldest first, once every webhook so far has been taken."""
        await self.github.settled()
        return (await self.get(f"/api/runs?workflow={workflow}" if workflow else "/api/runs"))["runs"][::-1]

    async def started(self, workflow, count=1):
        """The id of the workflow's `count`th run."""
        deadline = time.monotonic() + 30
        while len(runs := await self.runs(workflow)) < count:
            assert time.monotonic() < deadline, await self.get("/api/events")
            await asyncio.sleep(0.02)
        return runs[count - 1]["id"]

    async def until(self, run, status, step=None):
        return await asyncio.to_thread(self.daemon.until, run, status, step)

    async def approve(self, run):
        visit = (await self.until(run, "waiting", "approve"))["steps"]["approve"]["visit"]
        path = f"/api/runs/{run}/steps/approve/approve"
        assert (await asyncio.to_thread(self.daemon.call, "POST", path, {"visit": visit}))[0] == 200

    async def prompts(self, run, step):
        records = (await self.get(f"/api/runs/{run}/log?limit=1000"))["records"]
        return [r["job"]["prompt"] for r in records if (r["type"], r.get("step")) == ("attempt.queued", step)]

    async def pull(self, branch="feature", by="maintainer", **details):
        await self.repo.commit(branch, {"app.txt": "a person's change"})
        return await self.repo.open_pull(branch, by=by, **details)

    def label(self, title="It crashes", body="On every start."):
        issue = self.repo.open_issue(title, body)
        self.repo.label(issue.number, "agent")
        return issue


@pytest.fixture
async def site(tmp_path):
    program("bwrap")
    async with StandIn(tmp_path / "github") as github:
        site = Site(tmp_path / "rouse", github, await github.create_repo("acme/app", {"app.txt": "start\n"}))
        site.agent("review", verdict={"approved": True, "reason": "Fine."}, notes=[])
        yield site
        await asyncio.to_thread(site.daemon.close)
