"""Keeps one task for each attempt that the log says is alive. A restart takes the same path as a launch."""

import asyncio
from functools import partial
from typing import NamedTuple

import structlog

from rouse.core import stimuli
from rouse.core.jobs import Order, Report, Whereabouts
from rouse.core.schedule import order_for
from rouse.engine.batch import Batch
from rouse.engine.loader import Held
from rouse.engine.worker import Worker
from rouse.engine.writer import Writer
from rouse.store.database import is_damage

log = structlog.get_logger()

_LAUNCHES_A_TURN = 4  # each blocks the loop for a millisecond or more


class Attempt(NamedTuple):
    order: Order
    stop: asyncio.Event
    task: asyncio.Task[None]


class Dispatcher:
    def __init__(self, worker: Worker, writer: Writer) -> None:
        self._worker = worker
        self._writer = writer
        self.attempts: dict[tuple[str, str, int, int], Attempt] = {}
        self._unread: dict[str, asyncio.Future[Report]] = {}
        self._read = asyncio.Event()
        self._starting = 0  # tasks made in this turn of the loop

    def follow(self, held: Held, *, adopting: bool = False) -> None:
        """Launches or stops whatever a committed run asks for."""
        run = held.run
        for name, alive in run.alive.items():
            key = run.id, name, alive.visit, alive.attempt
            if key not in self.attempts:
                order, stop = order_for(held.workflow, run, name, adopted=adopting), asyncio.Event()
                task = asyncio.create_task(self._attend(order, stop, self._starting // _LAUNCHES_A_TURN))
                self._starting += 1
                task.add_done_callback(lambda _, key=key: self.attempts.pop(key))  # type: ignore[misc]
                self.attempts[key] = Attempt(order, stop, task)
                if adopting:
                    log.info(
                        "attempt.adopted", run=run.id, step=name, visit=alive.visit, attempt=alive.attempt
                    )
            if alive.stopping:
                self.attempts[key].stop.set()

    async def read_results(self) -> None:
        """Records the attempts that ended while no daemon was watching.

        They go in as one item: what follows from one result would time out those still unread.
        """
        if not (ended := [each for each in self.attempts.values() if self._worker.has_ended(each.order)]):
            return
        found: list[tuple[Order, Report]] = []

        async def record_all(batch: Batch) -> None:
            for order, report in found:
                await batch.decide(
                    order.run, stimuli.Reported(order.step, order.visit, order.attempt, report)
                )

        self._unread = {each.order.id: asyncio.get_running_loop().create_future() for each in ended}
        found += [(each.order, await self._unread[each.order.id]) for each in ended]
        try:
            await self._writer.insist(record_all, starting=True)
        except Exception as error:  # each attempt then records its own, and the one at fault fails alone
            if is_damage(error):
                raise
        self._unread.clear()
        self._read.set()
        await asyncio.wait([each.task for each in ended])

    async def let_go(self) -> None:
        tasks = [each.task for each in self.attempts.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _attend(self, order: Order, stop: asyncio.Event, turns: int) -> None:
        self._starting = 0
        for _ in range(turns):
            await asyncio.sleep(0)
        try:
            await self._record(order, await self._worker.perform(order, stop))
        except Exception as error:
            log.error("attempt.crashed", run=order.run, step=order.step, exc_info=error)
            why = (
                f"Rouse could not carry out the attempt ({type(error).__name__}). Its log has the traceback."
            )
            await self._record(order, Report(outcome="failure", error=why))

    async def locate(self, order: Order, where: Whereabouts) -> None:
        """For the worker to say where an attempt on a cluster is. It may repeat itself."""
        news = stimuli.Progressed(
            step=order.step,
            visit=order.visit,
            attempt=order.attempt,
            note=where.note,
            node=where.node,
            since=where.since,
        )
        await self._tell(order, news)

    async def _record(self, order: Order, report: Report) -> None:
        if unread := self._unread.get(order.id):
            unread.set_result(report)
            await self._read.wait()
        await self._tell(order, stimuli.Reported(order.step, order.visit, order.attempt, report))

    async def _tell(self, order: Order, news: stimuli.Stimulus) -> None:
        await self._writer.insist(partial(Batch.decide, run_id=order.run, stimulus=news), run=order.run)
