"""fix-issue on a real daemon, killed before or after one commit or effect. All of them: `python -m` this."""

import asyncio
import inspect
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

import aiosqlite

from rouse import app
from rouse.config import load_config
from rouse.engine.batch import Batch
from rouse.engine.verify import verify
from rouse.github.client import Client
from rouse.processes import local, workspace_mirror, workspaces
from rouse.processes.git import git
from rouse.rehearsal.standin import StandIn
from rouse.service import activation
from rouse.store.database import open_reader
from tests.support.daemon import WEBHOOK_SECRET, Daemon
from tests.support.parts import ROOT

_READS = {"rev-parse", "rev-list", "merge-base", "for-each-ref", "cat-file", "diff-tree", "ls-remote"}
_COMMENT = """
  announce: {needs: [approve], uses: github/comment, with: {number: "${{ state.issue }}", body: Approved.}}
  merge:
    needs: [announce]
"""
_AGENTS = """
[agents.coder]
command = ["sh", "-c", 'echo "$ROUSE_STEP" | tee -a "$0" >> work.txt; echo Done.', "TALLY"]
[agents.reviewer]
command = ["sh", "-c", '''echo "$ROUSE_STEP" >> "$0"
echo '{"verdict": {"approved": true, "reason": "Fine."}, "notes": ["One."]}' > "$ROUSE_OUTPUT"''', "TALLY"]
"""
# CI is red once, so the run also reads logs, pushes again and updates its pull request.
END = {
    "runs": 1,
    "status": "succeeded",
    "visits": {"read": 1, "implement": 1, "pr": 2, "ci": 2, "logs": 1, "fix": 1}
    | {"review": 1, "approve": 1, "announce": 1, "merge": 1},
    "notes": ["One."],
    "agents": ["implement", "fix", "review"],
    "pull requests": 1,
    "comments": 1,
    "merges": 1,
    "merged": "implement\nfix",
    "differences": [],
}

# A fork of a process that has Rouse imported starts in a fraction of the time.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["rouse.app", "rouse.rehearsal.standin", "tests.support.parts"])


