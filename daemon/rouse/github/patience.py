"""Waits out GitHub's bad moments, until told to stop."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from rouse.core.errors import Unavailable
from rouse.core.jobs import Order
from rouse.github.client import RateLimited, clock

FIRST_DELAY = 1.0
_LONGEST_DELAY = 60.0

log = structlog.get_logger()


async def persist[T](work: Callable[[], Awaitable[T]], order: Order, stop: asyncio.Event) -> T:
    """Repeat `work` from its start while it raises `Unavailable`. A stop cancels it, and raises that."""
    problem = ""

    async def repeat() -> T:
        nonlocal problem
        delay = FIRST_DELAY
        while True:
            try:
                return await work()
            except Unavailable as error:
                problem = f" Until then: {error}"
                pause = (error.until - clock()) / 1000 if isinstance(error, RateLimited) else delay
                log.warning("github.waiting", run=order.run, step=order.step, seconds=pause, cause=str(error))
            await asyncio.sleep(pause)
            delay = min(delay * 2, _LONGEST_DELAY)

    if not stop.is_set():
        working, stopping = asyncio.create_task(repeat()), asyncio.create_task(stop.wait())
        try:
            await asyncio.wait((working, stopping), return_when=asyncio.FIRST_COMPLETED)
        finally:
            working.cancel()
            stopping.cancel()
            await asyncio.wait((working, stopping))
        if not working.cancelled():
            return working.result()
    raise Unavailable(f"It was stopped before it could finish.{problem}")
