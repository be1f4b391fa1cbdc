"""Watches all jobs at once: one squeue a round, and one pass over their folders. Idle with no jobs."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from rouse.core.errors import Invalid
from rouse.processes.slurm import job as jobs
from rouse.processes.slurm.client import UNLISTED, Client, Job, Unanswered
from rouse.processes.wrapper import Files

log = structlog.get_logger()

_LOOK_SECONDS = 0.05
_LOOK_SHARE = 20  # with many jobs or a slow folder, looking takes at most one part in so many of the time


class Watch:
    """What is known of one attempt."""

    def __init__(self, files: Files, sight: jobs.Sight) -> None:
        self.files = files
        self.name = jobs.name_of(files)
        self.sight = sight
        self.news = asyncio.Event()
        self.job: Job | None = None  # None while unknown
        self._since = time.monotonic()

    def forget(self) -> None:
        """Something has happened that an answer already on its way may not show."""
        self.job, self._since = None, time.monotonic()

    def see(self, sight: jobs.Sight) -> None:
        if sight != self.sight:
            if sight.job != self.sight.job:
                self.forget()
            self.sight = sight
            self.news.set()

    def hear(self, asked: float, listed: dict[str, list[Job]] | None) -> None:
        if asked >= self._since:
            self.job = None if listed is None else self._choose(listed.get(self.name, []))
            self.news.set()

    def _choose(self, namesakes: list[Job]) -> Job:
        """An unconfirmed submission may have been repeated. Only the job with the claim then counts."""
        mine = (job for job in namesakes if self.sight.job in ("", job.id))
        return min(mine, key=lambda job: (job.ended, job.queued, -int(job.id)), default=UNLISTED)


class Watcher:
    def __init__(self, client: Client) -> None:
        self.poll_seconds = 0.0
        self.trouble: str | None = None  # why the latest query had no answer
        self._client = client
        self._watches: set[Watch] = set()
        self._tasks: list[asyncio.Task[None]] = []
        self._answered = 0.0

    @contextmanager
    def watching(self, watch: Watch) -> Iterator[None]:
        if not self._watches:
            self._tasks = [asyncio.create_task(self._ask()), asyncio.create_task(self._look())]
        self._watches.add(watch)
        try:
            yield
        finally:
            self._watches.remove(watch)
            if not self._watches:
                self.trouble = None
                for task in self._tasks:
                    task.cancel()

    async def rest(self) -> None:
        """Once the last watch is over, waits until no squeue is left."""
        if self._tasks and not self._watches:
            await asyncio.wait(self._tasks)

    async def _ask(self) -> None:
        while True:
            await asyncio.sleep(self._answered + self.poll_seconds - time.monotonic())
            asked = self._answered = time.monotonic()
            try:
                listed, trouble = await self._client.jobs(), None
            except (Unanswered, Invalid) as error:
                listed, trouble = None, str(error)
            if trouble and not self.trouble:
                log.warning("slurm.unreachable", run=None, step=None, cause=trouble)
            elif self.trouble and not trouble:
                log.info("slurm.recovered", run=None, step=None)
            self.trouble, self._answered = trouble, time.monotonic()
            for watch in self._watches:
                watch.hear(asked, listed)

    async def _look(self) -> None:
        def look(watches: list[Watch]) -> tuple[list[jobs.Sight], float]:
            began = time.monotonic()
            return [jobs.look(each.files, each.sight) for each in watches], time.monotonic() - began

        while True:
            watches = list(self._watches)
            sights, took = await asyncio.to_thread(look, watches)
            for watch, sight in zip(watches, sights, strict=True):
                watch.see(sight)
            await asyncio.sleep(min(max(_LOOK_SECONDS, took * _LOOK_SHARE), self.poll_seconds))
