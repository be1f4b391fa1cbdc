"""The engine's ties to GitHub and to workspaces. Rehearsal does without them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from rouse.github.client import Client


@dataclass(slots=True, kw_only=True)
class Link:
    client: Client | None = None
    webhooks: bool = True  # whether deliveries are accepted
    release: Callable[[str], Awaitable[None]] | None = None  # removes a run's clone

    @property
    def rest(self) -> Client | None:
        """The client, if it has a token."""
        return self.client if self.client and self.client.has_token else None
