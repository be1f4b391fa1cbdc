"""Feeds systemd's watchdog for as long as work gets through the writer."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from rouse.core.errors import Unavailable
from rouse.engine.batch import Batch
from rouse.engine.engine import Engine


async def feed(engine: Engine, seconds: float, alive: Callable[[], None]) -> None:
    """Calls `alive` at least twice in every `seconds`, each time after a pass of the alarm scheduler."""
    passed = asyncio.Event()
    engine.alarms.on_pass = passed.set
    while True:
        passed.clear()
        engine.alarms.expect(0)
        try:
            async with asyncio.timeout(seconds / 4):
                await passed.wait()
        except TimeoutError:
            # A pass lasts as long as the disk is full, which no restart would mend.
            if not await _writer_answers(engine):
                continue
        alive()
        await asyncio.sleep(seconds / 4)


async def _writer_answers(engine: Engine) -> bool:
    try:
        answer = engine.writer.submit(_nothing)
    except Unavailable:  # a hung writer's inbox fills up too
        return False
    with suppress(Exception):  # a refusal is an answer
        await answer
    return True


async def _nothing(_: Batch) -> None:
    pass
