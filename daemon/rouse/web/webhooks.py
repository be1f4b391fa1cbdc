"""Webhooks: GitHub's, and other senders'. Each proves itself with a secret of its own, not the token."""

import asyncio
import base64
import hmac
import traceback

from aiohttp import web

from rouse.core import limits
from rouse.core.errors import Invalid, NotFound, RouseError
from rouse.github.catchup import hook_of
from rouse.github.webhooks import Delivery, read_delivery, signature_matches
from rouse.web.bodies import Malformed, Unauthorized, parse_body, read_bytes, validate
from rouse.web.context import SERVICES, Services
from rouse.web.events import EventBody, receipt

routes = web.RouteTableDef()

_TOLERANCE = 5 * limits.MINUTE
_SLOW_TO_READ = limits.MIB


def same_secret(given: str, secret: str) -> bool:
    # As bytes, since compare_digest refuses text that is not ASCII.
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def bearer_of(request: web.Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


@routes.post("/webhooks/github")
async def github(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    if not services.secrets.github_webhook:
        raise Unauthorized(
            "No webhook secret is set, so every delivery is refused. Set github.webhook_secret_file."
        )
    if "X-Hub-Signature-256" not in request.headers:
        raise Unauthorized("The delivery has no X-Hub-Signature-256. Give the webhook a secret in GitHub.")
    body = await read_bytes(request, limits.WEBHOOK_BODY)
    try:
        if len(body) > _SLOW_TO_READ:
            delivery = await asyncio.to_thread(_open, services, request, body)
        else:
            delivery = _open(services, request, body)
    except RouseError as refusal:
        # An error from a thread is part of a cycle, which would keep the body until the next collection.
        traceback.clear_frames(refusal.__traceback__)
        raise
    finally:
        del body
    hook = hook_of(request.headers, delivery)
    engine = services.engine
    return receipt(delivery.event, await engine.metrics.timed(engine.deliveries.record(delivery, hook)))


def _open(services: Services, request: web.Request, body: bytes) -> Delivery:
    headers = request.headers
    if not signature_matches(services.secrets.github_webhook or "", body, headers["X-Hub-Signature-256"]):
        raise Unauthorized(
            "The signature is wrong. Give the webhook the secret in github.webhook_secret_file."
        )
    try:
        return read_delivery(
            headers.get("X-GitHub-Event", ""),
            headers.get("X-GitHub-Delivery", ""),
            body,
            headers.get("Content-Type", ""),
            services.config.github.trusted,
        )
    except Invalid as error:
        raise Malformed(str(error)) from None


@routes.post("/webhooks/{source}")
async def other(request: web.Request) -> web.Response:
    services, source = request.app[SERVICES], request.match_info["source"]
    secret = services.secrets.sources.get(source)
    if secret is None:
        raise NotFound("There is no such source. Add it to the config as [sources.NAME], with a secret_file.")
    body = await read_bytes(request, limits.BODY)
    if not same_secret(bearer_of(request), secret):
        _check_signature(request, body, secret, services.engine.world.clock())
    sent = parse_body(body, EventBody)
    if sent.id is None and (message := request.headers.get("webhook-id")):
        sent = validate(sent.model_dump() | {"id": message}, EventBody)
    # The secret says who the sender is, whatever the body claims.
    event = sent.event(source)
    return receipt(event, await services.engine.record_event(event))


def _check_signature(request: web.Request, body: bytes, secret: str, now: int) -> None:
    """Standard Webhooks: an HMAC of the id, the time and the body."""
    message, sent_at, signatures = (
        request.headers.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature")
    )
    try:
        key = (
            base64.b64decode(secret.removeprefix("whsec_") + "==")
            if secret.startswith("whsec_")
            else secret.encode()
        )
    except ValueError:
        raise Unauthorized(
            "This source's secret starts with whsec_, but the rest is not base64. Correct it."
        ) from None
    signed = f"{message}.{sent_at}.".encode(errors="replace") + body
    expected = "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
    if not any(same_secret(signature, expected) for signature in signatures.split()):
        raise Unauthorized(
            "Send this source's secret as a bearer token, or sign with it as in Standard Webhooks."
        )
    if not (
        sent_at.isdecimal() and len(sent_at) < 20 and abs(int(sent_at) * limits.SECOND - now) <= _TOLERANCE
    ):
        raise Unauthorized(
            "webhook-timestamp is more than 5 minutes off. Check the sender's clock, and sign again."
        )
