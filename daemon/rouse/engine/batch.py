"""One transaction's worth of work: load, decide, append.

Nothing that outlives the batch changes until it has committed, so a failed one is simply dropped.
Whatever a decision causes in other runs (Rouse's own events, child runs) is decided in the same batch.
"""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from rouse.core import decide, records, schedule, stimuli
from rouse.core.decide import Decision
from rouse.core.draft import Moment
from rouse.core.errors import Conflict
from rouse.core.events import ROUSE, Event
from rouse.core.run import Run
from rouse.core.values import Json
from rouse.engine import announce, relay
from rouse.engine.catalog import Catalog, Entry
from rouse.engine.clock import Clock, RunIds
from rouse.engine.loader import Held, Loader, no_such_run, row_of, wanted_lanes
from rouse.engine.slots import Slots, count_alive
from rouse.store import events as stored_events
from rouse.store import runs as stored_runs
from rouse.store import subscriptions
from rouse.store.events import Effect
from rouse.store.transaction import Transaction

_ALLOWANCE_OF_RUN = 200
_ALLOWANCE_OF_ITEM = 1000
_LOAD_AT_ONCE = 200
_BREATHE_SECONDS = 0.005  # a request needs several turns of the loop, and waits this long for each


class Observer:
    """A part of the engine that takes part in every batch, such as triggers."""

    async def on_event(self, batch: Batch, event: Event, cause: Run | None) -> Iterable[Effect]:
        """A new event, once waits have heard it. `cause` is the run that one of Rouse's own is about."""
        return ()

    def on_decision(self, batch: Batch, before: Run | None, decision: Decision) -> None:
        """To act on it, use `batch.later`."""


@dataclass(slots=True, kw_only=True)
class World:
    """What batches share."""

    clock: Clock
    ids: RunIds
    url: str
    boot: str
    catalog: Catalog
    slots: Slots
    loader: Loader = field(default_factory=Loader)
    observers: list[Observer] = field(default_factory=list)
    cursor: int = 0
    recorded_at: int = 0
    listens_to_rouse: bool = False  # while false, Rouse's own events need no look-up


class Change(NamedTuple):
    before: Run | None
    run: Run
    records: list[records.Record]


