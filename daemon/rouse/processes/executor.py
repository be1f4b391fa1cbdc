"""Where a wrapped process runs. Every executor uses the same wrapper, sandbox and files."""

import asyncio
from typing import Protocol

from rouse.processes.wrapper import Files, Launch


class Executor(Protocol):
    def is_alive(self, files: Files) -> bool:
        """Whether this attempt's wrapper has been started and has not ended, claimed yet or not."""

    async def supervise(self, files: Files, launch: Launch | None, stop: asyncio.Event) -> None:
        """Start `launch`, or with None adopt what an earlier daemon started. Return once nothing is alive.

        End it early when `stop` is set or its output passes the limit. Cancelling only lets go.
        Raises `Invalid` if it can't start.
        """
