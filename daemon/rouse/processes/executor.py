"""Where a wrapped process runs. Every executor uses the same wrapper, sandbox and files."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple, Protocol

from rouse.core.jobs import Order, Whereabouts
from rouse.processes.wrapper import Files, Launch

type Tell = Callable[[Whereabouts], Awaitable[None]]
type Listener = Callable[[Order, Whereabouts], Awaitable[None]]


class Fate(NamedTuple):
    """What an executor knows of an attempt's end, which counts for more than its exit code."""

    outcome: Literal["failure", "lost"]
    error: str


class Executor(Protocol):
    def has_begun(self, files: Files) -> bool:
        """Whether the attempt was handed over, so that it must be adopted and not prepared again."""

    def has_ended(self, files: Files) -> bool:
        """Whether it has left a result, and `supervise` would not wait for it."""

    async def supervise(
        self, files: Files, launch: Launch | None, stop: asyncio.Event, tell: Tell
    ) -> Fate | None:
        """Start `launch`, or with None adopt what an earlier daemon started. Return once nothing is alive.

        End it early when `stop` is set or its output passes the limit. Cancelling only lets go.
        Raises `Invalid` if it can't start. An executor with a queue must `tell` when it begins to run.
        """


async def nobody(*_: object) -> None:
    """Stands for a `Tell` or a `Listener`."""
