"""Submits an attempt's job and follows it to its end.

The wrapper's claim alone keeps an attempt from starting twice. So where it is unclear whether Slurm has the
job, submitting it again is safe: a second one finds the claim taken and ends.
"""

import asyncio
import time
from collections.abc import Callable, Collection

from rouse.config import Config
from rouse.core.errors import Unavailable
from rouse.core.jobs import Whereabouts
from rouse.processes.executor import Fate, Tell
from rouse.processes.slurm import fates
from rouse.processes.slurm import job as jobs
from rouse.processes.slurm.client import UNLISTED, Client, Unanswered
from rouse.processes.slurm.watcher import Watch, Watcher
from rouse.processes.wrapper import Files, Launch

_EXPLAIN_SECONDS = 3.0  # how long a failed process waits, beyond a round, for Slurm to name a cause


class SlurmExecutor:
    def __init__(self) -> None:
        self.client = Client()
        self.watcher = Watcher(self.client)
        self.settle_seconds = 0.0

    def reconfigure(self, config: Config) -> None:
        self.watcher.poll_seconds = config.slurm.poll / 1000
        self.settle_seconds = config.slurm.settle / 1000

    def has_begun(self, files: Files) -> bool:
        return jobs.is_prepared(files)

    def has_ended(self, files: Files) -> bool:
        return jobs.look(files, jobs.Sight()).done

    async def supervise(
        self, files: Files, launch: Launch | None, stop: asyncio.Event, tell: Tell
    ) -> Fate | None:
        if launch:
            await asyncio.to_thread(jobs.prepare, files, launch)
        watch = Watch(files, await asyncio.to_thread(jobs.look, files, jobs.Sight()))
        attempt = _Attempt(self, watch, stop, tell)
        stopping = asyncio.create_task(stop.wait())
        stopping.add_done_callback(lambda _: watch.news.set())
        try:
            if launch:
                await attempt.submit()
            with self.watcher.watching(watch):
                fate = await attempt.follow()
        except Exception:  # but not where it is only let go
            await asyncio.to_thread(jobs.close, files)
            raise
        finally:
            stopping.cancel()
            await self.watcher.rest()
        await asyncio.to_thread(jobs.close, files)
        return fate


