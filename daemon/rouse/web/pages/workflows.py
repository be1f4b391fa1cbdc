"""The workflows that are loaded, and starting one by hand."""

import asyncio
import hashlib
import secrets
from collections import Counter, defaultdict
from urllib.parse import quote

from aiohttp import web

from rouse.core.errors import Conflict, Invalid, NotFound, Unavailable
from rouse.core.updates import input_schema
from rouse.core.values import encode
from rouse.engine import triggers
from rouse.engine.catalog import Entry
from rouse.engine.trigger_queries import list_triggers
from rouse.store import runs as stored_runs
from rouse.web.context import SERVICES, Services
from rouse.web.pages.forms import fields_of, read_form, values_of
from rouse.web.pages.graph import lay_out
from rouse.web.pages.render import Values, page, problems_of, redirect
from rouse.web.server import STATUSES


async def _overview(services: Services) -> Values:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for (workflow, status), count in (await stored_runs.counts(services.queries.db)).items():
        counts[workflow][status] = count
    values: Values = {"catalog": services.engine.world.catalog, "counts": counts}
    for kind, found in (await list_triggers(services.queries)).items():
        values[kind] = defaultdict(list)
        for each in found:
            values[kind][each["workflow"]].append(each)
    return values


async def index(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    values = await _overview(services)
    return await page(request, "workflows.html", values | {"folder": services.config.workflows_dir})


def _entry(request: web.Request) -> Entry:
    return request.app[SERVICES].engine.world.catalog.find(request.match_info["workflow"])


async def _gather(request: web.Request, entry: Entry) -> Values:
    return await _overview(request.app[SERVICES]) | {
        "entry": entry,
        "workflow": entry.workflow,
        "graph": await asyncio.to_thread(lay_out, entry.workflow),
        "fields": list(fields_of(input_schema(entry.workflow))),
        "once": secrets.token_hex(8),
        "typed": {},
    }


async def show(request: web.Request) -> web.Response:
    return await page(request, "workflow.html", await _gather(request, _entry(request)))


async def start(request: web.Request) -> web.Response:
    """Starts a run, or lifts a trigger's pause."""
    engine, form, entry = request.app[SERVICES].engine, await read_form(request), _entry(request)
    name = entry.workflow.name
    try:
        if form.get("do") == "resume":
            await engine.writer.submit(lambda batch: triggers.resume(batch, name, form.get("paused")))
            return redirect(quote(name))
        given = values_of(input_schema(entry.workflow), form)
        # A double click starts one run.
        digest = hashlib.blake2b(encode((form.get("once"), name, given)), digest_size=12).hexdigest()
        held, _ = await engine.start_run(entry, given, f"form-{digest}" if "once" in form else None)
    except (Conflict, Invalid, NotFound, Unavailable) as error:
        values = await _gather(request, entry) | {"problems": problems_of(error), "typed": form}
        return await page(request, "workflow.html", values, STATUSES[error.code])
    return redirect(f"../runs/{held.run.id}")
