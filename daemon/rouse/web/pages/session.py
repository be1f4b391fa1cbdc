"""Signing a browser in, and telling its own forms from forged ones.

A session is a signed cookie and nothing else, so it outlasts a restart and ends when the token changes.
"""

import hmac
import secrets
from typing import NamedTuple
from urllib.parse import urlsplit

from aiohttp import web

from rouse.core import limits
from rouse.core.errors import RouseError
from rouse.web.context import SERVICES, Services
from rouse.web.webhooks import same_secret

LINK_LIFE = 10 * limits.MINUTE
SESSION_LIFE = 30 * limits.DAY
_MOST_LINKS = 100


class Forbidden(RouseError):
    code = "forbidden"


class Link(NamedTuple):
    expires: int
    to: str  # a page, relative to the root


class Links:
    """The sign-in links that have not been used."""

    def __init__(self) -> None:
        self._open: dict[str, Link] = {}

    def make(self, to: str, now: int) -> str:
        if len(self._open) >= _MOST_LINKS:
            del self._open[next(iter(self._open))]
        code = secrets.token_urlsafe(24)
        self._open[code] = Link(now + LINK_LIFE, to)
        return code

    def find(self, code: str, now: int) -> Link | None:
        link = self._open.get(code)
        return link if link and now < link.expires else None

    def use(self, code: str, now: int) -> Link | None:
        link = self.find(code, now)
        self._open.pop(code, None)
        return link


LINKS = web.AppKey("links", Links)


class Session(NamedTuple):
    form_token: str
    key_digest: str  # empty if the browser ran no script when it signed in


def _signed(services: Services, purpose: str, text: str) -> str:
    message = f"{purpose}\n{text}".encode(errors="replace")
    return hmac.digest(services.token.encode(), message, "sha256")[:20].hex()


def _cookie_name(services: Services) -> str:
    # Daemons on one host share a cookie jar, whatever their ports.
    return f"rouse-{_signed(services, 'name', '')[:8]}"


def session_of(request: web.Request) -> Session | None:
    services = request.app[SERVICES]
    claims, _, signature = request.cookies.get(_cookie_name(services), "").rpartition(".")
    if not same_secret(signature, _signed(services, "session", claims)):
        return None
    expires, _, key_digest = claims.split(".")
    if int(expires) <= services.engine.world.clock():
        return None
    return Session(_signed(services, "form", claims), key_digest)


def new_cookie(request: web.Request, key: str) -> str:
    """A `Set-Cookie` value. Every port of this host will get the cookie, but `key` stays with this origin."""
    services = request.app[SERVICES]
    expires = services.engine.world.clock() + SESSION_LIFE
    claims = f"{expires}.{secrets.token_hex(8)}.{key and _signed(services, 'key', key)}"
    scheme = request.headers.get("Origin") or request.headers.get("X-Forwarded-Proto", "")
    # With no Path, the browser takes the sign-in page's folder: the proxy's prefix, if there is one.
    return (
        f"{_cookie_name(services)}={claims}.{_signed(services, 'session', claims)}; "
        f"Max-Age={SESSION_LIFE // limits.SECOND}; HttpOnly; SameSite=Lax"
        + ("; Secure" if scheme.startswith("https") else "")
    )


def no_cookie(request: web.Request) -> str:
    return f"{_cookie_name(request.app[SERVICES])}=; Max-Age=0"


def check_origin(request: web.Request) -> None:
    """SameSite is not enough: to it, another port of this host is the same site."""
    if site := request.headers.get("Sec-Fetch-Site"):
        own = site == "same-origin"
    elif origin := request.headers.get("Origin"):
        public = urlsplit(request.app[SERVICES].config.url)
        own = origin in (f"http://{request.host}", f"{public.scheme}://{public.netloc}".lower())
    else:
        own = True  # not a browser; the form's token decides
    if not own:
        raise Forbidden(
            "This form was sent from another site, so nothing was done. "
            "If Rouse is behind a proxy, set public_url to the address that you use."
        )


def check_form(request: web.Request, session: Session, token: str, key: str) -> None:
    if not same_secret(token, session.form_token):
        raise Forbidden("This form is from another sign-in, so nothing was done. Reload the page.")
    digest = _signed(request.app[SERVICES], "key", key)
    if session.key_digest and not same_secret(digest, session.key_digest):
        raise Forbidden(
            "This browser no longer has the key that it signed in with, so nothing was done. "
            "Run `rouse open` to sign in again."
        )
