"""The pages' routes. Their handlers and templates are imported when somebody first looks."""

import asyncio
import importlib
from types import ModuleType
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler

from rouse.core.view import instant
from rouse.web import api
from rouse.web.bodies import Model, answer, read_body
from rouse.web.context import SERVICES
from rouse.web.events import Name
from rouse.web.pages.live import HUB, Hub
from rouse.web.pages.session import LINK_LIFE, LINKS, Links

# The guard reads a route's name: `open.` needs nothing, and `page.` takes a session in place of the token.
_ROUTES = (
    ("open", "GET", "/static/{file}", "render.static"),
    ("open", "GET", "/sign-in", "signin.offer"),
    ("open", "POST", "/sign-in", "signin.accept"),
    ("open", "POST", "/sign-out", "signin.leave"),
    ("page", "GET", "/", "lists.runs"),
    ("page", "GET", "/events", "lists.events"),
    ("page", "GET", "/workflows", "workflows.index"),
    ("page", "GET", "/workflows/{workflow}", "workflows.show"),
    ("page", "POST", "/workflows/{workflow}", "workflows.start"),
    ("page", "GET", "/runs/{run}", "run.show"),
    ("page", "POST", "/runs/{run}", "run.act"),
    ("page", "GET", "/runs/{run}/state/{channel}", "raw.channel"),
    ("page", "GET", "/runs/{run}/records/{n:[0-9]{1,9}}", "raw.record"),
    ("page", "GET", "/runs/{run}/steps/{step}/output.txt", "raw.output"),
)

_loaded: dict[str, ModuleType] = {}


def add_pages(app: web.Application) -> None:
    app[LINKS] = Links()
    hub = app[HUB] = Hub(app[SERVICES].engine)
    app.on_shutdown.append(hub.close)
    app.router.add_post("/api/sign-in-links", _make_link)
    app.router.add_get("/runs/{run}/steps/{step}/output", api.step_output, name="page.output")
    for access, method, path, target in _ROUTES:
        app.add_routes([web.route(method, path, _lazy(target), name=f"{access}.{target}")])


async def load(name: str) -> ModuleType:
    if name not in _loaded:
        _loaded[name] = await asyncio.to_thread(importlib.import_module, f"rouse.web.pages.{name}")
    return _loaded[name]


def _lazy(target: str) -> Handler:
    module, _, function = target.partition(".")

    async def handle(request: web.Request) -> web.StreamResponse:
        handler: Handler = getattr(await load(module), function)
        return await handler(request)

    return handle


class LinkBody(Model):
    run: Name | None = None


async def _make_link(request: web.Request) -> web.Response:
    services, body = request.app[SERVICES], await read_body(request, LinkBody)
    if body.run:
        await services.queries.held(body.run)
    now = services.engine.world.clock()
    code = request.app[LINKS].make(f"runs/{quote(body.run)}" if body.run else "./", now)
    url = f"{services.config.url}/sign-in?code={code}"
    return answer({"url": url, "expires_at": instant(now + LINK_LIFE)}, 201)
