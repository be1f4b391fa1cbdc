"""The engine as its callers see it: start a run, record an event, ask something of a run."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from functools import partial
from itertools import batched

import aiosqlite
import msgspec

from rouse.config import Config
from rouse.core import stimuli
from rouse.core.errors import Invalid
from rouse.core.events import ROUSE, Event
from rouse.core.values import Json
from rouse.engine import announce
from rouse.engine.alarms import Scheduler, run_alarms
from rouse.engine.batch import Batch, World
from rouse.engine.catalog import Catalog, Entry
from rouse.engine.checks import Checks, merge_stored
from rouse.engine.cleanup import Cleanup
from rouse.engine.clock import Clock, RunIds, wall_clock
from rouse.engine.cron import Ticker
from rouse.engine.deliveries import Deliveries
from rouse.engine.dispatcher import Dispatcher
from rouse.engine.link import Link
from rouse.engine.loader import Held
from rouse.engine.metrics import Metrics
from rouse.engine.retention import Retention
from rouse.engine.slots import Slots, count_alive
from rouse.engine.triggers import Triggers
from rouse.engine.worker import Worker
from rouse.engine.writer import Writer
from rouse.store import checks as stored_checks
from rouse.store import events as stored_events
from rouse.store import runs as stored_runs
from rouse.store import subscriptions
from rouse.store.database import Reader


class Engine:
    def __init__(
        self,
        connection: aiosqlite.Connection,
        config: Config,
        catalog: Catalog,
        worker: Worker,
        clock: Clock = wall_clock,
        ids: RunIds | None = None,
        link: Link | None = None,
    ) -> None:
        self._connection = connection
        self.world = World(
            clock=clock,
            ids=ids or RunIds(clock),
            url=config.url,
            boot=worker.boot,
            catalog=catalog,
            slots=Slots(config),
        )
        self.writer = Writer(self.world, connection, self._committed)
        self.dispatcher = Dispatcher(worker, self.writer)
        self.metrics = Metrics()
        self.alarms = run_alarms(clock, self.writer, self.metrics.alarm_lateness)
        self.link = link or Link()
        self.ticker = Ticker(clock, self.writer)
        self.checks = Checks(clock, self.writer, self.link)
        self.deliveries = Deliveries(self.world, self.writer, self.link, self.checks)
        cleanup = Cleanup(clock, self.writer, self.link, self.dispatcher)
        self.world.observers += (Triggers(), self.checks, cleanup)
        duties = (self.ticker, self.checks, self.checks.surveyor, self.deliveries, cleanup)
        self.schedulers: list[Scheduler] = [self.alarms, *(each.scheduler for each in duties)]
        self.listeners: set[Callable[[Batch], object]] = set()
        """Called after each commit that changed anything."""
        self.retention = Retention(self.world, self.writer, self.dispatcher, self.listeners)
        self.schedulers.append(self.retention.scheduler)

    @asynccontextmanager
    async def running(self, *, schedule: bool = True) -> AsyncIterator[None]:
        """Without `schedule`, alarms fire only when the caller runs a scheduler's pass."""
        await stored_checks.merge_facts_with(self._connection, merge_stored)
        await self._recover()
        writing = asyncio.create_task(self.writer.run())
        schedulers: list[asyncio.Task[None]] = []
        try:
            await self.dispatcher.read_results()
            # This also hands out the slots that are free.
            await self.writer.insist(self.checks.look_again, starting=True)
            schedulers += (asyncio.create_task(each.run()) for each in self.schedulers if schedule)
            yield
        finally:
            for task in schedulers:
                task.cancel()
            await asyncio.gather(*schedulers, return_exceptions=True)
            await self.checks.surveyor.stop()
            self.writer.close()
            await writing
            await self.dispatcher.let_go()

    async def _recover(self) -> None:
        """Reads only the runs that are at work, however many are waiting."""
        world, db = self.world, Reader(self._connection)
        world.cursor, world.recorded_at = await stored_events.position(db)
        world.listens_to_rouse = await subscriptions.any_to(db, ROUSE)
        if newest := await stored_runs.newest_id(db):
            world.ids.skip_past(newest)
        busy = await stored_runs.busy(db)
        for run_id, lanes, _ in busy:
            world.slots.want(run_id, lanes)
        working: list[Held] = []
        for run_ids in batched((run_id for run_id, _, alive in busy if alive), 200, strict=False):
            working += (await world.loader.many(db, run_ids)).values()
        for held in working:
            count_alive(world.slots.used, held.run, +1)
            self.dispatcher.follow(held, adopting=True)

    async def _committed(self, batch: Batch) -> None:
        attempts = len(self.dispatcher.attempts)
        for held in batch.changed():
            self.dispatcher.follow(held)
        self.alarms.expect(batch.first_alarm)
        if len(self.dispatcher.attempts) > attempts:
            await asyncio.sleep(0)  # launches go before the log and the answers
        self.metrics.committed(batch)
        for effect in batch.after_commit:
            effect()
            await batch.breathe()
        batch.after_commit.clear()  # some refer to the batch, which only the collector could then free
        for change in batch.changes:
            announce.log_records(*change)
            await batch.breathe()
        if batch.tx.uses:
            for listener in list(self.listeners):
                listener(batch)

    async def reconfigure(self, config: Config, catalog: Catalog) -> None:
        self.world.url, self.world.catalog, self.world.slots.config = config.url, catalog, config
        await self.writer.insist(self._line_up_again)
        await self.writer.insist(self.checks.look_again)
        self.ticker.scheduler.expect(0)
        self.retention.scheduler.expect(0)
        self.deliveries.look_again()

    async def _line_up_again(self, batch: Batch) -> None:
        """A profile may have moved to another executor, and its queued steps with it."""
        for run_id, lanes, _ in await stored_runs.busy(batch.tx.unflushed):
            self.world.slots.want(run_id, lanes)

    async def start_run(
        self, entry: Entry, given: Mapping[str, Json], key: str | None = None
    ) -> tuple[Held, bool]:
        """The run, and whether it is new: a repeated `key` gives the run that it first started."""

        async def work(batch: Batch) -> tuple[Batch, str, bool]:
            if key is None:
                return batch, batch.start(entry, given).run.id, True
            asked = (entry.digest if entry.definition.posted else entry.workflow.name, given)
            digest = hashlib.blake2b(msgspec.json.encode(asked, order="sorted"), digest_size=12).digest()
            run_id, new = await batch.start_once(entry, given, key, digest)
            await batch.load([run_id])
            return batch, run_id, new

        batch, run_id, new = await self.writer.submit(work, key=key)
        return batch.held[run_id], new

    async def record_event(self, event: Event) -> Event | None:
        """The event as stored, or None for a repeat."""
        if event.source.lower() == ROUSE:
            raise Invalid('Only Rouse itself sends as "rouse". Choose another source.')
        return await self.metrics.timed(self.writer.submit(partial(Batch.record, event=event), event=event))

    async def ask(self, run_id: str, request: stimuli.Request) -> Held:
        async def work(batch: Batch) -> Batch:
            await batch.decide(run_id, request)
            return batch

        return (await self.writer.submit(work, run=run_id)).held[run_id]

    @asynccontextmanager
    async def watching(self, run_ids: Collection[str] | None = None) -> AsyncIterator[asyncio.Event]:
        """An event that is set whenever one of these runs changes, or with None whenever anything does."""
        changed = asyncio.Event()

        def listen(batch: Batch) -> None:
            if run_ids is None or any(run_id in batch.held for run_id in run_ids):
                changed.set()

        self.listeners.add(listen)
        try:
            yield changed
        finally:
            self.listeners.discard(listen)
