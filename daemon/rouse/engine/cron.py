"""Cron triggers. Each has a stored next tick, so ticks that were missed fire once."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from functools import partial

import structlog

from rouse.core.errors import Invalid
from rouse.core.limits import SECOND
from rouse.core.triggers import firing_of
from rouse.core.workflow import Cron, Workflow
from rouse.engine import triggers
from rouse.engine.alarms import Scheduler
from rouse.engine.batch import Batch
from rouse.engine.catalog import Catalog, Entry
from rouse.engine.clock import Clock
from rouse.engine.writer import Writer
from rouse.store import triggers as stored
from rouse.store.triggers import Tick

log = structlog.get_logger()

_AT_ONCE = 50

type _Schedules = dict[tuple[str, str], tuple[Entry, int, Cron]]


def next_tick(cron: Cron, after: int) -> int | None:
    from zoneinfo import ZoneInfo

    from cronsim import CronSim

    start = datetime.fromtimestamp(after // SECOND, ZoneInfo(cron.timezone))
    ticks = (int(tick.timestamp()) * SECOND for tick in CronSim(cron.expression, start))
    # In the hour that comes twice, cronsim's next tick may lie in the first.
    return next((tick for tick in ticks if tick > after), None)


def schedules_of(workflow: Workflow) -> Iterator[tuple[int, str, Cron]]:
    """Each one's place in `on`, and a name that only a change to its own times changes."""
    alike = Counter[Cron]()
    for index, trigger in enumerate(workflow.triggers):
        if isinstance(cron := trigger.on, Cron):
            alike[cron] += 1
            yield index, f"{cron.expression} {cron.timezone} {alike[cron]}", cron


class Ticker:
    def __init__(self, clock: Clock, writer: Writer) -> None:
        self.scheduler = Scheduler(clock, partial(writer.insist, self._pass))
        self._catalog: Catalog | None = None
        self._schedules: _Schedules = {}

    async def _pass(self, batch: Batch) -> int | None:
        catalog, schedules = batch.world.catalog, self._schedules
        if catalog is not self._catalog:
            schedules = await _align(batch, catalog)
            batch.after_commit.append(partial(self._aligned, catalog, schedules))
        ticks = await stored.next_ticks(batch.tx.unflushed, _AT_ONCE)
        due = [tick for tick in ticks if (tick.due or 0) <= batch.now]
        for tick in due:
            entry, index, cron = schedules[tick[:2]]
            last = await _fire(batch, entry, index)
            await stored.put_tick(batch.tx, tick._replace(due=next_tick(cron, batch.now), last=last))
        return ticks[0].due if ticks else None

    def _aligned(self, catalog: Catalog, schedules: _Schedules) -> None:
        self._catalog, self._schedules = catalog, schedules


async def _align(batch: Batch, catalog: Catalog) -> _Schedules:
    """A schedule that is new counts from now."""
    schedules = {
        (name, schedule): (entry, index, cron)
        for name, entry in catalog.entries.items()
        for index, schedule, cron in schedules_of(entry.workflow)
    }
    known = await stored.ticks(batch.tx.unflushed)
    for gone in known.keys() - schedules.keys():
        await stored.drop_tick(batch.tx, *gone)
    for new in schedules.keys() - known.keys():
        await stored.put_tick(batch.tx, Tick(*new, next_tick(schedules[new][2], batch.now)))
    return schedules


async def _fire(batch: Batch, entry: Entry, index: int) -> str:
    name = entry.workflow.name
    try:
        effect = await triggers.fire(batch, entry, firing_of(entry.workflow, index, None))
    except Invalid as error:
        effect = triggers.wrong_input(name, error)
    if effect.kind == "started":
        return f"started run {effect.run}"
    said = f"{effect.kind}: {effect.reason}"
    batch.after_commit.append(
        partial(log.info, "trigger.held_back", run=effect.run, step=None, workflow=name, reason=said)
    )
    return said
