"""Plays the maintainer and the crash, and tells the rest from the run's log and the stand-in's state."""

import asyncio
import signal
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress

from rouse.core.errors import RouseError
from rouse.core.values import Json
from rouse.processes.git import git
from rouse.rehearsal.demo import project
from rouse.rehearsal.demo.daemon import WORKFLOW, Daemon
from rouse.rehearsal.demo.screen import Screen
from rouse.rehearsal.standin import Repo, StandIn


class Story:
    def __init__(self, screen: Screen, github: StandIn, repo: Repo, ci: project.CI, daemon: Daemon) -> None:
        self._screen = screen
        self._tell = screen.tell
        self._github = github
        self._repo = repo
        self._ci = ci
        self._daemon = daemon
        self._run = ""
        self._agents: dict[str, str] = {}  # the profile of each agent step
        self._browsing = False

    @property
    def _path(self) -> str:
        return f"/api/runs/{self._run}"

    async def play(self) -> None:
        await self._begin()
        async for record in self._records():
            await self._narrate(record)
        await self._end(await self._daemon.call(self._path))

    async def _begin(self) -> None:
        confined = self._daemon.config.sandbox == "bubblewrap"
        self._screen.say("Rouse takes an issue to a merged pull request, through one crash.", "bold")
        self._screen.say("The daemon, git and the tests are real. GitHub is a stand-in on loopback.")
        self._screen.say(
            "The agents are scripts, run in a bubblewrap sandbox.\n"
            if confined
            else "The agents are scripts, run with no sandbox: bubblewrap doesn't work here.\n"
        )
        await self._daemon.start()
        await self._tell("demo", f"Started the daemon (pid {self._daemon.pid}) on a scratch SQLite file")
        issue = self._repo.open_issue(*project.ISSUE)
        self._repo.label(issue.number, "agent")
        await self._github.settled()
        await self._tell("github", f'Issue #{issue.number} "{issue.title}" is labelled "{issue.labels[0]}"')
        if not (runs := (await self._daemon.call("/api/runs"))["runs"]):
            raise RouseError(f"The label started no run. See what `rouse check` says of {WORKFLOW}.yaml.")
        self._run = runs[0]["id"]

    async def _records(self) -> AsyncIterator[Json]:
        seen = 0
        while True:
            await self._daemon.call(f"{self._path}?after={seen}")
            for record in (await self._daemon.call(f"{self._path}/log?after={seen}"))["records"]:
                if record["type"] == "run.ended":
                    return
                seen = record["n"]
                yield record

    async def _narrate(self, record: Json) -> None:
        match record:
            case {"type": "run.started", "workflow": workflow}:
                await self._tell("rouse", f"The label starts a run of {workflow}")
            case {"type": "attempt.queued", "step": step, "job": {"profile": profile}}:
                self._agents[step] = profile
            case {"type": "wait.started", "step": "ci"}:
                await self._tell("rouse", "Sleeps until CI ends: the run is now only rows on disk")
                if not self._ci.go.is_set():
                    await self._crash()
            case {"type": "wait.started", "step": "approve"}:
                await self._ask()
            case {"type": "visit.ended", "step": "ci", "outcome": "success" | "failure"}:
                await self._verdict(record["result"])
            case {"type": "visit.ended", "step": step, "outcome": "success"}:
                await self._done(step, record.get("result"))

    async def _done(self, step: str, result: Json) -> None:
        if step in self._agents:
            await self._tell(self._agents[step], f'"{result["summary"].strip()}"')
        elif step == "pr":
            did = "updates" if self._ci.go.is_set() else "opens"
            await self._tell(
                "rouse", f"Pushes {result['sha'][:7]} and {did} pull request #{result['number']}"
            )
        elif step == "logs":
            await self._tell("rouse", "Hands the failed job's log to the next agent")
            for line in result["text"].splitlines():
                if line.startswith("AssertionError"):
                    self._screen.detail(line)
        elif step == "approve":
            self._browsing = self._screen.interactive and result["by"] != "you"
            if self._browsing:
                await self._tell("you", "Approved in the browser")
        elif step == "merge":
            await self._tell("github", f"Pull request #{self._repo.pulls[0].number} is merged", "bold green")

    async def _crash(self) -> None:
        await self._github.hook.queue.join()
        await self._daemon.stop(signal.SIGKILL)
        await self._tell("demo", f"Killed the daemon (pid {self._daemon.pid}) with SIGKILL", "bold")
        await self._daemon.start()
        await self._tell("demo", f"Started another (pid {self._daemon.pid}), which finds the run as it was")
        self._screen.detail((await self._daemon.call(self._path))["activity"])
        before = len(self._github.hook.sent)
        self._ci.go.set()
        await self._github.settled()
        sent = self._github.hook.sent[before:]
        kinds = Counter(each.event for each in sent if each.status == 202)
        await self._tell("github", f"CI ends, and {kinds.total()} signed webhooks arrive over HTTP")
        self._screen.detail(", ".join(kinds))

    async def _verdict(self, result: Json) -> None:
        if failed := [check["name"] for check in result["failed"]]:
            await self._tell("rouse", f"Wakes: CI is red on {result['sha'][:7]} ({', '.join(failed)})", "red")
        else:
            await self._tell("rouse", f"Wakes: CI is green on {result['sha'][:7]}", "green")

    async def _ask(self) -> None:
        step = (await self._daemon.call(self._path))["steps"]["approve"]
        await self._tell("rouse", "Sleeps until a person approves the merge")
        by = "you" if self._screen.interactive else "demo"
        if self._screen.interactive and not await self._pressed_enter():
            return
        await self._daemon.call(f"{self._path}/steps/approve/approve", {"visit": step["visit"], "by": by})
        await self._tell(
            by, "Approved" if self._screen.interactive else "Approved, since there is no terminal"
        )

    async def _pressed_enter(self) -> bool:
        """False if the wait was answered in the browser first."""

        async def answered() -> None:
            run = await self._daemon.call(self._path)
            while run["steps"]["approve"]["status"] == "waiting":
                run = await self._daemon.call(f"{self._path}?after={run['records']}")

        link = await self._daemon.call("/api/sign-in-links", {"run": self._run})
        question = "See the run and approve it in your browser, or press Enter here:"
        key = asyncio.create_task(self._screen.enter(question, link["url"]))
        browser = asyncio.create_task(answered())
        try:
            await asyncio.wait((key, browser), return_when=asyncio.FIRST_COMPLETED)
            if browser.done():
                await browser
                return False
            if not key.result():
                raise asyncio.CancelledError  # Ctrl-D is no approval
            return True
        finally:
            for task in (key, browser):
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task

    async def _end(self, run: Json) -> None:
        if run["status"] == "succeeded":
            diff = await git(self._repo.path, "diff", "--unified=0", "main^", "main", "--", project.SOURCE)
            self._screen.say(f"\n{project.SOURCE} on main:", "bold")
            for line in diff.splitlines()[4:]:
                if line[0] in "+-" and line[1:]:
                    self._screen.say(f"  {line}", "green" if line[0] == "+" else "red")
            calls = sum(each.route is not None for each in self._github.requests)
            self._screen.say(
                f"\nThat took {len(self._github.hook.sent)} webhooks, {calls} REST calls "
                f"and {run['records']} records in the run's log."
            )
        elif run["status"] == "cancelled" or run["steps"]["approve"]["outcome"] == "rejected":
            await self._tell("you", "Said no, so nothing is merged")
            self._browsing = self._screen.interactive
        else:
            raise RouseError(f"The demo's run failed: {run['error']}")
        self._screen.say(f"The workflow is config/workflows/{WORKFLOW}.yaml.")
        self._screen.say("To run it on a repository of yours, see docs/getting-started.md.")
        if self._browsing:
            await self._screen.enter("The pages stay up until you press Enter.")
