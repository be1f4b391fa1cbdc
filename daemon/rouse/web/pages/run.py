"""A run's page, and what a person may ask of the run from it."""

import asyncio
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from aiohttp import web

from rouse.core import records, stimuli
from rouse.core.errors import Conflict, Invalid, NotFound, Unavailable
from rouse.core.run import Run
from rouse.core.updates import output_schema
from rouse.core.values import Json
from rouse.core.view import activity_of, run_view
from rouse.store import runs as stored_runs
from rouse.store.database import Reader
from rouse.web.api import AnswerBody, Position
from rouse.web.bodies import Model, validate
from rouse.web.context import SERVICES, Services
from rouse.web.pages.forms import Form, fields_of, read_form, values_of
from rouse.web.pages.graph import caption, lay_out
from rouse.web.pages.render import Values, live_page, page, problems_of, read_page_query, redirect
from rouse.web.pages.text import Excerpt, clip, excerpt
from rouse.web.pages.timeline import read_timeline
from rouse.web.server import STATUSES

_DETAILED = 30  # steps; in a larger workflow the others open one at a time
_CHILDREN = 100
_STATE_CHARS = 40_000
_NOTABLE = ("failed", "waiting", "running", "queued")


class RunQuery(Model):
    at: Position | None = None
    step: str | None = None
    until: Position | None = None  # the timeline's page


class ChildRun(NamedTuple):
    id: str
    label: str
    status: str


@dataclass(slots=True)
class Visit:
    """What a step's latest visit was given and what it wrote, each with its record's number."""

    job: tuple[int, records.Queued] | None = None
    wait: tuple[int, records.Subscribed] | None = None
    updates: list[tuple[int, Excerpt]] = field(default_factory=list)


async def show(request: web.Request) -> web.StreamResponse:
    services, run_id = request.app[SERVICES], request.match_info["run"]
    query = read_page_query(request, RunQuery)
    return await live_page(request, "run.html", lambda: _gather(services, run_id, query), run_id)


async def _gather(services: Services, run_id: str, query: RunQuery) -> Values:
    queries, db = services.queries, services.queries.db
    held = await queries.held(run_id)
    length, now = held.run.length, services.engine.world.clock()
    if past := query.at not in (None, length):
        held = await queries.held(run_id, query.at)
        now = held.run.updated_at
    run, workflow = held.run, held.workflow
    view = run_view(workflow, run, now)
    steps = view["steps"]
    detailed = _detailed(steps, query.step)
    bodies = await stored_runs.latest_visits(db, run_id, run.length, detailed)
    values: Values = {
        "live": None if past else query.model_dump(exclude={"at"}),
        "asked": query,
        "past": past,
        "length": length,
        "now": now,
        "run": run,
        "view": view,
        "activity": activity_of(run),
        "workflow": workflow,
        "loaded": not run.origin.posted and run.workflow in services.engine.world.catalog.entries,
        "steps": steps,
        "writers": await stored_runs.writers(db, run_id, run.length),
        "timeline": await read_timeline(db, run, query.until, now),
        "record": next(iter(await stored_runs.outline(db, run_id, run.length, run.length)), None),
        "typed": {},
    }

    def work_out() -> Values:
        return {
            "graph": lay_out(workflow),
            "visits": _visits(detailed, bodies),
            "captions": {name: caption(workflow.steps[name]) for name in detailed},
            "children": {name: _children(run, name) for name in detailed},
            "approvals": {
                name: list(fields_of(steps[name]["updates_schema"]))
                for name in detailed
                if "approval" in steps[name] and not past
            },
            "state": _state(run),
        }

    values |= await asyncio.to_thread(work_out)
    for children in values["children"].values() if not past else ():
        children[:] = [await _as_it_stands(db, child) for child in children]
    return values


