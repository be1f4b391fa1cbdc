"""GitHub's REST API, over gidgethub's sans-I/O layer.

Nothing here waits or repeats. A call fails with `Unavailable` if it may work later, else with `Refused`.
"""

import asyncio
import time
import zlib
from collections import OrderedDict
from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

import aiohttp
import gidgethub
from gidgethub import sansio
from yarl import URL

from rouse.core.errors import RouseError, TooLarge, Unavailable
from rouse.core.limits import MIB, MINUTE, SECOND
from rouse.core.times import format_instant
from rouse.core.values import Json, encode
from rouse.github import fields

API_VERSION = "2022-11-28"  # the one that every supported Enterprise Server has
_CACHE_BYTES = 2 * MIB
_MAX_PAGES = 100
_MAX_REDIRECTS = 5
_AT_ONCE = 8


def clock() -> int:
    return time.time_ns() // 1_000_000


class Refused(RouseError):
    """GitHub said no, and would again. `said` is its own message."""

    def __init__(self, message: str, status: int = 0, said: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.said = said


class RateLimited(Unavailable):
    def __init__(self, until: int) -> None:
        super().__init__(f"The token is over GitHub's rate limit until {format_instant(until)}.")
        self.until = until


class _Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]  # in lower case
    body: bytes


class _Cache:
    """The latest replies that have an ETag, compressed: GitHub's JSON shrinks tenfold."""

    def __init__(self) -> None:
        self._replies = OrderedDict[URL, _Reply]()
        self.size = 0

    def get(self, url: URL) -> _Reply | None:
        if url in self._replies:
            self._replies.move_to_end(url)
        return self._replies.get(url)

    def drop(self, url: URL) -> None:
        if old := self._replies.pop(url, None):
            self.size -= self._cost(old)

    def put(self, url: URL, reply: _Reply) -> None:
        self.drop(url)
        if len(reply.body) > MIB:
            return
        headers = {
            key: reply.headers[key] for key in ("etag", "link", "content-type") if key in reply.headers
        }
        self._replies[url] = packed = _Reply(reply.status, headers, zlib.compress(reply.body, 1))
        self.size += self._cost(packed)
        while self.size > _CACHE_BYTES:
            self.size -= self._cost(self._replies.popitem(last=False)[1])

    @staticmethod
    def _cost(reply: _Reply) -> int:
        return len(reply.body) + 1500  # with its URL and headers


