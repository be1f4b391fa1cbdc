"""Sleeps until the earliest stored alarm. It is the only timer that waiting runs have between them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import structlog

from rouse.core import stimuli
from rouse.core.limits import SECOND
from rouse.engine.batch import Batch
from rouse.engine.clock import Clock
from rouse.engine.metrics import Histogram
from rouse.engine.writer import Writer
from rouse.store import runs as stored_runs

log = structlog.get_logger()

SWEEP = 10 * SECOND
"""The longest sleep: a safety net, which also notices when the clock is set."""

_AT_ONCE = 100


class Scheduler:
    """Runs one duty whenever it is due. A pass does what is due now, and says when more will be."""

    def __init__(self, clock: Clock, one_pass: Callable[[], Awaitable[int | None]]) -> None:
        self._clock = clock
        self._one_pass = one_pass
        self._moved = asyncio.Event()
        self.due: int | None = 0
        self.on_pass: Callable[[], object] | None = None

    def expect(self, due: int | None) -> None:
        """Tells it of an alarm that was just committed."""
        if due is not None and (self.due is None or due < self.due):
            self.due = due
            self._moved.set()

    async def run_pass(self) -> None:
        self.due = None
        self.expect(await self._one_pass())

    async def run(self) -> None:
        while True:
            try:
                await self.run_pass()
            except Exception as error:
                log.error("scheduler.failed", run=None, step=None, exc_info=error)
                self.due = self._clock() + SECOND
            if self.on_pass:
                self.on_pass()
            await self._sleep()

    async def _sleep(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(SWEEP / SECOND):
                while self.due is None or self.due > self._clock():
                    self._moved.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(self.due and (self.due - self._clock()) / SECOND):
                            await self._moved.wait()


def run_alarms(clock: Clock, writer: Writer, lateness: Histogram) -> Scheduler:
    return Scheduler(clock, partial(writer.insist, partial(_fire, lateness)))


async def _fire(lateness: Histogram, batch: Batch) -> int | None:
    alarms = await stored_runs.next_alarms(batch.tx.unflushed, _AT_ONCE + 1)
    due = [run_id for run_id, alarm in alarms[:_AT_ONCE] if alarm <= batch.now]
    await batch.load(due)
    for run_id in due:
        if not (await batch.decide(run_id, stimuli.Due())).records:
            batch.refresh(run_id)

    def measure() -> None:
        for _, alarm in alarms[: len(due)]:
            lateness.observe(max(batch.world.clock() - alarm, 0) / SECOND)

    batch.after_commit.append(measure)
    # The new alarms of the runs just woken reach the scheduler with the commit.
    return alarms[len(due)][1] if len(alarms) > len(due) else None