def _serve(folder, listener, fatal):
    """The daemon's process. It notes each point that it passes, and is killed at the one named."""
    counts, committing = Counter(), [""]
    passed = os.open(folder / "points", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(os.open(folder / "daemon.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)

    def reach(side, what):
        if what:
            counts[side, what] += 1
            point = f"{side} {what} #{counts[side, what]}"
            os.write(passed, f"{point}\n".encode())
            if point == fatal:
                os.kill(os.getpid(), signal.SIGKILL)

    def wrap(owner, name, describe):
        real = getattr(owner, name)

        def call(*arguments, **options):
            reach("before", what := describe(*arguments))
            result = real(*arguments, **options)
            reach("after", what)
            return result

        async def awaited(*arguments, **options):
            reach("before", what := describe(*arguments))
            result = await real(*arguments, **options)
            reach("after", what)
            return result

        setattr(owner, name, awaited if inspect.iscoroutinefunction(real) else call)

    def name_batch(batch):
        records = (record for change in batch.changes for record in change.records)
        names = (f"{type(each).__name__} {getattr(each, 'step', None) or 'run'}" for each in records)
        committing[0] = next((name for name in names if not name.startswith("Noted")), "news")

    def name_git(_, *arguments):
        verb = next(word for word in arguments if not word.startswith("-") and "=" not in word)
        return None if verb in _READS else f"git {verb}"

    wrap(Batch, "commit", name_batch)
    wrap(aiosqlite.Connection, "commit", lambda _: f"commit of {committing[0]}")
    wrap(Client, "_ask", lambda _, method, url, data: None if method == "GET" else f"{method} {url.name}")
    wrap(local, "_start", lambda *_: "launch")
    for module in (workspaces, workspace_mirror):
        wrap(module, "git", name_git)
    for name in ("rename", "replace"):
        wrap(os, name, lambda *_: "rename")
    activation.listen = lambda _: (listener, f"127.0.0.1:{listener.getsockname()[1]}")
    app.serve(load_config(folder / "rouse.toml"))


def _workflow():
    text = (ROOT / "config/workflows/fix-issue.yaml").read_text()
    for old, new in (("\n  merge:\n    needs: [approve]\n", _COMMENT), ("settle: 30s", "settle: 1ms")):
        assert old in text
        text = text.replace(old, new)
    return text


async def play(folder, fatal=None):
    """How it all ended, and the points that the daemon passed."""
    daemon = Daemon(folder)
    (folder / "workflows/fix-issue.yaml").write_text(_workflow())
    # The test holds the port, so nothing else can take it between two daemons.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with StandIn(folder / "github", secret=WEBHOOK_SECRET) as github:
            repo = await github.create_repo("acme/app", {"README.md": "Hello\n"})

            async def ci(sha):
                return {"test": "success" if "fix" in await repo.read(sha, "work.txt") else "failure"}

            repo.ci, issue = ci, repo.open_issue("It crashes")
            await github.settled()
            (folder / "token").write_text(github.token)
            agents = _AGENTS.replace("TALLY", str(folder / "tally"))
            daemon.configure(tables=agents, github=f'api_url = "{github.api_url}"\ntoken_file = "token"')
            daemon.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            github.hook.url = f"{daemon.url}/webhooks/github"
            async with asyncio.timeout(100), asyncio.TaskGroup() as group:
                keeping = group.create_task(_keep(folder, listener, fatal))
                repo.label(issue.number, "agent")
                await github.settled()
                while github.hook.sent[-1].status not in (200, 202) and not await _runs(daemon):
                    github.hook.redeliver(github.hook.sent[-1])
                    await github.settled()
                run = await _see_through(daemon)
                runs = await _runs(daemon)
                keeping.cancel()
            async with open_reader(folder / "state/rouse.db") as reader:
                differences = (await verify(reader)).differences
            succeeded = run["status"] == "succeeded"
            end = {
                "runs": len(runs),
                "status": run["status"] if succeeded else run["activity"],
                "visits": {name: step["visit"] for name, step in run["steps"].items()},
                "notes": run["state"]["notes"],
                "agents": succeeded and (folder / "tally").read_text().split(),
                "pull requests": len(repo.pulls),
                "comments": sum(len(each.comments) for each in repo.issues.values()),
                "merges": int(await git(repo.path, "rev-list", "--count", "--merges", "main")),
                "merged": succeeded and await repo.read("main", "work.txt"),
                "differences": differences,
            }
    return end, (folder / "points").read_text().splitlines()


async def _keep(folder, listener, fatal):
    for point in (fatal, None):
        process = _FORKS.Process(target=_serve, args=(folder, listener, point))
        process.start()
        try:
            while process.is_alive():
                await asyncio.sleep(0.02)
            assert point and process.exitcode == -signal.SIGKILL, (folder / "daemon.log").read_text()
        finally:
            process.kill()
            process.join()
            process.close()


async def _call(daemon, *request):
    """Asks again until a daemon answers."""
    while True:
        with suppress(OSError, HTTPException):
            daemon.token = (daemon.folder / "state/token").read_text().strip()
            return (await asyncio.to_thread(daemon.call, *request))[1]
        await asyncio.sleep(0.02)


async def _runs(daemon):
    return (await _call(daemon, "GET", "/api/runs"))["runs"]


async def _see_through(daemon):
    path = f"/api/runs/{(await _runs(daemon))[0]['id']}"
    while not (run := await _call(daemon, "GET", path))["ended_at"]:
        if run["steps"]["approve"]["status"] == "waiting":
            await _call(daemon, "POST", f"{path}/steps/approve/approve", {"visit": 1})
        await asyncio.sleep(0.05)
    while run["status"] == "succeeded" and any((daemon.folder / "state").glob("runs/*/*workspace*/")):
        await asyncio.sleep(0.05)  # the clone goes, whenever the daemon was killed
    return run


async def sweep(choose=list, report=lambda line: None):
    """Gives the points at which the daemon was killed, and what differed at the end after each."""
    with tempfile.TemporaryDirectory() as folder:
        end, points = await play(Path(folder))
    assert end == END, end
    killed = {}
    for point in choose(points):
        for _ in range(3):  # batches form by chance, so a commit may not come every time
            with tempfile.TemporaryDirectory() as folder:
                try:
                    end, passed = await play(Path(folder), point)
                except Exception as error:
                    error.add_note(f"killed {point}\n{Path(folder, 'daemon.log').read_text()[-2000:]}")
                    raise
            if point in passed or end != END:
                killed[point] = {key: value for key, value in end.items() if value != END[key]}
                break
        report(f"{point}: {killed.get(point, 'not reached') or 'the same end'}")
    return killed


if __name__ == "__main__":
    ends = asyncio.run(sweep(report=lambda line: print(line, flush=True)))
    print(f"Killed at {len(ends)} points, of which {sum(map(bool, ends.values()))} changed the end")
    sys.exit(any(ends.values()))