class Client:
    """`path` is a URI template, filled from the keywords. `needs` names the permission, for messages."""

    def __init__(self, api_url: str, token: str | None, timeout: float = 30) -> None:
        self._timeout = timeout
        self._session: aiohttp.ClientSession | None = None
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._access: tuple[str, str | None] | None = None
        self.configure(api_url, token)

    def configure(self, api_url: str, token: str | None) -> None:
        if self._access != (api_url, token):
            self._access = (api_url, token)
            self._api_url = api_url
            self._token = token.strip() if token else None
            self._cache = _Cache()
            self._paused_until = 0

    @property
    def has_token(self) -> bool:
        return self._token is not None

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def get(self, path: str, needs: str, /, **variables: Json) -> Json:
        return await self.send("GET", path, needs, None, **variables)

    async def send(self, method: str, path: str, needs: str, data: Json, /, **variables: Json) -> Json:
        url = self._url(path, variables)
        return self._decipher(await self._follow(method, url, data), method, url, needs)[0]

    async def raw(self, path: str, needs: str, /, **variables: Json) -> bytes:
        """A reply that may be too large to decode whole."""
        url = self._url(path, variables)
        reply = await self._follow("GET", url, None)
        if reply.status != 200:
            self._decipher(reply, "GET", url, needs)
        return reply.body

    async def pages(self, path: str, needs: str, key: str = "", /, **variables: Json) -> AsyncGenerator[Json]:
        """Each item of a list, which is under `key` if the reply is an object."""
        url = self._url(path, variables).update_query(per_page=100)
        for _ in range(_MAX_PAGES):
            data, more = self._decipher(await self._follow("GET", url, None), "GET", url, needs)
            page = fields.at(data, key) if key else data
            if not isinstance(page, list):
                raise Refused(f"The reply to {url.path} is not GitHub's. Check github.api_url.")
            if not (key or more):
                # A full last page keeps its ETag when an item is added after it, so a 304 would hide that.
                self._cache.drop(url)
            for item in page:
                yield item
            if not more:
                return
            url = url.join(URL(more, encoded=True))
        raise TooLarge(f"{url.path} has more than {_MAX_PAGES} pages, which is all that Rouse reads.")

    async def tail(self, path: str, needs: str, size: int, /, **variables: Json) -> bytes:
        """The end of a download. It comes by redirect from another host, which gets no token."""
        url = self._url(path, variables)
        reply = await self._follow("GET", url, None)
        if "location" not in reply.headers:
            self._decipher(reply, "GET", url, needs)
            return reply.body[-size:]
        kept = bytearray()
        elsewhere = url.join(URL(reply.headers["location"], encoded=True))
        async with self._open("GET", elsewhere, {}, None, download=True) as response:
            if (status := response.status) != 200:
                problem = f"The download of {url.path} failed with {status}."
                raise Unavailable(problem) if status >= 500 else Refused(problem, 410)
            async for chunk in response.content.iter_any():
                kept += chunk
                del kept[:-size]
        return bytes(kept)

    def _url(self, path: str, variables: Mapping[str, Json]) -> URL:
        return URL(sansio.format_url(path, variables, base_url=self._api_url), encoded=True)

    def _is_github(self, url: URL) -> bool:
        home = URL(self._api_url)
        return (url.scheme, url.host, url.port, url.user) == (home.scheme, home.host, home.port, None)

    async def _follow(self, method: str, url: URL, data: Json) -> _Reply:
        """A renamed repository answers with a redirect."""
        for _ in range(_MAX_REDIRECTS):
            reply = await self._ask(method, url, data)
            if reply.status not in (301, 307, 308) or "location" not in reply.headers:
                break
            url = url.join(URL(reply.headers["location"], encoded=True))
        return reply

    async def _ask(self, method: str, url: URL, data: Json) -> _Reply:
        async with self._turns:
            if not self._is_github(url):
                raise Refused(f"GitHub pointed to {url.host}, which gets no token. Check github.api_url.")
            if clock() < self._paused_until:
                raise RateLimited(self._paused_until)
            headers = sansio.create_headers(
                "rouse", accept="application/vnd.github+json", oauth_token=self._token
            )
            headers["x-github-api-version"] = API_VERSION
            cache = self._cache
            if cached := cache.get(url) if method == "GET" else None:
                headers["if-none-match"] = cached.headers["etag"]
            if data is not None:
                headers["content-type"] = "application/json"
            async with self._open(method, url, headers, None if data is None else encode(data)) as response:
                received = {key.lower(): value for key, value in response.headers.items()}
                reply = _Reply(response.status, received, await response.read())
        if cached and reply.status == 304:
            return cached._replace(body=zlib.decompress(cached.body))
        if method == "GET" and reply.status == 200 and "etag" in reply.headers:
            cache.put(url, reply)
        if until := _limited_until(reply):
            self._paused_until = until
            raise RateLimited(until)
        return reply

    @asynccontextmanager
    async def _open(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None, download: bool = False
    ) -> AsyncGenerator[aiohttp.ClientResponse]:
        self._session = self._session or aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        timeout = aiohttp.ClientTimeout(self._timeout * (10 if download else 1), sock_read=self._timeout)
        # Not `trust_env`, which would also send the logins in ~/.netrc.
        proxy = None if proxy_bypass(url.host or "") else getproxies().get(url.scheme)
        try:
            async with self._session.request(
                method,
                url,
                headers=headers,
                data=body,
                timeout=timeout,
                proxy=proxy,
                allow_redirects=download,
            ) as response:
                yield response
        except TimeoutError:
            raise Unavailable(f"{url.host} did not answer in {self._timeout:g}s.") from None
        except aiohttp.ClientError as error:
            # Other errors' text may hold the request's headers or a signed URL.
            cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            raise Unavailable(f"{url.host} can't be reached ({cause}).") from None

    def _decipher(self, reply: _Reply, method: str, url: URL, needs: str) -> tuple[Json, str | None]:
        call = f"{method} {url.path}"
        if reply.status >= 500 or reply.status == 408:
            raise Unavailable(f"GitHub answered {call} with {reply.status}.")
        try:
            data, _, more = sansio.decipher_response(reply.status, reply.headers, reply.body)
        except gidgethub.HTTPException as error:
            said = str(error)[:500]
            remedy = self._remedy(reply.status, needs)
            message = f"GitHub refused {call} with {reply.status} ({said}). {remedy}"
            raise Refused(message, reply.status, said) from None
        except ValueError, LookupError, RecursionError:
            data, more = "", None
        if isinstance(data, str):
            raise Refused(f"The reply to {call} is not GitHub's JSON. Check github.api_url.")
        return data, more

    def _remedy(self, status: int, needs: str) -> str:
        if status in (401, 403, 404) and not self.has_token:
            return f'Set github.token_file to a token with the permission "{needs}".'
        return {
            401: "The token is wrong or has expired. Replace the one in github.token_file, and send SIGHUP.",
            403: f'Give the token the permission "{needs}" on this repository.',
            404: f'Check that it exists, and that the token has the permission "{needs}" on this repository.',
        }.get(status, "Check the step's arguments.")


def _limited_until(reply: _Reply) -> int | None:
    """https://docs.github.com/rest/using-the-rest-api/rate-limits-for-the-rest-api#exceeding-the-rate-limit"""
    # The limit on making comments and pull requests can come as a failed validation.
    hasty = reply.status in (403, 422) and b"was submitted too quickly" in reply.body
    if reply.status not in (403, 429) and not hasty:
        return None
    now = clock()
    after, reset = reply.headers.get("retry-after", ""), reply.headers.get("x-ratelimit-reset", "")
    spent = reply.headers.get("x-ratelimit-remaining") == "0"
    if after.isdecimal():
        until = now + int(after) * SECOND
    elif spent and reset.isdecimal():
        until = int(reset) * SECOND
    elif spent or hasty or reply.status == 429 or b"rate limit" in reply.body.lower():
        until = now + MINUTE
    else:
        return None
    return min(max(until, now + SECOND), now + 61 * MINUTE)
