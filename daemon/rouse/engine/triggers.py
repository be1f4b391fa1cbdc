"""Starts runs on events and ticks. All of a workflow's triggers share its keys."""

from collections.abc import Iterable
from functools import partial

import structlog

from rouse.core import limits, records
from rouse.core.decide import Decision
from rouse.core.draft import run_url
from rouse.core.errors import Invalid, NotFound, did_you_mean
from rouse.core.events import GITHUB, ROUSE, Event, subject_key
from rouse.core.run import Run
from rouse.core.subscriptions import objection
from rouse.core.times import format_instant
from rouse.core.triggers import Firing, Guard, GuardKind, belongs_to, chain_after, firing_of
from rouse.core.view import instant
from rouse.core.workflow import EventFilter
from rouse.engine.batch import Batch, Observer
from rouse.engine.catalog import Catalog, Entry
from rouse.store import events as stored_events
from rouse.store import triggers as stored
from rouse.store.events import Effect

log = structlog.get_logger()

_REASON_CHARS = 500
_RUN_BRANCH = "rouse/"

type _Index = dict[tuple[str, str], dict[str, list[tuple[Entry, int, EventFilter]]]]
"""By source and type, then by subject."""


class Triggers(Observer):
    def __init__(self) -> None:
        self._catalog: Catalog | None = None
        self._index: _Index = {}

    async def on_event(self, batch: Batch, event: Event, cause: Run | None) -> Iterable[Effect]:
        if self._catalog is not batch.world.catalog:
            self._catalog, self._index = batch.world.catalog, _index_of(batch.world.catalog)
        if not (by_subject := self._index.get((event.source, event.type))):
            return ()
        effects: list[Effect] = []
        fired: set[tuple[str, str]] = set()
        for subject in dict.fromkeys(("", *event.subject_keys())):
            for entry, index, wanted in by_subject.get(subject, ()):
                name = entry.workflow.name
                try:
                    firing = await _consider(batch, entry, index, wanted, event, cause)
                except Invalid as error:
                    effects.append(wrong_input(name, error))
                    continue
                if isinstance(firing, str):
                    effects.append(_ignored(name, firing))
                elif (name, firing.key) not in fired:
                    fired.add((name, firing.key))
                    effects.append(await fire(batch, entry, firing))
        return effects

    def on_decision(self, batch: Batch, before: Run | None, decision: Decision) -> None:
        run = decision.run
        if (cause := run.origin.cause) is None:
            return
        for record in decision.records:
            if isinstance(record, records.Retried):
                batch.later(partial(stored.hold, batch.tx, run.workflow, cause.key, run.id))
            elif isinstance(record, records.RunEnded):
                batch.later(partial(_ended, batch, run, cause, record.status))


def _index_of(catalog: Catalog) -> _Index:
    index: _Index = {}
    for name, entry in sorted(catalog.entries.items()):
        for place, trigger in enumerate(entry.workflow.triggers):
            if not isinstance(on := trigger.on, EventFilter):
                continue
            try:
                subject = subject_key(on.source, on.subject({})) if on.subject else ""
            except Exception as error:
                log.error("trigger.refused", workflow=name, trigger=place, error=str(error))
                continue
            for type_ in on.types:
                index.setdefault((on.source, type_), {}).setdefault(subject, []).append((entry, place, on))
    return index


async def _consider(
    batch: Batch, entry: Entry, index: int, wanted: EventFilter, event: Event, cause: Run | None
) -> Firing | str:
    """What the trigger asks for, or why it asks for nothing."""
    if cause and belongs_to(cause, entry.workflow.name):
        return "a workflow is not triggered by its own runs"
    try:
        captured = wanted.where.capture({}) if wanted.where else None
        if why := objection(event, wanted.where, captured, trusted_only=not wanted.anyone):
            return why
    except Exception as error:  # a Python workflow's own code must not cost others the event
        return f"the condition could not be worked out: {type(error).__name__}: {error}"
    cause = cause or await _pusher(batch, event)
    chain = chain_after(cause) if cause else ()
    if len(chain) > limits.TRIGGER_CHAIN:
        return f"chains of runs stop at depth {limits.TRIGGER_CHAIN}: {' > '.join(chain)}"
    return firing_of(entry.workflow, index, event, chain)


async def _pusher(batch: Batch, event: Event) -> Run | None:
    """The run whose own branch the event is about: a loop may open a new pull request each time round."""
    branch = event.data.get("branch") if event.source == GITHUB and isinstance(event.data, dict) else None
    if isinstance(branch, str) and branch.startswith(_RUN_BRANCH):
        held = await batch.get(branch.removeprefix(_RUN_BRANCH))
        return held.run if held else None
    return None


def _ignored(workflow: str, reason: str, run: str | None = None) -> Effect:
    return Effect("ignored", workflow, run, reason=reason[:_REASON_CHARS])


def wrong_input(workflow: str, error: Invalid) -> Effect:
    return _ignored(workflow, f"the trigger's input or key is wrong: {'; '.join(error.problems)}")


