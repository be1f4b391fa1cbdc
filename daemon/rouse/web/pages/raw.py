"""The whole of what a page shows only in part: a channel, a record, an attempt's output."""

import asyncio

import msgspec
from aiohttp import web

from rouse.core.errors import NotFound, did_you_mean
from rouse.core.values import Json, encode
from rouse.web.api import OutputQuery
from rouse.web.context import SERVICES
from rouse.web.pages.render import read_page_query
from rouse.web.pages.run import RunQuery


def _plain(value: Json) -> web.Response:
    body = value.encode() if isinstance(value, str) else msgspec.json.format(encode(value))
    return web.Response(body=body, content_type="text/plain", charset="utf-8")


async def channel(request: web.Request) -> web.Response:
    name, at = request.match_info["channel"], read_page_query(request, RunQuery).at
    state = (await request.app[SERVICES].queries.held(request.match_info["run"], at)).run.state
    if name not in state:
        raise NotFound(f'The run has no channel "{name[:80]}".{did_you_mean(name, state)}')
    return await asyncio.to_thread(_plain, state[name])


async def record(request: web.Request) -> web.Response:
    n = int(request.match_info["n"])
    log = await request.app[SERVICES].queries.log(request.match_info["run"], n - 1, 1)
    if not (n and log["records"]):
        raise NotFound(f"The run has no record {n}.")
    return _plain(log["records"][0])


async def output(request: web.Request) -> web.StreamResponse:
    services, query = request.app[SERVICES], read_page_query(request, OutputQuery)
    held, step = await services.queries.held(request.match_info["run"]), request.match_info["step"]
    if step not in held.workflow.steps:
        raise NotFound(f'The run has no step "{step[:80]}".{did_you_mean(step, held.workflow.steps)}')
    alive, attempt = held.run.alive.get(step), (query.visit, query.attempt)
    final = not alive or (alive.visit, alive.attempt) != attempt
    response = web.StreamResponse(headers={"Content-Type": "text/plain; charset=utf-8"})
    await response.prepare(request)
    before, offset = None, 0
    while offset != before:
        before = offset
        text, offset = await asyncio.to_thread(
            services.processes.read_output, held.run.id, step, *attempt, offset, final=final
        )
        await response.write(text.encode(errors="replace"))
    return response
