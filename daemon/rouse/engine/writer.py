"""The one writer. It takes all that has gathered in the inbox, commits it at once, and only then answers."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiosqlite
import structlog

from rouse.core.errors import RouseError, Unavailable
from rouse.core.events import Event
from rouse.engine.batch import Batch, World
from rouse.store.database import StoreError, is_damage, is_outage, remedy_for
from rouse.store.transaction import Transaction

log = structlog.get_logger()

type Work[T] = Callable[[Batch], Awaitable[T]]

INBOX_LIMIT = 10_000
_BATCH_LIMIT = 200
_LONGEST_BACKOFF_SECONDS = 2.0
_RECOVERY_SECONDS = 60  # a disk that is nearly full fails and recovers by turns


@dataclass(slots=True)
class _Item:
    work: Work[Any]
    answer: asyncio.Future[Any]
    event: Event | None
    run: str | None
    key: str | None

    def fail(self, error: Exception) -> None:
        if not self.answer.done():
            self.answer.set_exception(error)


def _take(queue: deque[_Item], most: int) -> list[_Item]:
    return [queue.popleft() for _ in range(min(len(queue), most))]


class Writer:
    def __init__(self, world: World, connection: aiosqlite.Connection, committed: Work[None]) -> None:
        self._world = world
        self._connection = connection
        self._committed = committed
        self._inbox: deque[_Item] = deque()
        self._ahead: deque[_Item] = deque()  # the engine's own work, while the inbox is long
        self._woken = asyncio.Event()
        self._closing = False
        self._failing = False
        self._next_recovery = 0.0
        self.idle = True

    @property
    def depth(self) -> int:
        return len(self._inbox) + len(self._ahead)

    def submit[T](
        self, work: Work[T], *, event: Event | None = None, run: str | None = None, key: str | None = None
    ) -> asyncio.Future[T]:
        """The answer comes once the work is on disk. The keywords say what to read ahead.

        `work` runs again if its batch is dropped, so it must change nothing outside the batch.
        """
        if len(self._inbox) >= INBOX_LIMIT:
            raise Unavailable("Rouse is overloaded. Send this again in a moment.")
        return self._enter(self._inbox, work, event, run, key)

    def _enter[T](
        self, queue: deque[_Item], work: Work[T], event: Event | None, run: str | None, key: str | None
    ) -> asyncio.Future[T]:
        if self._closing:
            raise Unavailable("Rouse is stopping. Send this again in a moment.")
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        queue.append(_Item(work, answer, event, run, key))
        self.idle = False
        self._woken.set()
        return answer

    async def insist[T](self, work: Work[T], *, run: str | None = None, starting: bool = False) -> T:
        """For news that nobody will send again: outlasts a full disk or a locked database.

        It passes a long inbox, and needs no limit: each attempt or scheduler has one at a time.
        While the daemon is `starting`, damage is raised, since waiting can't mend it.
        """
        delay = 0.05
        while True:
            queue = self._ahead if self._ahead or len(self._inbox) >= _BATCH_LIMIT else self._inbox
            try:
                return await self._enter(queue, work, None, run, None)
            except Unavailable as refusal:
                if starting and (cause := refusal.__cause__) and is_damage(cause):
                    raise cause from None
                await asyncio.sleep(delay)
                delay = min(delay * 2, _LONGEST_BACKOFF_SECONDS)

    def close(self) -> None:
        """`run` returns once it has answered what is already in the inbox."""
        self._closing = True
        self._woken.set()

    async def run(self) -> None:
        while self.depth or not self._closing:
            if not self.depth:
                self.idle = True
                self._woken.clear()
                await self._woken.wait()
                continue
            items = _take(self._ahead, _BATCH_LIMIT // 2)
            await self._write(items + _take(self._inbox, _BATCH_LIMIT - len(items)))

    async def _write(self, items: Sequence[_Item]) -> None:
        batch, changes = Batch(self._world, Transaction(self._connection)), self._connection.total_changes
        try:
            answers = await self._fill(batch, items)
            await batch.commit()
        except Exception as error:
            # On a full disk SQLite has rolled back already.
            with suppress(StoreError):
                await batch.abandon()
            await self._recover(items, error)
            return
        if (
            self._failing
            and self._connection.total_changes > changes
            and time.monotonic() >= self._next_recovery
        ):
            self._failing, self._next_recovery = False, time.monotonic() + _RECOVERY_SECONDS
            log.info("store.recovered", run=None, step=None)
        try:
            await self._committed(batch)
        except Exception as error:  # the work is on disk, so it is answered all the same
            log.error("effects.crashed", run=None, step=None, exc_info=error)
        for item, answer in zip(items, answers, strict=True):
            if isinstance(answer, RouseError):
                item.fail(answer)
            elif not item.answer.done():
                item.answer.set_result(answer)

    async def _fill(self, batch: Batch, items: Sequence[_Item]) -> list[object]:
        await batch.prefetch(
            [item.event for item in items if item.event],
            [item.run for item in items if item.run],
            [item.key for item in items if item.key],
        )
        answers: list[object] = []
        for item in items:
            progress = batch.progress
            try:
                answers.append(await item.work(batch))
            except RouseError as refusal:
                if batch.progress != progress:
                    raise
                answers.append(refusal)
            await batch.settle()
        await batch.grant_slots()
        return answers

    async def _recover(self, items: Sequence[_Item], error: Exception) -> None:
        # Damage spares the items that don't touch the damaged page.
        if is_outage(error) and not (is_damage(error) and len(items) > 1):
            if not self._failing:
                self._failing = True
                log.error("store.failed", run=None, step=None, error=str(error))
            for item in items:
                refusal = Unavailable(f"Nothing was stored: {error}. {remedy_for(error)}")
                refusal.__cause__ = error
                item.fail(refusal)
        elif len(items) == 1:
            items[0].fail(error)
        else:
            # Halving finds the item at fault, which then fails alone.
            half = len(items) // 2
            await self._write(items[:half])
            await self._write(items[half:])
