"""The engine's one door to processes and actions. Rehearsal puts its own worker behind it."""

import asyncio
from typing import Protocol

from rouse.core.jobs import Order, Report


class Worker(Protocol):
    @property
    def boot(self) -> str:
        """Differs after each start of the machine."""

    async def perform(self, order: Order, stop: asyncio.Event) -> Report:
        """Start the attempt, or adopt it if it has started, and wait until nothing of it is alive.

        Once `stop` is set, end it, or see that it never starts. Cancelling this call only lets go:
        a process lives on, for the next daemon to adopt.
        """

    def has_ended(self, order: Order) -> bool:
        """Whether `perform` would report at once. A restart reads such results before it fires alarms."""
