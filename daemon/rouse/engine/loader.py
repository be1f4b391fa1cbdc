"""From stored rows to folded runs, and from a folded run to the row that caches it."""

import asyncio
from collections import OrderedDict
from collections.abc import Collection
from typing import NamedTuple

import structlog

from rouse.authoring.compiler import compile_definition
from rouse.core import fold, limits, records, schedule, view
from rouse.core.errors import NotFound
from rouse.core.run import Run
from rouse.core.workflow import Workflow
from rouse.store import runs as stored_runs
from rouse.store.database import Source, StoreError
from rouse.store.runs import RunRow, Stored

log = structlog.get_logger()

_DEFINITIONS = 64
_CACHE_BYTES = 4 * limits.MIB
_CACHE_LEAST = 8  # however large they are
# Long runs that wake in quick turns would be read whole at each turn, so they get more room for a while.
_BUSY_FOR = 10 * limits.SECOND
_BUSY_RUNS = 256
_BUSY_ROOM = 16
_LONG_LOG = 32
_SNAPSHOT_AFTER = 16 * limits.KIB


class Held(NamedTuple):
    """A run in memory."""

    run: Run
    workflow: Workflow
    snapshot_size: int = 0
    tail_size: int = 0
    damage: str | None = None  # why it can't go on; its workflow is then an empty one

    @property
    def needs_snapshot(self) -> bool:
        """Only once the tail outweighs the last snapshot, so that snapshots cost no more than the log."""
        return self.tail_size > max(self.snapshot_size, _SNAPSHOT_AFTER) and not self.damage


def wanted_lanes(workflow: Workflow, run: Run) -> int:
    lanes = 0
    for _, lane in schedule.launchable(workflow, run):
        lanes |= int(lane)
    return lanes


def row_of(workflow: Workflow, run: Run) -> RunRow:
    parent = run.origin.parent
    return RunRow(
        run.id,
        run.workflow,
        run.origin.definition,
        run.title,
        parent.run if parent else None,
        run.started_at,
        run.updated_at,
        run.length,
        view.status_of(run),
        view.needs_person(run),
        *view.activity_of(run),
        "\n".join(run.subjects),
        run.cost_usd,
        schedule.next_alarm(workflow, run),
        wanted_lanes(workflow, run),
        len(run.alive),
    )


def no_such_run(run_id: str) -> NotFound:
    return NotFound(f'There is no run "{run_id[:80]}". `rouse ls` lists them.')


class Loader:
    """Keeps a bounded few committed runs in memory: those at work, and those that are slow to fold."""

    def __init__(self) -> None:
        self._workflows: OrderedDict[str, Workflow] = OrderedDict()
        self._cache: OrderedDict[str, Held] = OrderedDict()
        self._cached_bytes = 0

    def know(self, digest: str, workflow: Workflow) -> None:
        self._workflows[digest] = workflow
        self._workflows.move_to_end(digest)
        if len(self._workflows) > _DEFINITIONS:
            self._workflows.popitem(last=False)

    async def workflow(self, db: Source, digest: str) -> Workflow:
        workflow = self._workflows.get(digest)
        if workflow is None:
            definition = await stored_runs.definition(db, digest)
            workflow = (await asyncio.to_thread(compile_definition, definition)).workflow
        self.know(digest, workflow)
        return workflow

    def committed(self, held: Held) -> None:
        run = held.run
        self.forget(run.id)
        if run.ended and not run.alive and _weight(held) > _CACHE_BYTES:
            return
        if run.alive or (run.length > _LONG_LOG and not run.ended) or held.snapshot_size:
            self._cache[run.id] = held
            self._cached_bytes += _weight(held)

    def trim(self, now: int) -> None:
        while self._cached_bytes > _CACHE_BYTES and len(self._cache) > _CACHE_LEAST:
            oldest = next(iter(self._cache.values())).run
            busy = now - oldest.updated_at < _BUSY_FOR and len(self._cache) <= _BUSY_RUNS
            if busy and self._cached_bytes <= _BUSY_ROOM * _CACHE_BYTES:
                break
            self.forget(oldest.id)

    def forget(self, run_id: str) -> None:
        if held := self._cache.pop(run_id, None):
            self._cached_bytes -= _weight(held)

    async def one(self, db: Source, run_id: str) -> Held:
        if held := (await self.many(db, [run_id])).get(run_id):
            return held
        raise no_such_run(run_id)

    async def many(self, db: Source, ids: Collection[str]) -> dict[str, Held]:
        found = {run_id: self._cache[run_id] for run_id in ids if run_id in self._cache}
        if missing := [run_id for run_id in ids if run_id not in found]:
            for run_id, stored in (await stored_runs.load(db, missing)).items():
                found[run_id] = await self.restore(db, run_id, stored)
        return found

    async def restore(self, db: Source, run_id: str, stored: Stored) -> Held:
        try:
            snapshot = stored.decode_snapshot()
            await _breathe(stored)
            tail = stored.decode_tail()
            await _breathe(stored)
            first = snapshot or tail[0]
            assert isinstance(first, Run | records.RunStarted)
            workflow = await self.workflow(db, first.origin.definition)
            run = _fold(workflow, snapshot, tail)
            await _breathe(stored)
        except StoreError:
            raise  # the store's trouble, not this run's
        except Exception as error:
            return await _salvage(db, run_id, stored, error)
        return Held(run, workflow, len(stored.snapshot), len(stored.tail))


async def _breathe(stored: Stored) -> None:
    """Lets the listener answer while a long run is loaded."""
    if stored.snapshot:
        # A request needs several turns of the loop, and must not wait out one large piece for each.
        await asyncio.sleep(0.001 if len(stored.snapshot) > limits.MIB else 0)


def _fold(workflow: Workflow, snapshot: Run | None, tail: list[records.Record]) -> Run:
    return (
        fold.fold_onto(workflow.channels, snapshot, tail) if snapshot else fold.fold(workflow.channels, tail)
    )


def _weight(held: Held) -> int:
    return held.snapshot_size + held.tail_size + limits.KIB


async def _salvage(db: Source, run_id: str, stored: Stored, error: Exception) -> Held:
    """As much of a run as is needed to fail it visibly and to stop its processes."""
    row = await stored_runs.row(db, run_id)
    assert row
    damage = f"Its stored workflow or log can no longer be read: {type(error).__name__}: {error}"
    if row.alarm is not None:
        log.error("run.unreadable", run=run_id, step=None, exc_info=error)
    empty = Workflow(name=row.workflow, steps={}, start=())
    try:
        run = _fold(empty, stored.decode_snapshot(), stored.decode_tail())
    except Exception:
        run = Run(
            id=run_id,
            workflow=row.workflow,
            origin=records.Origin(definition=row.definition),
            title=row.title,
            workspace=None,
            started_at=row.started_at,
            updated_at=row.updated_at,
            deadline=row.updated_at,
            budget_usd=None,
            length=row.length,
            ended=None if row.alarm else records.RunEnded(at=row.updated_at, status="failed", error=damage),
        )
    return Held(run, empty, damage=damage)
