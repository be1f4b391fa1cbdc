"""The one-time link. Opening it only shows a button, so a chat's preview can't use it up."""

from aiohttp import web

from rouse.web.bodies import Unauthorized
from rouse.web.context import SERVICES
from rouse.web.pages.forms import read_form
from rouse.web.pages.render import page, redirect
from rouse.web.pages.session import LINKS, check_origin, new_cookie, no_cookie, session_of


async def offer(request: web.Request) -> web.Response:
    code = request.query.get("code", "")
    if not request.app[LINKS].find(code, request.app[SERVICES].engine.world.clock()):
        return _spent(request)
    return await page(request, "signin.html", {"code": code})


async def accept(request: web.Request) -> web.Response:
    form = await read_form(request, signed_in=False)
    link = request.app[LINKS].use(form.get("code", ""), request.app[SERVICES].engine.world.clock())
    if not link:
        return _spent(request)
    return redirect(link.to, {"Set-Cookie": new_cookie(request, form.get("key", ""))})


async def leave(request: web.Request) -> web.Response:
    check_origin(request)
    return redirect("./", {"Set-Cookie": no_cookie(request)})


def _spent(request: web.Request) -> web.Response:
    if session_of(request):
        return redirect("./")
    raise Unauthorized("This link has been used, or is too old. Run `rouse open` for another.")
