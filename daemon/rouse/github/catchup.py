"""Fetches the deliveries that GitHub failed to make. It never repeats one itself, and keeps them 3 days."""

from collections.abc import Collection, Mapping
from contextlib import aclosing

import msgspec
from msgspec import Struct

from rouse.core.errors import Invalid
from rouse.github import fields
from rouse.github.client import Client
from rouse.github.webhooks import Delivery, read_delivery

_NEEDS = "Webhooks: read"


class Hook(Struct, frozen=True):
    """A webhook of a repository (`owner/name`) or of an organization (its login)."""

    owner: str
    id: int

    @property
    def path(self) -> str:
        return f"{'repos' if '/' in self.owner else 'orgs'}/{self.owner}/hooks/{self.id}"


class Missed(Struct, frozen=True):
    id: int  # may be above 2^53
    guid: str  # the event's id
    at: int


class _Request(Struct):
    payload: msgspec.Raw


class _Detail(Struct):
    event: str
    guid: str
    request: _Request


def hook_of(headers: Mapping[str, str], delivery: Delivery) -> Hook | None:
    """The hook that made a delivery. An app's hook can't be read with a token."""
    hook_id = headers.get("X-GitHub-Hook-ID", "")
    if not (delivery.repo and hook_id.isascii() and hook_id.isdecimal() and len(hook_id) < 19):
        return None
    match headers.get("X-GitHub-Hook-Installation-Target-Type"):
        case "repository":
            return Hook(delivery.repo, int(hook_id))
        case "organization":
            return Hook(delivery.repo.partition("/")[0], int(hook_id))
    return None


async def missed_deliveries(client: Client, hook: Hook, since: int) -> list[Missed]:
    """Those that failed at or after `since` and have not arrived since, oldest first."""
    arrived: set[str] = set()
    missed: dict[str, Missed] = {}
    async with aclosing(client.pages("/{+hook}/deliveries", _NEEDS, hook=hook.path)) as newest_first:
        async for item in newest_first:
            guid, at = fields.text(item, "guid"), fields.instant(item, "delivered_at")
            if 0 < at < since - since % 1000:  # GitHub's times may be whole seconds
                break
            if 200 <= (fields.number(item, "status_code") or 0) < 300:
                arrived.add(guid)
            elif delivery_id := fields.number(item, "id"):
                missed.pop(guid, None)  # its first try gives its place in the order
                missed[guid] = Missed(delivery_id, guid, at)
    return [miss for miss in reversed(missed.values()) if miss.guid not in arrived]


async def fetch_delivery(client: Client, hook: Hook, missed: Missed, trusted: Collection[str]) -> Delivery:
    """The same event that the delivery itself would have given. `Invalid` is about this one alone."""
    body = await client.raw("/{+hook}/deliveries/{id}", _NEEDS, hook=hook.path, id=missed.id)
    try:
        detail = msgspec.json.decode(body, type=_Detail)
    except msgspec.DecodeError as error:
        raise Invalid(f"Delivery {missed.guid} can't be read ({error}). Redeliver it on GitHub.") from None
    return read_delivery(
        detail.event, detail.guid, bytes(detail.request.payload), "application/json", trusted
    )
