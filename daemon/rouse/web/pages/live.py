"""Live pages. One task renders each changed page once for all its viewers, and rests between rounds."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import structlog
from aiohttp import web

from rouse.core.errors import RouseError, Unavailable
from rouse.engine.batch import Batch
from rouse.engine.engine import Engine

log = structlog.get_logger()

# The rest after a round grows with what the round took, so pages get a small share of a busy daemon.
_REST_FACTOR = 30
_LEAST_REST_SECONDS = 0.2
_MOST_REST_SECONDS = 10
_BEAT_SECONDS = 15
_MOST_VIEWERS = 500

_BEAT = b"event: beat\ndata:\n\n"
_HEADERS = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}


@dataclass(slots=True)
class _Topic:
    render: Callable[[], Awaitable[bytes]]
    run: str | None  # None follows everything
    viewers: set[asyncio.Event] = field(default_factory=set)
    stale: bool = True
    frame: bytes = b""


class Hub:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._topics: dict[str, _Topic] = {}
        self._streams: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def stream(
        self,
        request: web.Request,
        render: Callable[[], Awaitable[bytes]],
        run: str | None,
        allowed: Callable[[], bool],
    ) -> web.StreamResponse:
        """Sends what `render` gives whenever it changes. Viewers of one address share one `render`."""
        if len(self._streams) >= _MOST_VIEWERS:
            raise Unavailable(f"{_MOST_VIEWERS} pages are open already. Close some.")
        response = web.StreamResponse(headers=_HEADERS)
        topic = self._topics.setdefault(request.path_qs, _Topic(render, run))
        topic.viewers.add(woken := asyncio.Event())
        self._engine.listeners.add(self._committed)
        self._task = self._task or asyncio.create_task(self._work())
        topic.stale = True  # the last frame may be older than the page that this browser has
        self._changed.set()
        # A task of its own, so that a stop can end it even while it writes to a browser that doesn't read.
        sending = asyncio.create_task(_send(request, response, topic, woken, allowed))
        self._streams.add(sending)
        try:
            await asyncio.wait([sending])
        finally:
            sending.cancel()
            self._streams.discard(sending)
            topic.viewers.discard(woken)
            if not topic.viewers:
                del self._topics[request.path_qs]
            if not self._topics:
                self._engine.listeners.discard(self._committed)
        if sending.cancelled() and request.transport:
            request.transport.abort()
        return response

    async def close(self, _: web.Application) -> None:
        tasks = [*self._streams, *([self._task] if self._task else [])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _committed(self, batch: Batch) -> None:
        for topic in self._topics.values():
            if topic.run is None or topic.run in batch.held:
                topic.stale = True
                self._changed.set()

    async def _work(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            # Beside a busy writer all the time that a round takes is in its way. Otherwise only work counts.
            clock = time.process_time if self._engine.writer.idle else time.monotonic
            began = clock()
            for topic in list(self._topics.values()):
                if topic.stale and topic.viewers:
                    await _refresh(topic)
            rest = _REST_FACTOR * (clock() - began)
            await asyncio.sleep(min(max(rest, _LEAST_REST_SECONDS), _MOST_REST_SECONDS))


async def _refresh(topic: _Topic) -> None:
    topic.stale = False
    try:
        frame = b"data: %b\n\n" % await topic.render()
    except Exception as error:
        if not isinstance(error, RouseError):
            log.error("page.crashed", run=topic.run, step=None, exc_info=error)
        frame = b"event: broken\ndata:\n\n"
    if frame != topic.frame:
        topic.frame = frame
    for viewer in topic.viewers:
        viewer.set()


async def _send(
    request: web.Request,
    response: web.StreamResponse,
    topic: _Topic,
    woken: asyncio.Event,
    allowed: Callable[[], bool],
) -> None:
    """A slow reader skips frames: each is the whole page."""
    sent = b""
    with suppress(ConnectionError):
        await response.prepare(request)
        await response.write(_BEAT)
        while allowed():
            with suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), _BEAT_SECONDS)
            frame = topic.frame if woken.is_set() else sent
            woken.clear()
            await response.write(_BEAT if frame is sent else frame)
            sent = frame


HUB = web.AppKey("hub", Hub)
