"""The real engine on real SQLite, with a clock that moves when told and attempts that end when told."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from rouse.config import Config
from rouse.core.jobs import Order, Report
from rouse.core.times import parse_instant
from rouse.engine.catalog import Catalog
from rouse.engine.engine import Engine
from rouse.engine.link import Link
from rouse.engine.queries import Queries
from rouse.store.database import Reader, open_writer


class VirtualClock:
    def __init__(self, now: int = parse_instant("2027-01-04T09:00:00Z")) -> None:
        self.now = now

    def __call__(self) -> int:
        return self.now


class Understudy:
    """A worker that launches nothing. Like real processes, its attempts outlive an engine."""

    def __init__(self) -> None:
        self.boot = "first"
        self.orders: dict[str, Order] = {}  # every attempt that has started, by id
        self.reports: dict[str, Report] = {}
        self._waiting: dict[str, asyncio.Event] = {}

    @property
    def working(self) -> list[Order]:
        return [order for order in self.orders.values() if order.id not in self.reports]

    def finish(self, order: Order, report: Report) -> None:
        self.reports[order.id] = report
        if order.id in self._waiting:
            self._waiting[order.id].set()

    def is_waiting(self, order: Order) -> bool:
        return order.id in self._waiting and not self._waiting[order.id].is_set()

    def has_ended(self, order: Order) -> bool:
        return order.id in self.reports or order.boot != self.boot

    async def perform(self, order: Order, stop: asyncio.Event) -> Report:
        if order.boot != self.boot:
            return self.reports.setdefault(order.id, Report(outcome="lost", error="The machine restarted."))
        if not stop.is_set():
            self.orders.setdefault(order.id, order)
        if order.id not in self.reports:
            self._waiting[order.id] = stop  # set by the engine to stop it, or by `finish`
            try:
                await stop.wait()
            finally:
                del self._waiting[order.id]
        return self.reports.setdefault(order.id, Report(outcome="failure", error="It was stopped."))


class Stage:
    def __init__(self, engine: Engine, queries: Queries, clock: VirtualClock, worker: Understudy) -> None:
        self.engine = engine
        self.queries = queries
        self.clock = clock
        self.worker = worker

    async def settle(self) -> None:
        """Returns once nothing more can happen without news or the passing of time."""
        engine = self.engine
        while True:
            attempts = engine.dispatcher.attempts.values()
            if not engine.writer.idle:
                await engine.writer.insist(_nothing)
            elif not all(self.worker.is_waiting(each.order) for each in attempts):
                await asyncio.sleep(0)
            elif due := [
                each for each in engine.schedulers if each.due is not None and each.due <= self.clock()
            ]:
                await due[0].run_pass()
            elif surveys := engine.checks.surveyor.surveys:
                await asyncio.wait(surveys.values())
            else:
                return

    async def advance(self, duration: int) -> None:
        """Lets time pass, stopping at each alarm on the way."""
        until = self.clock.now + duration
        await self.settle()
        while self.clock.now < until:
            alarms = (each.due for each in self.engine.schedulers if each.due is not None)
            self.clock.now = min((until, *alarms))
            await self.settle()


async def _nothing(_batch: object) -> None:
    pass


@asynccontextmanager
async def open_stage(
    config: Config,
    catalog: Catalog,
    database: Path | str = ":memory:",
    clock: VirtualClock | None = None,
    worker: Understudy | None = None,
    link: Link | None = None,
) -> AsyncIterator[Stage]:
    """To rehearse a restart, open another with the same database, clock and worker."""
    clock, worker = clock or VirtualClock(), worker or Understudy()
    async with open_writer(database) as connection:
        engine = Engine(connection, config, catalog, worker, clock, link=link)
        async with engine.running(schedule=False):
            # A settled stage has no open transaction, so reading may share the writer's connection.
            stage = Stage(engine, Queries(engine.world, Reader(connection)), clock, worker)
            await stage.settle()
            yield stage
