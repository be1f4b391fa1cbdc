"""The JSON API."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from aiohttp import web
from pydantic import Field

from rouse.core import stimuli
from rouse.core.errors import Invalid, NotFound, did_you_mean
from rouse.core.events import GITHUB, ROUSE
from rouse.core.updates import input_schema
from rouse.core.values import encode
from rouse.core.view import run_view
from rouse.core.workflow import Definition
from rouse.engine import triggers
from rouse.engine.catalog import Catalog, Entry
from rouse.engine.trigger_queries import list_triggers, pause_view
from rouse.store.events import EventFilter
from rouse.store.runs import RunFilter
from rouse.web.bodies import Model, answer, read_body, read_query
from rouse.web.context import SERVICES
from rouse.web.events import EventBody, Name, receipt

routes = web.RouteTableDef()

_LONG_POLL_SECONDS = 25

Limit = Annotated[int, Field(ge=1, le=1000)]
Position = Annotated[int, Field(ge=0, lt=2**62)]


class PlanBody(Model):
    plan: dict[str, Any] | str | None = None
    file: Name = "plan"  # what problems call the plan


class StartBody(PlanBody):
    workflow: Name | None = None
    input: dict[str, Any] | None = None
    key: Name | None = None


class RetryBody(Model):
    step: str | None = None


class ResumeBody(Model):
    workflow: Name
    key: str | None = None


class AnswerBody(Model):
    visit: int
    by: Name = "api"
    comment: Annotated[str, Field(max_length=4000)] | None = None
    updates: dict[str, Any] | None = None


class RunsQuery(Model):
    status: str | None = None
    workflow: str | None = None
    search: str | None = None
    before: str | None = None
    limit: Limit = 50


class RunQuery(Model):
    at: Position | None = None
    after: Position | None = None


class LogQuery(Model):
    after: Position = 0
    limit: Limit = 1000


class OutputQuery(Model):
    visit: Position
    attempt: Position
    offset: Position = 0


class EventsQuery(Model):
    source: str | None = None
    type: str | None = None
    subject: str | None = None
    before: Position | None = None
    limit: Limit = 50


@routes.post("/api/events")
async def emit(request: web.Request) -> web.Response:
    sent = await read_body(request, EventBody)
    event = sent.event(sent.source)
    return receipt(event, await request.app[SERVICES].engine.record_event(event))


@routes.get("/api/events")
async def list_events(request: web.Request) -> web.Response:
    query = read_query(request, EventsQuery)
    only = EventFilter(query.source, query.type, query.subject)
    return answer(await request.app[SERVICES].queries.events(only, query.before, query.limit))


async def _compile_plan(catalog: Catalog, body: PlanBody) -> Entry:
    if (plan := body.plan) is None:
        raise Invalid("plan is missing. Give a workflow as an object, or as YAML text.")
    if isinstance(plan, str):
        definition = Definition(
            "json" if body.file.endswith(".json") else "yaml", plan, body.file, posted=True
        )
    else:
        definition = Definition("json", encode(plan).decode(), body.file, posted=True)
    return await asyncio.to_thread(catalog.plan, definition)


@routes.post("/api/runs")
async def start_run(request: web.Request) -> web.Response:
    services, body = request.app[SERVICES], await read_body(request, StartBody)
    catalog = services.engine.world.catalog
    if (body.workflow is None) == (body.plan is None):
        raise Invalid("Give either `workflow`, the name of one that is loaded, or `plan`, a whole one.")
    try:
        entry = catalog.find(body.workflow) if body.workflow else await _compile_plan(catalog, body)
    except NotFound as error:
        raise Invalid(str(error)) from None
    held, new = await services.engine.start_run(entry, body.input or {}, body.key)
    return answer(services.queries.view(held), 201 if new else 200)


@routes.post("/api/plans/check")
async def check_plan(request: web.Request) -> web.Response:
    body = await read_body(request, PlanBody)
    entry = await _compile_plan(request.app[SERVICES].engine.world.catalog, body)
    return answer(
        {"name": entry.workflow.name, "input": input_schema(entry.workflow), "warnings": entry.warnings}
    )


@routes.get("/api/workflows")
async def list_workflows(request: web.Request) -> web.Response:
    catalog = request.app[SERVICES].engine.world.catalog
    workflows = [
        {
            "name": name,
            "file": entry.definition.filename,
            "description": entry.workflow.description,
            "input": input_schema(entry.workflow),
            "warnings": entry.warnings,
        }
        for name, entry in sorted(catalog.entries.items())
    ]
    config = request.app[SERVICES].config
    agents = [
        {"name": name, "preset": profile.preset, "model": profile.model}
        for name, profile in config.agents.items()
    ]
    sources = [GITHUB, ROUSE, *config.sources]
    return answer(
        {"workflows": workflows, "problems": catalog.problems, "agents": agents, "sources": sources}
    )


@routes.get("/api/triggers")
async def show_triggers(request: web.Request) -> web.Response:
    return answer(await list_triggers(request.app[SERVICES].queries))


@routes.post("/api/triggers/resume")
async def resume_trigger(request: web.Request) -> web.Response:
    body, writer = await read_body(request, ResumeBody), request.app[SERVICES].engine.writer
    lifted = await writer.submit(lambda batch: triggers.resume(batch, body.workflow, body.key))
    return answer({"resumed": [pause_view(guard) for guard in lifted]})


@routes.get("/api/runs")
async def list_runs(request: web.Request) -> web.Response:
    query = read_query(request, RunsQuery)
    only = RunFilter(query.status, query.workflow, query.search)
    return answer(await request.app[SERVICES].queries.runs(only, query.before, query.limit))


@routes.get("/api/runs/{run}")
async def show_run(request: web.Request) -> web.Response:
    services, run_id, query = request.app[SERVICES], request.match_info["run"], read_query(request, RunQuery)
    if query.at is not None:
        held = await services.queries.held(run_id, query.at)
        return answer(run_view(held.workflow, held.run, held.run.updated_at))
    async with services.engine.watching([run_id]) as changed:
        held = await services.queries.held(run_id)
        if query.after is not None and held.run.length <= query.after:
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _LONG_POLL_SECONDS)
            held = await services.queries.held(run_id)
    return answer(services.queries.view(held))


@routes.get("/api/runs/{run}/log")
async def run_log(request: web.Request) -> web.Response:
    query = read_query(request, LogQuery)
    return answer(
        await request.app[SERVICES].queries.log(request.match_info["run"], query.after, query.limit)
    )


@routes.get("/api/runs/{run}/steps/{step}/output")
async def step_output(request: web.Request) -> web.Response:
    services, query, step = (
        request.app[SERVICES],
        read_query(request, OutputQuery),
        request.match_info["step"],
    )
    held = await services.queries.held(request.match_info["run"])
    if step not in held.workflow.steps:
        raise NotFound(f'The run has no step "{step[:80]}".{did_you_mean(step, held.workflow.steps)}')
    alive = held.run.alive.get(step)
    final = not alive or (alive.visit, alive.attempt) != (query.visit, query.attempt)
    text, offset = await asyncio.to_thread(
        services.processes.read_output,
        held.run.id,
        step,
        query.visit,
        query.attempt,
        query.offset,
        final=final,
    )
    return answer({"text": text, "offset": offset, "done": final and offset == query.offset})


async def _ask(request: web.Request, what: stimuli.Request) -> web.Response:
    services = request.app[SERVICES]
    return answer(services.queries.view(await services.engine.ask(request.match_info["run"], what)))


@routes.post("/api/runs/{run}/{verb:cancel|pause|resume}")
async def control_run(request: web.Request) -> web.Response:
    await read_body(request, Model)
    return await _ask(request, stimuli.CONTROLS[request.match_info["verb"]])


@routes.post("/api/runs/{run}/retry")
async def retry_run(request: web.Request) -> web.Response:
    return await _ask(request, stimuli.Retry((await read_body(request, RetryBody)).step))


@routes.post("/api/runs/{run}/steps/{step}/{verb:approve|reject}")
async def answer_approval(request: web.Request) -> web.Response:
    body = await read_body(request, AnswerBody)
    answered = stimuli.Answered(
        step=request.match_info["step"],
        visit=body.visit,
        approved=request.match_info["verb"] == "approve",
        by=body.by,
        comment=body.comment,
        updates=body.updates,
    )
    return await _ask(request, answered)
