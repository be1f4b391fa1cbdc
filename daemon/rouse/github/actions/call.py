"""What every action is given."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Protocol

from msgspec import Meta, Struct

from rouse.core.jobs import Order, Report
from rouse.core.values import Json
from rouse.github.checkout import Checkouts
from rouse.github.client import Client
from rouse.github.patience import persist
from rouse.processes.layout import Workdir

BODY_CHARS = 65_000  # GitHub takes 65,536

type Number = Annotated[int, Meta(gt=0)]
type Text = Annotated[str, Meta(pattern=r"\S")]


class Launcher(Protocol):
    """What is used of `Processes`."""

    @property
    def boot(self) -> str: ...

    async def perform(self, order: Order, stop: asyncio.Event, workdir: Workdir | None = None) -> Report: ...

    def has_ended(self, order: Order) -> bool: ...


class Arguments(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    repo: str | None = None


@dataclass(frozen=True)
class Call:
    """Its paths are relative to the repository."""

    repo: str
    order: Order
    stop: asyncio.Event
    client: Client
    checkouts: Checkouts
    processes: Launcher

    async def persist[T](self, work: Callable[[], Awaitable[T]]) -> T:
        return await persist(work, self.order, self.stop)

    async def get(self, path: str, needs: str, /, **variables: Json) -> Json:
        return await self.send("GET", path, needs, None, **variables)

    async def send(self, method: str, path: str, needs: str, data: Json, /, **variables: Json) -> Json:
        return await self.client.send(
            method, "/repos/{+repo}" + path, needs, data, repo=self.repo, **variables
        )

    def pages(self, path: str, needs: str, /, **variables: Json) -> AsyncGenerator[Json]:
        return self.client.pages("/repos/{+repo}" + path, needs, repo=self.repo, **variables)


def shorten(text: str, limit: int) -> str:
    notice = "\n[The rest was cut.]"
    return text if len(text) <= limit else text[: limit - len(notice)] + notice
