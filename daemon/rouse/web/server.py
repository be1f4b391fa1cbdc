"""The application: its routes, who may call them, and how errors are answered."""

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from rouse.core.errors import Invalid, NotFound, RouseError, Unavailable
from rouse.store.database import is_outage, remedy_for
from rouse.web import api, connections, webhooks
from rouse.web.bodies import Unauthorized, answer
from rouse.web.context import SERVICES, Services
from rouse.web.metrics import add_metrics
from rouse.web.pages.routes import add_pages, load
from rouse.web.pages.session import session_of

log = structlog.get_logger()

STATUSES = {
    "malformed": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "timeout": 408,
    "conflict": 409,
    "too_large": 413,
    "invalid": 422,
    "unavailable": 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # under no-referrer, a form's Origin would be null
    "X-Content-Type-Options": "nosniff",
}


def build_application(services: Services) -> web.Application:
    app = web.Application(middlewares=[connections.serving, _guard])
    app[SERVICES] = services
    app.router.add_get("/healthz", _healthz)
    app.add_routes([*webhooks.routes, *api.routes])
    add_metrics(app)
    add_pages(app)
    app.on_response_prepare.append(_protect)
    return app


async def _healthz(request: web.Request) -> web.Response:
    return answer({"status": "ready"})


def _access(request: web.Request) -> str:
    """`open`, `page` (a session will do) or `token`, which a route needs unless it is named as another."""
    if request.path.startswith("/webhooks/") or request.path == "/healthz":
        return "open"
    if request.match_info.http_exception and not request.path.startswith("/api/"):
        return "page"  # so that a browser is told that there is no such page
    kind = (request.match_info.route.name or "").partition(".")[0]
    return kind if kind in ("open", "page") else "token"


def _is_page(request: web.Request) -> bool:
    return not request.path.startswith(("/api/", "/webhooks/"))


async def _protect(request: web.Request, response: web.StreamResponse) -> None:
    if _is_page(request):
        for name, value in _PAGE_HEADERS.items():
            response.headers.setdefault(name, value)


def _admit(request: web.Request) -> None:
    access = _access(request)
    if access == "open" or webhooks.same_secret(webhooks.bearer_of(request), request.app[SERVICES].token):
        return
    if access == "page" and session_of(request):
        return
    if access == "page" and _wants_html(request):
        raise Unauthorized("Run `rouse open` on the daemon's machine, and follow the link that it prints.")
    raise Unauthorized("Send the token in state_dir/token as `Authorization: Bearer TOKEN`.")


def _wants_html(request: web.Request) -> bool:
    return _is_page(request) and "text/html" in request.headers.get("Accept", "")


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        _admit(request)
        return await handler(request)
    except RouseError as error:
        if request.path.startswith("/webhooks/"):
            source = request.match_info.get("source", "github")[:64]
            log.warning("webhook.refused", run=None, step=None, source=source, code=error.code)
        return await _refusal(request, error)
    except web.HTTPError as error:
        if error.status == 404 and _wants_html(request):
            return await _refusal(request, NotFound("There is no such page."))
        message = f"{error.reason}: {request.method} {request.path[:200]}. The API's docs list its calls."
        allow = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
        code = error.reason.lower().replace(" ", "_")
        return answer({"error": {"code": code, "message": message}}, error.status, allow)
    except web.HTTPException, ConnectionError:
        raise
    except Exception as error:
        if is_outage(error):
            log.error("store.unreadable", error=str(error))
            outage = Unavailable(f"The database can't be read: {error}. {remedy_for(error)}")
            return await _refusal(request, outage)
        log.error("request.crashed", run=request.match_info.get("run"), step=None, exc_info=error)
        return await _refusal(request, _Internal("Rouse failed. Its log has the traceback."))


class _Internal(RouseError):
    code = "internal"


async def _refusal(request: web.Request, error: RouseError) -> web.Response:
    status = STATUSES.get(error.code, 500)
    if _wants_html(request):
        page: web.Response = await (await load("render")).refusal(request, error, status)
        page.headers.update(_HEADERS.get(status, {}))
        return page
    problems = {"problems": error.problems} if isinstance(error, Invalid) else {}
    return answer(
        {"error": {"code": error.code, "message": str(error)} | problems}, status, _HEADERS.get(status)
    )
