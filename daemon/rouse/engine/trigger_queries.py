"""Triggers as the API, the CLI and the pages show them."""

from collections import Counter

from rouse.core.errors import EvaluationError
from rouse.core.triggers import Guard
from rouse.core.values import Json
from rouse.core.view import instant
from rouse.core.workflow import EventFilter
from rouse.engine.cron import schedules_of
from rouse.engine.queries import Queries
from rouse.store import triggers as stored


async def list_triggers(queries: Queries) -> dict[str, Json]:
    """`paused` and `queued` stand apart, since a workflow's triggers share its keys."""
    db, world = queries.db, queries.world
    ticks = await stored.ticks(db)
    pauses = await stored.pauses(db, world.clock())
    paused = Counter(guard.workflow for guard in pauses)
    triggers: list[Json] = []
    for name, entry in sorted(world.catalog.entries.items()):
        crons = {index: ticks.get((name, schedule)) for index, schedule, _ in schedules_of(entry.workflow)}
        for index, trigger in enumerate(entry.workflow.triggers):
            shown = {"workflow": name, "index": index, "overlap": trigger.overlap, "pauses": paused[name]}
            if isinstance(on := trigger.on, EventFilter):
                shown["event"] = _filter_view(on)
            else:
                tick = crons[index]
                shown |= {"cron": on.expression, "timezone": on.timezone}
                shown |= {"next": tick and instant(tick.due), "last": tick and tick.last}
            triggers.append(shown)
    return {
        "triggers": triggers,
        "paused": [pause_view(guard) for guard in pauses],
        "queued": [{"workflow": name, "key": key} for name, key in await stored.queued(db)],
    }


def pause_view(guard: Guard) -> dict[str, Json]:
    return {
        "workflow": guard.workflow,
        "key": None if guard.until else guard.name,
        "reason": guard.paused,
        "since": instant(guard.at),
        "until": instant(guard.until),
    }


def _filter_view(on: EventFilter) -> dict[str, Json]:
    try:
        subject = on.subject({}) if on.subject else None
    except EvaluationError as error:
        subject = f"({error})"
    return {
        "source": on.source,
        "type": on.types,
        "subject": subject,
        "where": on.where.text if on.where else None,
        "from": "anyone" if on.anyone else "trusted",
    }
