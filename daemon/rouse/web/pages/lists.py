"""The lists of runs and of events."""

from collections import Counter

from aiohttp import web

from rouse.core.events import ROUSE
from rouse.core.view import RUN_STATUSES
from rouse.store import events as stored_events
from rouse.store import runs as stored_runs
from rouse.store.events import EventFilter
from rouse.store.runs import RunFilter
from rouse.web.api import Position
from rouse.web.bodies import Model
from rouse.web.context import SERVICES
from rouse.web.pages.render import Values, live_page, read_page_query

_PAGE = 50
_ASKING = 10
_EVENTS_READ = 250


class RunsQuery(Model):
    status: str | None = None
    workflow: str | None = None
    search: str | None = None
    asking: bool = False
    before: str | None = None


class EventsQuery(Model):
    source: str | None = None
    type: str | None = None
    subject: str | None = None
    before: Position | None = None


async def runs(request: web.Request) -> web.StreamResponse:
    services, query = request.app[SERVICES], read_page_query(request, RunsQuery)
    db = services.queries.db
    only = RunFilter(
        query.status, query.workflow, query.search and query.search.strip(), query.asking or None
    )

    async def gather() -> Values:
        stored = await stored_runs.counts(db)
        counts: Counter[str] = Counter()
        for (workflow, status), count in stored.items():
            if query.workflow in (None, workflow):
                counts[status] += count
        # The counts save a scan that would find nothing.
        possible = counts[query.status] if query.status else counts.total()
        rows = await stored_runs.newest(db, only, query.before, _PAGE + 1) if possible else []
        asking = []
        if rows and not (query.before or query.asking):
            asking = await stored_runs.newest(db, only._replace(needs_person=True), None, _ASKING + 1)
        first = {row.id for row in asking[:_ASKING]}
        loaded = services.engine.world.catalog.entries
        return {
            "live": query.model_dump(),
            "only": query.model_dump(exclude={"before"}),
            "statuses": {status: counts[status] for status in RUN_STATUSES},
            "workflows": sorted(
                {*loaded, *(workflow for workflow, _ in stored), *filter(None, [query.workflow])}
            ),
            "any_runs": bool(stored),
            "any_workflows": bool(loaded),
            "asking": asking[:_ASKING],
            "more_asking": len(asking) > _ASKING,
            "rows": [row for row in rows[:_PAGE] if row.id not in first],
            "next": rows[_PAGE - 1].id if len(rows) > _PAGE else None,
        }

    return await live_page(request, "runs.html", gather)


async def events(request: web.Request) -> web.StreamResponse:
    db, query = request.app[SERVICES].queries.db, read_page_query(request, EventsQuery)
    only = EventFilter(*(each and each.strip() for each in (query.source, query.type, query.subject)))

    async def gather() -> Values:
        limit = _PAGE if any(only) else _EVENTS_READ
        found = await stored_events.newest(db, only, query.before, limit + 1)
        # Rouse reports every step. Unless asked for, those that nothing heard would bury the rest.
        shown = [each for each in found[:limit] if any(only) or each.effects or each.event.source != ROUSE]
        last = shown[_PAGE - 1] if len(shown) > _PAGE else found[limit - 1] if len(found) > limit else None
        return {
            "live": query.model_dump(),
            "only": only._asdict(),
            "events": shown[:_PAGE],
            "any_events": bool(found),
            "next": last.event.seq if last else None,
        }

    return await live_page(request, "events.html", gather)