def _detailed(steps: dict[str, Json], chosen: str | None) -> list[str]:
    if len(steps) <= _DETAILED:
        return list(steps)
    notable = [name for name, step in steps.items() if step["status"] in _NOTABLE or name == chosen]
    notable.sort(
        key=lambda name: (name != chosen, "approval" not in steps[name], steps[name]["status"] != "failed")
    )
    kept = set(notable[:_DETAILED])
    return [name for name in steps if name in kept]


def _visits(names: list[str], bodies: list[tuple[int, stored_runs.Stored]]) -> dict[str, Visit]:
    visits = {name: Visit() for name in names}
    for n, body in bodies:
        match record := body.decode_tail()[0]:
            case records.VisitStarted():
                visits[record.step] = Visit()
            case records.Queued():
                visits[record.step].job = n, record
            case records.Subscribed():
                visits[record.step].wait = n, record
            case records.Updated():
                visits[record.step].updates.append((n, excerpt(record.updates)))
    return visits


def _children(run: Run, name: str) -> list[ChildRun]:
    """Those that went wrong or are at work come first. Each is labelled with the inputs that set it apart."""
    if not (children := run.step(name).children):
        return []
    working = (
        index for index in children.runs if index not in children.outputs and index not in children.errors
    )
    groups = {"failed": iter(children.errors), "running": working, "succeeded": iter(children.outputs)}
    found = dict(islice(((index, status) for status, each in groups.items() for index in each), _CHILDREN))
    given = [children.inputs[index] for index in found]
    varied = [
        key for key in (given[0] if given else ()) if any(each.get(key) != given[0][key] for each in given)
    ]
    labels = (clip(", ".join(excerpt(each.get(key), 60).text for key in varied), 60) for each in given)
    return [
        ChildRun(children.runs[index], label, status)
        for (index, status), label in zip(found.items(), labels, strict=True)
    ]


async def _as_it_stands(db: Reader, child: ChildRun) -> ChildRun:
    """To its parent, a child runs until it ends, even while it waits for a person."""
    if child.status != "running" or not (row := await stored_runs.row(db, child.id)):
        return child
    return child._replace(status="asking" if row.needs_person else row.status)


def _state(run: Run) -> dict[str, Excerpt]:
    room = min(max(_STATE_CHARS // max(len(run.channels), 1), 100), 3000)
    shown = {}
    for name, value in run.channels.items():
        # A list channel shows its newest items. It shares them with later versions of the run.
        count = run.counts.get(name)
        hidden = 0 if count is None else max(count - 20, 0)
        part = excerpt(value if count is None else value[hidden:count], room)
        shown[name] = Excerpt(f"… {hidden:,} earlier\n{part.text}", True) if hidden else part
    return shown


async def act(request: web.Request) -> web.Response:
    services, run_id, form = request.app[SERVICES], request.match_info["run"], await read_form(request)
    try:
        await services.engine.ask(run_id, await _request(services, run_id, form))
    except (Conflict, Invalid, NotFound, Unavailable) as error:
        values = await _gather(services, run_id, RunQuery(step=form.get("step")))
        return await page(
            request,
            "run.html",
            values | {"problems": problems_of(error), "typed": form},
            STATUSES[error.code],
        )
    return redirect(run_id)


async def _request(services: Services, run_id: str, form: Form) -> stimuli.Request:
    verb, name = form.get("do", ""), form.get("step")
    if verb in stimuli.CONTROLS:
        return stimuli.CONTROLS[verb]
    if verb == "retry":
        return stimuli.Retry(name)
    if verb not in ("approve", "reject"):
        raise Invalid("The form names no action. Use one of the page's buttons.")
    given = validate(
        {key: form[key] for key in ("visit", "comment") if key in form}, AnswerBody, strict=False
    )
    workflow = (await services.queries.held(run_id)).workflow
    step = workflow.steps.get(name or "")
    return stimuli.Answered(
        step=name or "",
        visit=given.visit,
        approved=verb == "approve",
        by="browser",
        comment=given.comment,
        updates=values_of(output_schema(workflow, step) if step else None, form, partial=verb == "reject"),
    )