class Batch:
    def __init__(self, world: World, tx: Transaction) -> None:
        self.world = world
        self.tx = tx
        self.now = world.clock()
        self.cursor = world.cursor
        self.used = world.slots.used.copy()
        self.changes: list[Change] = []
        self.held: dict[str, Held] = {}
        self.first_alarm: int | None = None
        self.after_commit: list[Callable[[], object]] = []
        self._recorded_at = max(self.now, world.recorded_at)
        self._originals: dict[str, Run | None] = {}  # of the runs that changed
        self._digests: dict[tuple[str, str], bytes | None] = {}
        self._start_keys: dict[str, tuple[bytes, str] | None] = {}
        self._subscribers: dict[str, list[str]] = {}
        self._newcomers: dict[str, list[str]] = {}  # subscribers not yet written
        self._definitions: set[str] = set()
        self._taken: list[tuple[str, int]] = []
        self._later: deque[Callable[[], Awaitable[object]]] = deque()
        self._allowance = _ALLOWANCE_OF_ITEM
        self._breathed = time.monotonic()

    @property
    def progress(self) -> int:
        """Moves whenever the batch changes."""
        return len(self.changes) + self.cursor + self.tx.uses

    async def prefetch(self, events: Sequence[Event], run_ids: Iterable[str], keys: Collection[str]) -> None:
        """Reads for many items in a few queries. Each item would otherwise make its own."""
        await self._fetch_digests(events)
        await self._fetch_start_keys(keys)
        subscribers = await self._find_subscribers(events)
        await self.load(itertools.islice(itertools.chain(run_ids, subscribers), _LOAD_AT_ONCE))

    async def load(self, run_ids: Iterable[str]) -> None:
        missing = [run_id for run_id in dict.fromkeys(run_ids) if run_id not in self.held]
        for some in itertools.batched(missing, _LOAD_AT_ONCE, strict=False):
            self.held |= await self.world.loader.many(self.tx.unflushed, some)

    async def get(self, run_id: str) -> Held | None:
        if run_id not in self.held:
            await self.load([run_id])
        return self.held.get(run_id)

    def start(
        self,
        entry: Entry,
        given: Mapping[str, Json],
        *,
        run_id: str | None = None,
        parent: records.Parent | None = None,
        cause: records.Cause | None = None,
        chain: tuple[str, ...] = (),
        budget_usd: float | None = None,
    ) -> Held:
        """Raises `Invalid`, with nothing changed, if the input is wrong."""
        origin = records.Origin(
            definition=entry.digest, posted=entry.definition.posted, parent=parent, cause=cause, chain=chain
        )
        run_id = run_id or self.world.ids()
        decision = decide.start(entry.workflow, run_id, origin, given, self._moment(), budget_usd)
        if entry.digest not in self._definitions:
            self._definitions.add(entry.digest)
            self.world.loader.know(entry.digest, entry.workflow)
            stored_runs.add_definition(self.tx, entry.digest, entry.definition)
        return self._adopt(None, Held(decision.run, entry.workflow), decision)

    async def start_once(
        self, entry: Entry, given: Mapping[str, Json], key: str, digest: bytes
    ) -> tuple[str, bool]:
        """The run that has this key, and whether it is new."""
        await self._fetch_start_keys([key])
        if known := self._start_keys[key]:
            if known[0] != digest:
                raise Conflict(f'The key "{key}" started run {known[1]} with other content. Use another key.')
            return known[1], False
        run_id = self.start(entry, given).run.id
        self._start_keys[key] = digest, run_id
        stored_runs.add_start_key(self.tx, key, digest, run_id)
        return run_id, True

    async def decide(self, run_id: str, stimulus: stimuli.Stimulus) -> Decision:
        held = await self.get(run_id)
        if held is None:
            raise no_such_run(run_id)
        if held.damage and not held.run.ended:
            subscriptions.drop_all(self.tx, run_id)
            self._decide(held, stimuli.Cancel(held.damage, "failed"))
            self.later(partial(relay.stop_orphans, self, run_id))
            if not isinstance(stimulus, stimuli.Reported):
                stimulus = stimuli.Due()
        elif held.damage and isinstance(stimulus, stimuli.Retry):
            raise Conflict(f"Run {run_id} can't be retried. {held.damage}")
        await self.breathe()
        return self._decide(self.held[run_id], stimulus)

    async def record(self, event: Event, digest: bytes | None = None) -> Event | None:
        """Stores an event from outside and lets it take effect. A repeat gives None.

        `digest` is that of the event as it was sent, where Rouse has added to it.
        """
        await self._fetch_digests([event])
        key, digest = (event.source, event.id), digest or event.digest()
        if known := self._digests[key]:
            if known != digest:
                raise Conflict(
                    f'An event from {event.source} with the id "{event.id}" is already stored, with other '
                    "content. Give each event an id of its own."
                )
            return None
        self._digests[key] = digest
        return await self._publish(event, digest, None)

    def refresh(self, run_id: str) -> None:
        """Writes a loaded run's cached row again, though nothing has happened to it."""
        self._originals.setdefault(run_id, self.held[run_id].run)

    def announce(self, event: Event, cause: Run | None) -> None:
        """Records one of Rouse's own events."""
        self.later(partial(self._publish, event, None, cause))

    def later(self, work: Callable[[], Awaitable[object]], *, first: bool = False) -> None:
        """Does `work` in this batch, before the next item of the inbox."""
        (self._later.appendleft if first else self._later.append)(work)

    async def settle(self) -> None:
        while self._later:
            await self._later.popleft()()
            await self.breathe()
        self._allowance = _ALLOWANCE_OF_ITEM

    async def grant_slots(self) -> None:
        """Last in the batch, so that a wake and the order to launch share one commit."""
        while taken := self.world.slots.take(self.used):
            self._taken.append(taken)
            run_id, lane = taken
            held = await self.get(run_id)
            if held is None:
                continue
            for step, _ in schedule.launchable(held.workflow, held.run):
                job = held.run.steps[step].job
                assert job
                if schedule.lane_of(job, executor := self.world.slots.executor_of(job)) is lane:
                    await self.decide(run_id, stimuli.Granted(step, self.world.boot, executor))
                    await self.settle()
                    break

    async def commit(self) -> None:
        for run_id, original in self._originals.items():
            held = self.held[run_id]
            run, row = held.run, row_of(held.workflow, held.run)
            stored_runs.put_row(self.tx, row, new=original is None)
            subscriptions.change(self.tx, original, run)
            if held.needs_snapshot:
                size = stored_runs.put_snapshot(self.tx, run)
                self.held[run_id] = held._replace(snapshot_size=size, tail_size=0)
            if row.alarm is not None and (self.first_alarm is None or row.alarm < self.first_alarm):
                self.first_alarm = row.alarm
            await self.breathe()
        await self.tx.commit()
        world = self.world
        if self.cursor != world.cursor:
            world.cursor, world.recorded_at = self.cursor, self._recorded_at
        world.slots.used = self.used
        for held in self.changed():
            world.loader.committed(held)
        world.loader.trim(self.now)

    def changed(self) -> list[Held]:
        return [self.held[run_id] for run_id in self._originals]

    async def abandon(self) -> None:
        for run_id, lane in self._taken:
            self.world.slots.want(run_id, lane)
        await self.tx.rollback()

    async def breathe(self) -> None:
        """Lets the listener answer during a long batch."""
        if time.monotonic() - self._breathed > _BREATHE_SECONDS:
            await asyncio.sleep(0)
            self._breathed = time.monotonic()

    def _moment(self) -> Moment:
        allowance = min(self._allowance, _ALLOWANCE_OF_RUN)
        return Moment(self.now, self.cursor, self.world.ids, self.world.url, allowance)

    def _decide(self, held: Held, stimulus: stimuli.Stimulus) -> Decision:
        decision = decide.decide(held.workflow, held.run, stimulus, self._moment())
        if decision.records:
            self._adopt(held.run, held, decision)
        return decision

    def _adopt(self, before: Run | None, held: Held, decision: Decision) -> Held:
        """Takes a decision into the batch, and lines up what follows from it."""
        run, new, world = decision.run, decision.records, self.world
        size = stored_runs.append(self.tx, run.id, before.length if before else 0, new)
        held = self.held[run.id] = held._replace(run=run, tail_size=held.tail_size + size)
        self._originals.setdefault(run.id, before)
        self.changes.append(Change(before, run, new))
        self._allowance -= decision.begun
        if before:
            count_alive(self.used, before, -1)
        count_alive(self.used, run, +1)
        if lanes := wanted_lanes(held.workflow, run):
            world.slots.want(run.id, lanes)
        waits = [record.step for record in new if isinstance(record, records.Subscribed)]
        for row in subscriptions.rows_of(run, waits):
            self._newcomers.setdefault(row.topic, []).append(run.id)
            world.listens_to_rouse |= row.topic.startswith(f"{ROUSE}\n")
        for event in announce.events_of(before, run, new, world.url):
            self.announce(event, run)
        relay.follow_up(self, held, new)
        for observer in world.observers:
            observer.on_decision(self, before, decision)
        return held

    async def _publish(self, event: Event, digest: bytes | None, cause: Run | None) -> Event:
        self.cursor += 1
        event = replace(event, seq=self.cursor, recorded_at=self._recorded_at)
        effects: list[Effect] = []
        if event.source != ROUSE or self.world.listens_to_rouse:
            for run_ids in itertools.batched(
                await self._find_subscribers([event]), _LOAD_AT_ONCE, strict=False
            ):
                await self.load(run_ids)
                for run_id in run_ids:
                    if run_id in self.held:
                        effects += await self.tell(run_id, stimuli.Heard(event))
        for observer in self.world.observers:
            effects += await observer.on_event(self, event, cause)
        stored_events.add(self.tx, event, digest, effects)
        if event.source != ROUSE:
            self.after_commit.append(partial(announce.log_event, event, effects))
        return event

    async def tell(self, run_id: str, heard: stimuli.Heard) -> list[Effect]:
        run, new, unmatched, _ = await self.decide(run_id, heard)
        woken = [each.step for each in new if isinstance(each, records.VisitEnded) and each.heard == "event"]
        return [
            *(Effect("woke", run.workflow, run_id, step) for step in woken),
            *(Effect("ignored", run.workflow, run_id, step, why) for step, why in unmatched.items()),
        ]

    async def _find_subscribers(self, events: Iterable[Event]) -> list[str]:
        topics = [topic for event in events for topic in subscriptions.topics_of(event)]
        if unknown := [topic for topic in topics if topic not in self._subscribers]:
            found = await subscriptions.subscribers(self.tx.unflushed, unknown)
            self._subscribers |= {topic: found.get(topic, []) for topic in unknown}
        runs = (self._subscribers[topic] + self._newcomers.get(topic, []) for topic in dict.fromkeys(topics))
        return sorted(set(itertools.chain.from_iterable(runs)))

    async def _fetch_digests(self, events: Iterable[Event]) -> None:
        if unknown := [key for event in events if (key := (event.source, event.id)) not in self._digests]:
            self._digests |= dict.fromkeys(unknown) | await stored_events.digests(self.tx.unflushed, unknown)

    async def _fetch_start_keys(self, keys: Iterable[str]) -> None:
        if unknown := [key for key in keys if key not in self._start_keys]:
            self._start_keys |= dict.fromkeys(unknown) | await stored_runs.start_keys(
                self.tx.unflushed, unknown
            )
