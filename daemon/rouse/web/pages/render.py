"""From a handler's values to a page, or to a stream of its changes."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from aiohttp import web
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from rouse.core.errors import Invalid, NotFound
from rouse.core.values import encode
from rouse.web.bodies import Model, validate
from rouse.web.context import SERVICES
from rouse.web.pages import text
from rouse.web.pages.live import HUB
from rouse.web.pages.session import session_of

type Values = dict[str, Any]

_HERE = Path(__file__).parent
_STATIC = {"pages.css": "text/css", "pages.js": "text/javascript", "icon.svg": "image/svg+xml"}


@cache
def _static(name: str) -> tuple[bytes, str]:
    content = (_HERE / "static" / name).read_bytes()
    return content, hashlib.blake2b(content, digest_size=6).hexdigest()


async def static(request: web.Request) -> web.Response:
    if (name := request.match_info["file"]) not in _STATIC:
        raise NotFound("There is no such file.")
    headers = {"Cache-Control": "max-age=31536000, immutable"}
    return web.Response(body=_static(name)[0], content_type=_STATIC[name], charset="utf-8", headers=headers)


def query_string(**given: object) -> str:
    kept = urlencode({name: value for name, value in given.items() if value}, errors="replace")
    return f"?{kept}" if kept else ""


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= text.FILTERS
    environment.globals |= {
        "query": query_string,
        "asset": lambda name: f"static/{name}?v={_static(name)[1]}",
    }
    return environment


@cache
def _compile_all() -> None:
    for name in _environment().list_templates():
        _environment().get_template(name)


def read_page_query[M: Model](request: web.Request, model: type[M]) -> M:
    """Unlike the API, a page passes over what it doesn't know: links pick up parameters as they travel."""
    given = {name: value for name, value in request.query.items() if value and name in model.model_fields}
    return validate(given, model, strict=False)


async def _render(request: web.Request, template: str, values: Values) -> str:
    services = request.app[SERVICES]
    shared = {
        # Every link is relative, so the pages work under any prefix that a proxy gives them.
        "root": "../" * (request.rel_url.raw_path.count("/") - 1) or "./",
        "now": (now := services.engine.world.clock()),
        "clock": now,  # a page of the past has another `now`
        "github": text.github_site(services.config.github.api_url),
        "whole": True,
        "live": None,
        "token": "",
        "problems": (),
    }
    return await asyncio.to_thread(lambda: _environment().get_template(template).render(shared | values))


async def page(request: web.Request, template: str, values: Values, status: int = 200) -> web.Response:
    session = session_of(request)
    html = await _render(request, template, values | {"token": session.form_token if session else ""})
    return web.Response(
        body=html.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8"
    )


async def live_page(
    request: web.Request, template: str, gather: Callable[[], Awaitable[Values]], run: str | None = None
) -> web.StreamResponse:
    """The page, or with `?live` its stream. `gather` gives `live`, the query that the stream should have."""
    if "live" not in request.query or request.method != "GET":
        return await page(request, template, await gather())

    async def frame() -> bytes:
        return encode(await _render(request, template, await gather() | {"whole": False}))

    await asyncio.to_thread(_compile_all)  # or the hub would count that as a round's cost, and rest long
    by_cookie = session_of(request) is not None
    return await request.app[HUB].stream(
        request, frame, run, lambda: not by_cookie or bool(session_of(request))
    )


def problems_of(error: Exception) -> tuple[str, ...]:
    return error.problems if isinstance(error, Invalid) else (str(error),)


async def refusal(request: web.Request, error: Exception, status: int) -> web.Response:
    return await page(request, "refusal.html", {"status": status, "reasons": problems_of(error)}, status)


def redirect(to: str, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(status=303, headers={"Location": to, **(headers or {})})
