"""Sweeps out what is past `[retention]`, in pieces so small that the writer's other work hardly waits."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Concatenate

import structlog

from rouse.core import limits
from rouse.core.workflow import Checks, EventFilter, Wait
from rouse.engine.alarms import Scheduler
from rouse.engine.batch import Batch, World
from rouse.engine.dispatcher import Dispatcher
from rouse.engine.folders import Folders
from rouse.engine.loader import Held
from rouse.engine.writer import Writer
from rouse.store import retention as stored
from rouse.store.database import Source
from rouse.store.transaction import Transaction

log = structlog.get_logger()

_FIRST_SWEEP = limits.MINUTE  # after a start, which has enough to do
_LOAD_AT_ONCE = 25
_DEFINITIONS_AT_ONCE = 20
_NAMES_AT_ONCE = 200


@dataclass(slots=True)
class _Needs:
    """How far back the active runs may still look."""

    seq: int  # they need no event up to this one
    facts_from: int


class Retention:
    def __init__(
        self, world: World, writer: Writer, dispatcher: Dispatcher, listeners: set[Callable[[Batch], object]]
    ) -> None:
        self._world = world
        self._writer = writer
        self._dispatcher = dispatcher
        self._listeners = listeners
        self._began = world.clock()
        self._swept: int | None = None
        self.folders: Folders | None = None
        self.scheduler = Scheduler(world.clock, self._pass)

    async def _pass(self) -> int:
        if self._due() <= (now := self._world.clock()):
            self._swept = now  # first, so that a sweep that fails is not tried every second
            await self._sweep(now)
        return self._due()

    def _due(self) -> int:
        kept = self._world.slots.config.retention
        period = min(max(min(kept.events, kept.runs) // 10, limits.SECOND), limits.DAY)
        if self._swept is None:
            return min(self._began, self._world.clock()) + min(period, _FIRST_SWEEP)
        return min(self._swept, self._world.clock()) + period

    async def _sweep(self, now: int) -> None:
        kept = self._world.slots.config.retention
        runs = await self._remove_runs(now - kept.runs)
        if runs:
            await self._remove_definitions()
            await self._write(stored.remove_empty_counts)
        events = await self._remove_news(now - kept.events)
        ids = await self._drain(stored.remove_event_ids, now - limits.EVENT_IDS)
        await self._drain(stored.remove_hooks, now - limits.EVENT_IDS)
        await self._drain(stored.remove_guards, now - max(kept.runs, limits.TRIGGER_QUIET))
        if runs or events or ids:
            log.info("retention.swept", run=None, step=None, runs=runs, events=events, event_ids=ids)
        if self.folders:
            await self._remove_strays(self.folders, now - kept.runs)
            await self._remove_mirrors(self.folders, now - kept.runs)

    async def _remove_runs(self, before: int) -> int:
        await self._clear_removed()
        count = 0
        for status in ("succeeded", "failed", "cancelled"):
            after = ""
            while page := await self._read(stored.finished_runs, status, after):
                after = page[-1][0]
                old = [run for run, updated_at in page if updated_at < before]
                while old:
                    gone, old = await self._writer.insist(partial(_remove_runs, ids=old, before=before))
                    count += len(gone)
                    await self._clear_removed()
        return count

    async def _clear_removed(self) -> None:
        """A removed run is noted until its files and its log are gone too, so a crash leaves neither."""
        while runs := await self._read(stored.removed_runs):
            if self.folders:
                await self.folders.remove_runs(runs)
            while await self._write(stored.remove_records, runs):
                pass

    async def _remove_definitions(self) -> None:
        unused: set[str] = set()
        after = ""
        while digests := await self._read(stored.definitions, after):
            unused.update(digests)
            after = digests[-1]
        seen = ""
        async for page in self._runs():
            unused.difference_update(run.definition for run in page)
            seen = page[-1].id
            if not unused:
                return
        for some in batched(list(unused), _DEFINITIONS_AT_ONCE, strict=False):
            newer = await self._writer.insist(
                partial(_remove_definitions, unused=unused, some=some, seen=seen)
            )
            seen = newer or seen

    async def _remove_news(self, before: int) -> int:
        """The bodies of events, and facts about CI."""
        needs, count = None, 0
        oldest = await self._read(stored.oldest_body, self._world.cursor)
        if oldest is not None and oldest < before:
            needs = await self._needs(before)
            count = await self._drain(stored.strip_events, before, needs.seq)
        after = ("", "")
        while page := await self._read(stored.scopes, after):
            after = page[-1][0]
            if old := [scope for scope, at, _ in page if at < before]:
                needs = needs or await self._needs(before)
                await self._write(_remove_facts, old, needs.facts_from)
        return count

    async def _needs(self, before: int) -> _Needs:
        # The newest event stays, since the next one takes its seq from it.
        needs = _Needs(self._world.cursor - 1, before)

        async def consider(batch: Batch, ids: tuple[str, ...]) -> None:
            await batch.load(ids)
            for held in filter(None, map(batch.held.get, ids)):
                needs.seq = min((needs.seq, *_looks_back_to(held)))
                if _waits_for_checks(held):
                    needs.facts_from = min(needs.facts_from, held.run.started_at)

        async for page in self._runs():
            old = [run.id for run in page if run.active and run.started_at < before]
            for ids in batched(old, _LOAD_AT_ONCE, strict=False):
                await self._writer.insist(partial(consider, ids=ids))
        return needs

    async def _remove_strays(self, folders: Folders, before: int) -> None:
        """Folders with no run: those that `rm` failed on, and those that a restored database never knew."""
        for ids in batched(await folders.old_runs(before), _NAMES_AT_ONCE, strict=False):
            await folders.remove_runs(set(ids) - await self._read(stored.known_runs, ids))

    async def _remove_mirrors(self, folders: Folders, before: int) -> None:
        def at_work() -> set[str]:
            return {each.order.run for each in self._dispatcher.attempts.values() if each.order.workspace}

        def notice(_: Batch) -> None:
            lately.update(at_work())

        lately = at_work()
        self._listeners.add(notice)
        try:
            unused = await folders.unused_mirrors(before)
        finally:
            self._listeners.discard(notice)
        # Nothing yields from here to the renaming. A run with no mirror yet may be fetching into any.
        if unused and all(folders.mirror_of(run) for run in at_work()):
            await folders.remove_mirrors(unused - {folders.mirror_of(run) for run in lately})

    async def _runs(self) -> AsyncIterator[list[stored.Glance]]:
        after = ""
        while page := await self._read(stored.all_runs, after):
            yield page
            after = page[-1].id

    async def _read[**P, T](
        self, query: Callable[Concatenate[Source, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._writer.insist(lambda batch: query(batch.tx.unflushed, *args, **kwargs))

    async def _write[**P, T](
        self, change: Callable[Concatenate[Transaction, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._writer.insist(lambda batch: change(batch.tx, *args, **kwargs))

    async def _drain[**P](
        self, change: Callable[Concatenate[Transaction, P], Awaitable[int]], *args: P.args, **kwargs: P.kwargs
    ) -> int:
        total = 0
        while count := await self._write(change, *args, **kwargs):
            total += count
        return total


async def _remove_runs(batch: Batch, ids: list[str], before: int) -> tuple[list[str], list[str]]:
    # What the batch holds may be being retried, which its row doesn't show until the commit.
    gone, rest = await stored.remove_runs(batch.tx, ids, before, batch.held)
    for run_id in gone:
        batch.world.loader.forget(run_id)  # now, or a later item of this batch could still find it
    return gone, rest


async def _remove_definitions(batch: Batch, unused: set[str], some: tuple[str, ...], seen: str) -> str | None:
    """Runs may have started since the one with the id `seen`. Gives the newest that is committed."""
    newer = await stored.all_runs(batch.tx.unflushed, seen, -1)
    unused.difference_update(run.definition for run in newer)
    unused.difference_update(held.run.origin.definition for held in batch.held.values())
    await stored.remove_definitions(batch.tx, unused.intersection(some))
    return newer[-1].id if newer else None


async def _remove_facts(tx: Transaction, scopes: list[stored.Scope], before: int) -> None:
    for scope in scopes:
        await stored.remove_facts(tx, scope, before)


def _waits(held: Held) -> Iterator[tuple[str, object]]:
    for name, step in held.workflow.steps.items():
        if isinstance(step.action, Wait):
            yield from ((name, entry) for entry in step.action.entries.values())


def _waits_for_checks(held: Held) -> bool:
    return any(isinstance(entry, Checks) for _, entry in _waits(held))


def _looks_back_to(held: Held) -> Iterator[int]:
    """The positions from which the run's waits would listen, were they to subscribe."""
    run = held.run
    for name, entry in _waits(held):
        state = run.step(name)
        if not isinstance(entry, EventFilter):
            continue
        if state.subscriptions and held.workflow.steps[name].retry.attempts == 1:
            continue  # it has heard all that is stored, and its next visit listens from this one's end
        if name in run.ready or name in run.active:
            yield max(state.eligible, state.ended).cursor
        if entry.since and (cause := run.step(entry.since)).visit:
            yield max(cause.began, state.ended).cursor
