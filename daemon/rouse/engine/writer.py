"""The one writer. It takes all that has gathered in the inbox, commits it at once, and only then answers."""

import asyncio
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
from rouse.store.database import StoreError, is_outage
from rouse.store.transaction import Transaction

log = structlog.get_logger()

type Work[T] = Callable[[Batch], Awaitable[T]]

INBOX_LIMIT = 10_000
_BATCH_LIMIT = 200
_LONGEST_BACKOFF_SECONDS = 2.0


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


class Writer:
    def __init__(self, world: World, connection: aiosqlite.Connection, committed: Work[None]) -> None:
        self._world = world
        self._connection = connection
        self._committed = committed
        self._inbox: deque[_Item] = deque()
        self._woken = asyncio.Event()
        self._closing = False
        self._failing = False
        self.idle = True

    @property
    def depth(self) -> int:
        return len(self._inbox)

    def submit[T](
        self, work: Work[T], *, event: Event | None = None, run: str | None = None, key: str | None = None
    ) -> asyncio.Future[T]:
        """The answer comes once the work is on disk. The keywords say what to read ahead.

        `work` runs again if its batch is dropped, so it must change nothing outside the batch.
        """
        if self._closing:
            raise Unavailable("Rouse is stopping. Send this again in a moment.")
        if len(self._inbox) >= INBOX_LIMIT:
            raise Unavailable("Rouse is overloaded. Send this again in a moment.")
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._inbox.append(_Item(work, answer, event, run, key))
        self.idle = False
        self._woken.set()
        return answer

    async def insist[T](self, work: Work[T], *, run: str | None = None) -> T:
        """For news that nobody will send again: outlasts a full disk or a locked database."""
        delay = 0.05
        while True:
            try:
                return await self.submit(work, run=run)
            except Unavailable:
                await asyncio.sleep(delay)
                delay = min(delay * 2, _LONGEST_BACKOFF_SECONDS)

    def close(self) -> None:
        """`run` returns once it has answered what is already in the inbox."""
        self._closing = True
        self._woken.set()

    async def run(self) -> None:
        while self._inbox or not self._closing:
            if not self._inbox:
                self.idle = True
                self._woken.clear()
                await self._woken.wait()
                continue
            await self._write([self._inbox.popleft() for _ in range(min(len(self._inbox), _BATCH_LIMIT))])

    async def _write(self, items: Sequence[_Item]) -> None:
        batch = Batch(self._world, Transaction(self._connection))
        try:
            answers = await self._fill(batch, items)
            await batch.commit()
        except Exception as error:
            # On a full disk SQLite has rolled back already.
            with suppress(StoreError):
                await batch.abandon()
            await self._recover(items, error)
            return
        if self._failing and batch.tx.uses:
            self._failing = False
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
        if is_outage(error):
            if not self._failing:
                self._failing = True
                log.error("store.failed", run=None, step=None, error=str(error))
            for item in items:
                item.fail(
                    Unavailable(f"Nothing was stored: {error}. Check Rouse's disk, and send this again.")
                )
        elif len(items) == 1:
            items[0].fail(error)
        else:
            # Halving finds the item at fault, which then fails alone.
            half = len(items) // 2
            await self._write(items[:half])
            await self._write(items[half:])
