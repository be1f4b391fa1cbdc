"""Asks GitHub about the commits that are watched: outside the writer, a few at a time, once for each."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

import structlog

from rouse.core.errors import RouseError, Unavailable
from rouse.engine.alarms import Scheduler
from rouse.engine.batch import Batch
from rouse.engine.clock import Clock
from rouse.engine.link import Link
from rouse.engine.writer import Writer
from rouse.github.client import Client
from rouse.github.survey import Survey, survey
from rouse.store import checks as stored
from rouse.store.checks import Target

log = structlog.get_logger()

_AT_ONCE = 4  # leaves the client's other turns to actions

type Take = Callable[[Batch, Target, int, Survey | RouseError], Awaitable[None]]
"""Is given when the survey began, and what came of it."""


class Surveyor:
    def __init__(self, clock: Clock, writer: Writer, link: Link, take: Take) -> None:
        self._clock = clock
        self._writer = writer
        self._link = link
        self._take = take
        self._warned: set[str] = set()
        self.scheduler = Scheduler(clock, self._pass)
        self.surveys: dict[Target, asyncio.Task[None]] = {}

    async def stop(self) -> None:
        for task in (tasks := list(self.surveys.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _pass(self) -> int | None:
        while (client := self._link.rest) and len(self.surveys) < _AT_ONCE:
            watch = await self._writer.insist(
                lambda batch: stored.next_to_ask(batch.tx.unflushed, self.surveys)
            )
            if watch is None or (watch.ask_at or 0) > self._clock():
                return watch.ask_at if watch else None
            self.surveys[watch.target] = asyncio.create_task(self._survey(client, watch.target))
        return None

    async def _survey(self, client: Client, target: Target) -> None:
        try:
            asked = self._clock()
            answer = await self._ask(client, target, asked)
            await self._writer.insist(partial(self._hand_over, target, asked, answer))
            self.scheduler.expect(self._clock())
        except Exception as error:  # the scheduler's sweep will try again
            log.error("checks.crashed", run=None, step=None, repo=target.repo, exc_info=error)
        finally:
            del self.surveys[target]

    async def _hand_over(self, target: Target, asked: int, answer: Survey | RouseError, batch: Batch) -> None:
        await self._take(batch, target, asked, answer)

    async def _ask(self, client: Client, target: Target, now: int) -> Survey | RouseError:
        repo, sha, pull = target
        try:
            answer = await survey(client, repo, sha=sha or None, pull_request=pull or None, now=now)
        except RouseError as error:
            log.warning("checks.unanswered", run=None, step=None, repo=repo, cause=str(error))
            return error
        except Exception as error:
            log.error("checks.crashed", run=None, step=None, repo=repo, exc_info=error)
            return Unavailable(f"GitHub's answer could not be read ({type(error).__name__}).")
        if answer.warning and repo not in self._warned:
            self._warned.add(repo)
            log.warning("checks.partial", run=None, step=None, repo=repo, cause=answer.warning)
        return answer
