"""Takes in GitHub's deliveries: those that arrive, and those that it failed to make."""

from functools import partial

import structlog
from msgspec.structs import replace

from rouse.core.errors import Conflict, Invalid, RouseError, TooLarge, Unavailable
from rouse.core.events import GITHUB, Event
from rouse.core.limits import MINUTE
from rouse.engine.alarms import Scheduler
from rouse.engine.batch import Batch, World
from rouse.engine.checks import Checks
from rouse.engine.link import Link
from rouse.engine.writer import Writer
from rouse.github.catchup import Hook, Missed, fetch_delivery, missed_deliveries
from rouse.github.client import Client, Refused
from rouse.github.webhooks import Delivery
from rouse.store import checks as stored_checks
from rouse.store import events as stored_events
from rouse.store import hooks as stored_hooks

log = structlog.get_logger()

_EVERY = 5 * MINUTE
_AFTER_TROUBLE = MINUTE
_OVERLAP = 10 * MINUTE  # GitHub lists a delivery a while after it, and by its own clock

_NO_TOKEN = 'Set github.token_file to a token with the permission "Webhooks: read".'


class Deliveries:
    def __init__(self, world: World, writer: Writer, link: Link, checks: Checks) -> None:
        self._world = world
        self._writer = writer
        self._link = link
        self._checks = checks
        self._next = 0
        self._told: set[Hook | None] = set()
        self.scheduler = Scheduler(world.clock, self._pass)

    async def record(self, delivery: Delivery, hook: Hook | None = None) -> Event | None:
        """The event as stored, or None for a repeat. Its facts are in the same transaction."""
        event, coming = delivery.event, self._checks.coming
        if delivery.repo and delivery.news:
            coming[event.id] = delivery.repo.lower(), delivery.news[0].sha
        try:
            return await self._writer.submit(partial(self._take, delivery, hook), event=event)
        finally:
            coming.pop(event.id, None)

    async def _take(self, delivery: Delivery, hook: Hook | None, batch: Batch) -> Event | None:
        # The digest is of what was sent: more heads may be known by the time of a redelivery.
        event = await batch.record(await _with_pulls(batch, delivery), delivery.event.digest())
        if hook:
            stored_hooks.remember(batch.tx, hook.owner.lower(), hook.id, batch.now)
        if event and delivery.repo and delivery.news:
            await self._checks.hear(batch, delivery.repo.lower(), delivery.facts(batch.now), event.seq)
        return event

    def look_again(self) -> None:
        self._next = 0
        self._told.clear()
        self.scheduler.expect(0)

    async def _pass(self) -> int | None:
        if not (self._link.client and self._link.webhooks):
            return None
        if (now := self._world.clock()) >= self._next:
            self._next = now + _EVERY
            rows = await self._writer.insist(lambda batch: stored_hooks.known(batch.tx.unflushed))
            if client := self._link.rest:
                await self._catch_up(client, {Hook(owner, id_): since for owner, id_, since in rows}, now)
            elif rows:
                self._tell_once(None, _NO_TOKEN)
        return self._next

    async def _catch_up(self, client: Client, hooks: dict[Hook, int], now: int) -> None:
        missed: list[tuple[Hook, Missed]] = []
        for hook, since in list(hooks.items()):
            try:
                missed += ((hook, each) for each in await missed_deliveries(client, hook, since))
            except RouseError as error:
                self._trouble(hook, error)
                del hooks[hook]
        keys = [(GITHUB, each.guid) for _, each in missed]
        have = await self._writer.insist(lambda batch: stored_events.digests(batch.tx.unflushed, keys))
        taken = 0
        for hook, each in sorted(missed, key=lambda pair: pair[1].at):
            if hook in hooks and (GITHUB, each.guid) not in have:
                try:
                    taken += await self._fetch(client, hook, each)
                except RouseError as error:  # the rest of this hook's wait for it, to keep their order
                    self._trouble(hook, error)
                    del hooks[hook]

        async def advance(batch: Batch) -> None:
            for hook in hooks:
                await stored_hooks.advance(batch.tx, hook.owner, hook.id, now - _OVERLAP)

        await self._writer.insist(advance)
        self._told -= hooks.keys()
        if taken:
            log.info("catchup.done", run=None, step=None, deliveries=taken)

    async def _fetch(self, client: Client, hook: Hook, missed: Missed) -> bool:
        try:
            delivery = await fetch_delivery(client, hook, missed, self._world.slots.config.github.trusted)
            return await self.record(delivery) is not None
        except (Invalid, Conflict, TooLarge, Refused) as error:
            if isinstance(error, Refused) and error.status != 404:
                raise
            log.warning("catchup.skipped", run=None, step=None, id=missed.guid, cause=str(error))
            return False

    def _trouble(self, hook: Hook, error: RouseError) -> None:
        if isinstance(error, Unavailable):
            self._next = min(self._next, self._world.clock() + _AFTER_TROUBLE)
        self._tell_once(hook, str(error))

    def _tell_once(self, hook: Hook | None, cause: str) -> None:
        if hook not in self._told:
            self._told.add(hook)
            said = f"Deliveries that GitHub failed to make can't be fetched. {cause}"
            log.warning("catchup.unavailable", run=None, step=None, hook=hook and hook.path, cause=said)


async def _with_pulls(batch: Batch, delivery: Delivery) -> Event:
    """Adds the pull requests that GitHub leaves out of statuses, jobs and the checks of forks."""
    event, repo = delivery.event, delivery.repo
    kind, data = event.type.partition(".")[0], event.data
    silent = kind in ("status", "workflow_job") or (
        kind in ("check_run", "check_suite", "workflow_run") and data.get("fork")
    )
    if not (silent and repo and "sha" in data) or "number" in data:
        return event
    if not (numbers := await stored_checks.open_pulls_of(batch.tx.unflushed, repo.lower(), data["sha"])):
        return event
    subjects = (*(f"{repo}#{number}" for number in numbers), *event.subjects)
    return replace(event, subjects=subjects, data=data | {"number": numbers[0]})