class _Attempt:
    def __init__(self, executor: SlurmExecutor, watch: Watch, stop: asyncio.Event, tell: Tell) -> None:
        self._executor, self._client, self._watcher = executor, executor.client, executor.watcher
        self._watch, self._files = watch, watch.files
        self._stop = stop
        self._tell = tell
        self._told: Whereabouts | None = None
        self._submitted = False  # known to have reached Slurm
        self._obstacle: str | None = None  # why the latest submission did not

    async def submit(self) -> None:
        async with self._client.turns:
            if self._stop.is_set() or self._watcher.trouble:
                return
            try:
                await self._client.submit(*await asyncio.to_thread(jobs.submission, self._files))
                self._submitted, self._obstacle = True, None
            except Unanswered as error:
                self._obstacle = str(error)
        self._watch.forget()

    async def follow(self) -> Fate | None:
        watch = self._watch
        while True:
            watch.news.clear()
            await self._tell_whereabouts()
            sight, job = watch.sight, watch.job
            if self._stop.is_set() or sight.flooded:
                await self._end()
                return None
            if sight.done:
                return await self._explain()
            if job and job.queued and (fate := fates.REQUEUED if sight.job else fates.of_queued(job)):
                await self._end()
                return fate
            if job is UNLISTED and not (self._submitted or sight.claimed):
                await self.submit()
            elif job and job.ended:
                return await self._conclude()
            elif job:
                self._submitted, self._obstacle = True, None
            await watch.news.wait()

    async def _tell_whereabouts(self) -> None:
        sight, job = self._watch.sight, self._watch.job
        if self._told and self._told.node:
            return
        if sight.node:
            # The timeout of one that has ended must not ring before its result is read.
            where = _running(sight.job, sight.node, None if sight.done else sight.since)
        elif job and job.state == "RUNNING" and job.node:
            where = _running(job.id, job.node, None)
        elif job and not job.ended:
            reason = job.reason if job.queued else job.state.lower()
            where = Whereabouts(f"Slurm job {job.id}" + ("" if reason in ("", "None") else f" ({reason})"))
        elif not self._submitted and (cause := self._obstacle or self._watcher.trouble):
            where = Whereabouts(f"waiting for Slurm ({cause})")
        else:
            return
        if where != self._told:
            self._told = where
            await self._tell(where)

    async def _end(self) -> None:
        """A job that has no claim can do nothing any more, so only one that has is waited for."""
        watch = self._watch
        harmless, cancelled = await asyncio.to_thread(jobs.forestall, self._files), False
        while True:
            watch.news.clear()
            if watch.sight.done or (watch.job and watch.job.ended and cancelled):
                return
            if not cancelled and (harmless or not self._watcher.trouble):
                cancelled = await self._cancel()
            if harmless:
                return
            await watch.news.wait()

    async def _cancel(self) -> bool:
        async with self._client.turns:
            return await self._client.cancel(self._watch.name)

    async def _explain(self) -> Fate | None:
        """The wrapper has finished. Only if its process failed is Slurm's view worth waiting for."""
        watch, status = self._watch, await asyncio.to_thread(self._files.status)
        if status and status.succeeded:
            return None
        patience = self._watcher.poll_seconds + _EXPLAIN_SECONDS
        await self._until(lambda: bool(watch.job and (watch.job.ended or watch.job.queued)), patience)
        if watch.job and watch.job.queued:
            await self._cancel()
            return fates.REQUEUED
        return await asyncio.to_thread(self._fate)

    async def _conclude(self) -> Fate | None:
        """Slurm is done with the job, but its files don't say so. They may only be late."""
        harmless = await asyncio.to_thread(jobs.forestall, self._files)
        fate = await asyncio.to_thread(self._fate)
        if harmless or (fate and fate.outcome == "failure" and self._watch.sight.node):
            return fate
        job = self._watch.job
        await self._until(lambda: self._watch.sight.done, self._executor.settle_seconds)
        await self._tell_whereabouts()
        self._watch.job = job  # Slurm may have forgotten it meanwhile
        return await asyncio.to_thread(self._fate)

    def _fate(self) -> Fate | None:
        watch, files = self._watch, self._files
        return fates.of_ended(watch.job or UNLISTED, watch.sight.node, files.status(), jobs.last_words(files))

    async def _until(self, holds: Callable[[], bool], seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                while not (holds() or self._stop.is_set()):
                    self._watch.news.clear()
                    await self._watch.news.wait()
        except TimeoutError:
            return


def _running(job: str, node: str, since: int | None) -> Whereabouts:
    return Whereabouts(f"on {node}, as Slurm job {job}", node, since)


def unfinished(config: Config) -> list[Files]:
    """The attempts that may have a job."""
    return [Files(path.parent) for path in (config.files_dir / "runs").glob(f"*/*.*.*/{jobs.REQUEST}")]


async def end_jobs(attempts: Collection[Files], seconds: float = 300) -> list[Files]:
    """For when no daemon runs. Gives those that had not ended, which the next daemon finds lost."""
    client, deadline = Client(), time.monotonic() + seconds
    going = {jobs.name_of(files): files for files in attempts if not jobs.look(files, jobs.Sight()).done}
    left = set(going)
    while left:
        try:
            listed = await client.jobs()
        except Unanswered as error:
            raise Unavailable(f"Slurm's jobs can't be ended ({error}). Try again once it answers.") from None
        for name in left:
            jobs.forestall(going[name])
        left = {name for name in left if not all(job.ended for job in listed.get(name, ()))}
        if left and time.monotonic() > deadline:
            raise Unavailable(f"Slurm has not ended the job {min(left)}. See `squeue`, and try again.")
        for name in left:
            await client.cancel(name)
        await asyncio.sleep(0.5 if left else 0)
    for files in going.values():
        jobs.close(files)
    return list(going.values())