async def fire(batch: Batch, entry: Entry, firing: Firing) -> Effect:
    tx, name = batch.tx, entry.workflow.name
    wanted: list[tuple[GuardKind, str]] = [("key", firing.key)]
    if firing.thread:
        wanted.append(("thread", firing.thread))
    if firing.event is not None:  # a schedule can't loop, and sets its own rate
        wanted.append(("hour", str(firing.trigger)))
    guards = [guard.as_of(batch.now) for guard in await stored.guards(tx, name, wanted)]
    if pause := next((guard for guard in guards if guard.paused), None):
        until = f" until {format_instant(pause.until)}" if pause.until else ""
        return _ignored(name, f"paused{until}: {pause.paused}. `rouse triggers resume {name}` lifts that")
    if holder := await _holder(batch, name, firing.key):
        busy = f"run {holder} has the key {firing.key}"
        if entry.workflow.triggers[firing.trigger].overlap == "skip":
            return _ignored(name, f"{busy}, and overlap is skip", holder)
        if older := await stored.dequeue(tx, name, firing.key):
            await _tell_event(batch, older, _ignored(name, "a newer one took its place in the queue"))
        stored.enqueue(tx, name, firing)
        return Effect("queued", name, holder, reason=busy)
    cause = records.Cause(
        trigger=firing.trigger, key=firing.key, event=firing.event, subjects=firing.subjects
    )
    try:
        run = batch.start(entry, firing.input, cause=cause, chain=firing.chain).run
    except Invalid as error:
        return wrong_input(name, error)
    await stored.hold(tx, name, firing.key, run.id)
    for guard in guards[1:]:
        _count(batch, guard, run)
    return Effect("started", name, run.id)


async def _holder(batch: Batch, workflow: str, key: str) -> str | None:
    while run_id := await stored.holder(batch.tx, workflow, key):
        if (held := await batch.get(run_id)) and not (held.damage and held.run.ended):
            return run_id
        await stored.let_go(batch.tx, workflow, key, run_id)  # a log that can't be read names no key
    return None


def _count(batch: Batch, guard: Guard, run: Run) -> None:
    stored.put_guard(batch.tx, guard := guard.counted(batch.now))
    if not guard.paused:
        return
    said = {"key": None if guard.until else guard.name, "text": guard.paused, "until": instant(guard.until)}
    data = {"run": run.id, "workflow": run.workflow, "url": run_url(batch.world.url, run.id)}
    data |= {key: value for key, value in said.items() if value}
    event_id = f"{run.id}.{run.length}.{guard.kind}"
    batch.announce(Event(event_id, ROUSE, "trigger.paused", (run.id, run.workflow), data=data), run)
    fields = {"run": run.id, "step": None, "workflow": run.workflow, "reason": guard.paused}
    batch.after_commit.append(partial(log.warning, "trigger.paused", **fields))


async def _ended(batch: Batch, run: Run, cause: records.Cause, status: records.Ending) -> None:
    tx, name = batch.tx, run.workflow
    await stored.let_go(tx, name, cause.key, run.id)
    subjects: list[tuple[GuardKind, str]] = [("thread", subject_key(GITHUB, s)) for s in cause.subjects]
    failures, *threads = await stored.guards(tx, name, [("key", cause.key), *subjects])
    for thread in threads:
        if thread.count and not thread.paused:  # its quiet time begins only now
            stored.put_guard(tx, thread._replace(at=batch.now))
    if not failures.paused:
        if status == "failed":
            _count(batch, failures, run)
        elif status == "succeeded" and failures.count:
            await stored.drop_guard(tx, failures)
    if await stored.holder(tx, name, cause.key) or not (firing := await stored.dequeue(tx, name, cause.key)):
        return
    entry = batch.world.catalog.entries.get(name)
    if entry and entry.workflow.triggers:
        await _tell_event(batch, firing, await fire(batch, entry, firing))
    else:
        await _tell_event(batch, firing, _ignored(name, "its trigger was removed while it was queued"))


async def _tell_event(batch: Batch, firing: Firing, effect: Effect) -> None:
    if firing.event is not None:
        await stored_events.add_effect(batch.tx, firing.event, effect)


async def resume(batch: Batch, workflow: str, key: str | None) -> list[Guard]:
    """Lifts a workflow's pauses, or that of one key or subject, and gives those that it lifted."""
    pauses = [guard for guard in await stored.pauses(batch.tx, batch.now) if guard.workflow == workflow]
    if not pauses:
        batch.world.catalog.find(workflow)
    elif key is not None:
        names = [guard.name for guard in pauses if not guard.until]
        pauses = [
            guard
            for guard in pauses
            if not guard.until and guard.name == (subject_key(GITHUB, key) if guard.kind == "thread" else key)
        ]
        if not pauses:
            raise NotFound(f'{workflow} has no paused key "{key[:80]}".{did_you_mean(key, names)}')
    for guard in pauses:
        await stored.drop_guard(batch.tx, guard)
        batch.after_commit.append(
            partial(log.info, "trigger.resumed", run=None, step=None, workflow=workflow, reason=guard.paused)
        )
    return pauses
