"""The application: its routes, who may call them, and how errors are answered."""

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from rouse.core import limits
from rouse.core.errors import Invalid, RouseError, Unavailable
from rouse.store.database import is_outage
from rouse.web import api, webhooks
from rouse.web.bodies import Allowance, Unauthorized, answer
from rouse.web.context import SERVICES, Services

log = structlog.get_logger()

_STATUSES = {
    "malformed": 400,
    "unauthorized": 401,
    "not_found": 404,
    "timeout": 408,
    "conflict": 409,
    "too_large": 413,
    "invalid": 422,
    "unavailable": 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def build_application(services: Services) -> web.Application:
    app = web.Application(middlewares=[_guard])
    app[SERVICES] = services
    app[webhooks.ALLOWANCE] = Allowance(2 * limits.WEBHOOK_BODY)
    app.router.add_get("/healthz", _healthz)
    app.add_routes([*webhooks.routes, *api.routes])
    return app


async def _healthz(request: web.Request) -> web.Response:
    return answer({"status": "ready"})


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    is_webhook = request.path.startswith("/webhooks/")
    try:
        # Closed unless named here, so that a new route can't be left open by mistake.
        is_open = is_webhook or request.path == "/healthz"
        if not is_open and not webhooks.same_secret(webhooks.bearer_of(request), request.app[SERVICES].token):
            raise Unauthorized("Send the token in state_dir/token as `Authorization: Bearer TOKEN`.")
        return await handler(request)
    except RouseError as error:
        if is_webhook:
            source = request.match_info.get("source", "github")[:64]
            log.warning("webhook.refused", run=None, step=None, source=source, code=error.code)
        return _refusal(error)
    except web.HTTPError as error:
        message = f"{error.reason}: {request.method} {request.path[:200]}. The API's docs list its calls."
        allow = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
        code = error.reason.lower().replace(" ", "_")
        return answer({"error": {"code": code, "message": message}}, error.status, allow)
    except web.HTTPException, ConnectionError:
        raise
    except Exception as error:
        if is_outage(error):
            return _refusal(Unavailable(f"The database can't be read: {error}. Check Rouse's disk."))
        log.error("request.crashed", run=request.match_info.get("run"), step=None, exc_info=error)
        return answer(
            {"error": {"code": "internal", "message": "Rouse failed. Its log has the traceback."}}, 500
        )


def _refusal(error: RouseError) -> web.Response:
    status = _STATUSES.get(error.code, 500)
    problems = {"problems": error.problems} if isinstance(error, Invalid) else {}
    return answer(
        {"error": {"code": error.code, "message": str(error)} | problems}, status, _HEADERS.get(status)
    )
