"""Reading, for the API and the pages. It has its own connection, and never waits for the writer."""

import asyncio

import msgspec

from rouse.core import fold
from rouse.core.errors import Invalid, did_you_mean
from rouse.core.values import Json
from rouse.core.view import RUN_STATUSES, Activity, instant, run_view
from rouse.engine.batch import World
from rouse.engine.loader import Held, no_such_run
from rouse.store import events as stored_events
from rouse.store import runs as stored_runs
from rouse.store.database import Reader
from rouse.store.events import EventFilter
from rouse.store.runs import RunFilter, RunRow

_FOLD_AT_ONCE = 5000


class Queries:
    def __init__(self, world: World, db: Reader) -> None:
        self.world = world
        self.db = db

    async def held(self, run_id: str, at: int | None = None) -> Held:
        """The run now, or as of record `at`."""
        held = await self.world.loader.one(self.db, run_id)
        if at is None or at == held.run.length:
            return held
        if not 1 <= at <= held.run.length:
            raise Invalid(f"Run {run_id} has no record {at}. Choose one from 1 to {held.run.length}.")
        channels = held.workflow.channels
        run = fold.fold(channels, await stored_runs.log(self.db, run_id, limit=1))
        while page := await stored_runs.page(
            self.db, run_id, run.length, min(at - run.length, _FOLD_AT_ONCE)
        ):
            run = await asyncio.to_thread(fold.fold_onto, channels, run, page)
        return held._replace(run=run)

    def view(self, held: Held) -> dict[str, Json]:
        return run_view(held.workflow, held.run, self.world.clock())

    async def runs(self, only: RunFilter, before: str | None, limit: int) -> dict[str, Json]:
        if only.status and only.status not in RUN_STATUSES:
            raise Invalid(f'"{only.status[:40]}" is not a status.{did_you_mean(only.status, RUN_STATUSES)}')
        rows = await stored_runs.newest(self.db, only, before, limit + 1)
        return {
            "runs": [self.summary(row) for row in rows[:limit]],
            "total": await stored_runs.count(self.db, only),
            "next": rows[limit - 1].id if len(rows) > limit else None,
        }

    def summary(self, row: RunRow) -> dict[str, Json]:
        return {
            "id": row.id,
            "workflow": row.workflow,
            "title": row.title,
            "status": row.status,
            "activity": Activity(row.activity, row.until).at(self.world.clock()),
            "needs_person": bool(row.needs_person),
            "subjects": row.subjects.split("\n") if row.subjects else [],
            "parent": row.parent,
            "started_at": instant(row.started_at),
            "updated_at": instant(row.updated_at),
            "cost_usd": row.cost_usd,
        }

    async def log(self, run_id: str, after: int, limit: int) -> dict[str, Json]:
        if not (row := await stored_runs.row(self.db, run_id)):
            raise no_such_run(run_id)
        log = await stored_runs.page(self.db, run_id, after, limit)
        return {
            "records": [
                {"n": n} | msgspec.to_builtins(record) | {"at": instant(record.at)}
                for n, record in enumerate(log, after + 1)
            ],
            "next": after + len(log) if log and after + len(log) < row.length else None,
        }

    async def events(self, only: EventFilter, before: int | None, limit: int) -> dict[str, Json]:
        found = await stored_events.newest(self.db, only, before, limit + 1)
        return {
            "events": [
                event.as_value() | {"subjects": event.subjects, "effects": msgspec.to_builtins(effects)}
                for event, effects in found[:limit]
            ],
            "next": found[limit - 1].event.seq if len(found) > limit else None,
        }
