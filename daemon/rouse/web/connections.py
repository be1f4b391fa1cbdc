"""Bounds the open connections and the bytes that their requests hold.

Refusing newcomers would let anyone keep webhooks out by connecting and going quiet. So room is made by
closing a connection on which Rouse is waiting for the client.
"""

import asyncio
import resource
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from rouse.core import limits
from rouse.core.errors import Unavailable
from rouse.core.values import encode

log = structlog.get_logger()

_WHY = encode(
    {"error": {"code": Unavailable.code, "message": "Rouse is overloaded. Send this again in a moment."}}
)
_REFUSAL = (
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\n"
    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(_WHY), _WHY)
)
_PARTING_SECONDS = 0.1


class Site(web.BaseSite):
    def __init__(self, runner: web.BaseRunner, listener: socket.socket) -> None:
        super().__init__(runner)
        self._listener = listener
        # The other half of the descriptors is for the database and for processes.
        self._most = min(limits.CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        self.open: set[_Connection] = set()
        self.held = 0

    @property
    def name(self) -> str:
        return str(self._listener.getsockname())

    async def start(self) -> None:
        await super().start()
        server = self._runner.server
        assert server
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _Connection(self, server()), sock=self._listener, backlog=1024
        )

    def admit(self, newcomer: _Connection) -> None:
        self.open.add(newcomer)
        if len(self.open) > self._most:
            min(self._waited_for(), key=lambda each: each.since).turn_away("connections")

    def make_room(self) -> None:
        """Large and slow counts against a request, so a stalled one gives way and a small one hardly ever."""
        now = time.monotonic()
        while self.held > limits.REQUEST_BYTES and (
            holders := [each for each in self._waited_for() if each.held]
        ):
            max(holders, key=lambda each: each.held * (now - each.since)).turn_away("bytes")

    def _waited_for(self) -> Iterator[_Connection]:
        return (each for each in self.open if not each.serving)


class _Connection(asyncio.Protocol):
    """Stands between a transport and aiohttp."""

    _transport: asyncio.Transport

    def __init__(self, site: Site, inner: asyncio.Protocol) -> None:
        self._site = site
        self._inner = inner
        self.serving = False
        self.held = 0
        self.since = time.monotonic()  # when its request began, or else when it fell idle

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]  # uvloop's is no subclass
        self._inner.connection_made(transport)
        self._site.admit(self)

    def data_received(self, data: bytes) -> None:
        site = self._site
        if not self.held:
            self.since = time.monotonic()
        self.held += len(data)
        site.held += len(data)
        if site.held > limits.REQUEST_BYTES:
            site.make_room()
        if self in site.open:
            self._inner.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._site.open.discard(self)
        if not self.serving:  # else its request still takes memory
            self.release()
        self._inner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def release(self) -> None:
        self._site.held -= self.held
        self.held, self.since = 0, time.monotonic()

    def turn_away(self, limit: str) -> None:
        log.warning("connection.closed", limit=limit)
        self._site.open.discard(self)
        self.release()
        transport = self._transport
        if not (transport.is_closing() or transport.get_write_buffer_size()):
            transport.write(_REFUSAL)
        transport.close()
        # Closing waits for the client to read, which it may never do.
        asyncio.get_running_loop().call_later(_PARTING_SECONDS, transport.abort)


def _connection_of(request: web.Request) -> _Connection | None:
    protocol = request.transport and request.transport.get_protocol()
    return protocol if isinstance(protocol, _Connection) else None


@web.middleware
async def serving(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not (connection := _connection_of(request)):
        return await handler(request)
    connection.serving = True
    try:
        return await handler(request)
    finally:
        connection.serving = False
        connection.release()


@contextmanager
def waiting_for_client(request: web.Request) -> Iterator[None]:
    if connection := _connection_of(request):
        connection.serving = False
    try:
        yield
    finally:
        if connection:
            connection.serving = True
