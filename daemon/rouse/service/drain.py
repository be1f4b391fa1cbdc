"""Stops the listener without dropping a webhook.

aiohttp's own shutdown reads no more bytes, so it loses a request that is half sent or about to be.
"""

import asyncio
import time

from aiohttp import web
from aiohttp.typedefs import Handler

_QUIET_SECONDS = 0.5
_LONGEST_SECONDS = 5  # webhooks queue meanwhile, and GitHub waits only 10 s for an answer


class Drain:
    def __init__(self) -> None:
        self._stopping = False
        self._webhooks = 0

    @web.middleware
    async def watch(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # Others are not waited for, since a long poll or a page's stream doesn't end by itself.
        counts = request.path.startswith("/webhooks/")
        self._webhooks += counts
        try:
            response = await handler(request)
        finally:
            self._webhooks -= counts
        if self._stopping:
            response.force_close()  # so the sender's next request goes to the next daemon
        return response

    async def run(self, site: web.BaseSite, server: web.Server) -> None:
        """Accepts no more connections, and serves those that are open until they close or fall quiet."""
        self._stopping = True
        await site.stop()
        began = busy = time.monotonic()
        while True:
            await asyncio.sleep(0.005)  # first, since a connection that was just accepted is not yet listed
            now = time.monotonic()
            if self._webhooks:
                busy = now
            if not server.connections or now - busy > _QUIET_SECONDS or now - began > _LONGEST_SECONDS:
                return
