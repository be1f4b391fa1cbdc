"""state = fold(reduce, log, initial). Of the workflow, only the channels are needed."""

from collections.abc import Iterable, Mapping, Sequence
from typing import assert_never

from msgspec.structs import replace

from rouse.core import limits, records
from rouse.core.byindex import ByIndex
from rouse.core.jobs import LOCAL
from rouse.core.records import Record
from rouse.core.run import Alive, Children, Mark, Run, StepState
from rouse.core.subscriptions import ForChecks, ForEvent
from rouse.core.values import Json, detached, encode
from rouse.core.workflow import CONTINUE, SPECIAL_TARGETS, Channel

type Channels = Mapping[str, Channel]

_MOST_SUBJECTS = 16


def fold(channels: Channels, log: Sequence[Record]) -> Run:
    """The run that a whole log, or any beginning of one, describes."""
    first = log[0]
    assert isinstance(first, records.RunStarted)
    return fold_onto(channels, initial(channels, first), log[1:])


def fold_onto(channels: Channels, run: Run, log: Iterable[Record]) -> Run:
    run = run.successor()
    for record in log:
        apply(channels, run, record)
    return run


def initial(channels: Channels, record: records.RunStarted) -> Run:
    cause = record.origin.cause
    run = Run(
        id=record.run,
        workflow=record.workflow,
        origin=record.origin,
        title=record.title,
        workspace=record.workspace,
        started_at=record.at,
        updated_at=record.at,
        deadline=record.deadline,
        budget_usd=record.budget_usd,
        length=1,
        subjects=cause.subjects if cause else (),
    )
    for name, channel in channels.items():
        if channel.kind == "list":
            run.channels[name], run.counts[name], run.sizes[name] = [], 0, 0
        else:
            _hold(run, name, record.input.get(name, channel.initial))
    for name in record.called:
        run.steps[name] = StepState(called=True)
    _make_ready(run, record.ready, Mark(record.cursor, record.at))
    return run


def apply(channels: Channels, run: Run, record: Record) -> None:
    """Fold one record into a run that the caller alone holds."""
    match record:
        case records.VisitStarted(step=name):
            step = run.step(name)
            run.steps[name] = replace(
                step,
                status="running",
                called=False,
                visit=record.visit,
                began=Mark(record.cursor, record.at),
                attempt=0,
                retries=0,
                resumes=0,
                resuming=False,
                node=None,
            )
            del run.ready[name]
            run.active[name] = None
            if record.team:
                _change(run, record.team, turns=run.steps[record.team].turns + 1)
        case records.Subscribed(step=name, subscriptions=subscriptions):
            _begin_attempt(
                run,
                name,
                status="waiting",
                subscriptions=subscriptions,
                since=record.since,
                deadline=record.deadline,
            )
            for each in subscriptions.values():
                subject = each.subject if isinstance(each, ForEvent | ForChecks) else None
                if subject and subject not in run.subjects:
                    run.subjects = (*run.subjects[1 - _MOST_SUBJECTS :], subject)
        case records.VisitEnded(step=name):
            step = run.steps[name]
            ended = Mark(record.cursor, record.at)
            _end_attempt(run, name, status=record.status, ended=ended, last=record, last_visit=step.visit)
            del run.active[name]
        case records.Routed():
            _route(run, record)
        case records.Queued(step=name):
            _begin_attempt(run, name, status="queued", job=record.job)
        case records.Launched(step=name):
            step = run.steps[name]
            assert step.job
            run.alive[name] = Alive(
                step.visit, step.attempt, step.job, record.boot, step.resuming, executor=record.executor
            )
            status = "running" if record.executor == LOCAL else "queued"
            _change(run, name, status=status, job=None, deadline=record.deadline)
        case records.Exited(step=name):
            del run.alive[name]
            _spend(run, name, record.cost_usd)
        case records.Updated(step=name, updates=updates):
            for channel, update in updates.items():
                if channel in channels:  # all are missing where the definition no longer loads
                    _reduce(run, channel, channels[channel], update)
            if record.by == "writes":
                _change(run, name, last_updates=encode(updates).decode()[: limits.SUMMARY_CHARS])
        case records.RunEnded():
            run.ended, run.paused = record, False
        case records.Deferred(step=name, reason=reason):
            step = run.steps[name]
            _end_attempt(
                run,
                name,
                status="waiting",
                deferred_until=record.until,
                retries=step.retries + (reason == "retry"),
                resumes=step.resumes + (reason == "resume"),
                resuming=reason != "retry",
                note=record.error or record.outcome,
            )
        case records.Stopped(step=name):
            run.ready.pop(name, None)
            if name in run.active:
                _end_attempt(run, name, status="cancelled", ended=Mark(record.cursor, record.at))
                del run.active[name]
        case records.Delegated(step=name):
            children = run.steps[name].children
            if record.inputs is not None:
                children = Children(record.inputs)
            elif children:
                kept = ByIndex[str]().plus((index, children.runs[index]) for index in children.outputs)
                children = Children(children.inputs, runs=kept, outputs=children.outputs, size=children.size)
            _begin_attempt(run, name, status="running", deadline=record.deadline, children=children, turns=0)
        case records.ChildStarted(step=name, index=index):
            children = _children(run, name)
            runs = children.runs.plus([(index, record.child)])
            _change(run, name, children=replace(children, next=index + 1, runs=runs))
        case records.ChildEnded(step=name, index=index):
            children = _children(run, name)
            if record.status == "succeeded":
                outputs = children.outputs.plus([(index, record.output)])
                size = children.size + len(encode(record.output))
                children = replace(children, outputs=outputs, errors=children.errors.minus(index), size=size)
            else:
                errors = children.errors.plus([(index, record.error or record.status)])
                children = replace(children, errors=errors)
            _change(run, name, children=children)
            _spend(run, name, record.cost_usd)
        case records.ChildSpent(step=name):
            _spend(run, name, record.cost_usd)
        case records.ChildrenStopped(step=name):
            children = _children(run, name)
            done = {*children.outputs, *children.errors}
            errors = children.errors.plus((index, "stopped") for index in children.runs if index not in done)
            _change(run, name, children=replace(children, errors=errors))
        case records.Noted(step=name):
            _change(run, name, note=record.note)
            if record.node:
                _change(run, name, status="running", node=record.node, deadline=record.deadline)
        case records.Paused() | records.Resumed():
            run.paused = isinstance(record, records.Paused)
        case records.Retried():
            run.ended, run.deadline, run.forgiven_usd = None, record.deadline, run.cost_usd
            run.log_size = 0
            run.steps = {
                name: replace(step, renewed=step.visit - (name in run.active))
                for name, step in run.steps.items()
            }
        case records.RunStarted():
            raise ValueError("a log has one run.started record, its first")
        case _:
            assert_never(record)
    run.length += 1
    run.log_size += len(encode(record))
    run.updated_at = record.at


def _change(run: Run, name: str, **changes: object) -> None:
    run.steps[name] = replace(run.step(name), **changes)


def _begin_attempt(run: Run, name: str, **changes: object) -> None:
    step = run.steps[name]
    run.steps[name] = replace(
        step,
        attempt=step.attempt + 1,
        deferred_until=None,
        note=None,
        node=None,
        last_updates=None,
        **changes,
    )


def _end_attempt(run: Run, name: str, **changes: object) -> None:
    idle = {"job": None, "subscriptions": None, "deadline": None, "deferred_until": None, "note": None}
    run.steps[name] = replace(run.steps[name], **idle | changes)
    if name in run.alive:
        run.alive[name] = replace(run.alive[name], stopping=True)


def _route(run: Run, record: records.Routed) -> None:
    for name in record.reset:
        step = run.step(name)
        # A person's retry repeats only the children that did not succeed.
        keep = record.step is None and name == record.to and step.status in ("failed", "caught", "cancelled")
        _change(run, name, status="pending", released=False, children=step.children if keep else None)
        run.ready.pop(name, None)
    if record.to == CONTINUE and record.step:
        _change(run, record.step, released=True)
        for name in record.ready:
            if (step := run.step(name)).led_by and not step.called:
                _change(run, name, led_by=None)
    elif record.to not in SPECIAL_TARGETS and not record.joined:
        _change(run, record.to, called=True, led_by=record.step or run.step(record.to).led_by)
    _make_ready(run, record.ready, Mark(record.cursor, record.at))


def _make_ready(run: Run, names: Iterable[str], mark: Mark) -> None:
    for name in names:
        run.ready[name] = None
        _change(run, name, eligible=mark)


def _children(run: Run, name: str) -> Children:
    children = run.steps[name].children
    assert children
    return children


def _spend(run: Run, name: str, cost_usd: float | None) -> None:
    if cost_usd:
        run.cost_usd += cost_usd
        _change(run, name, cost_usd=run.steps[name].cost_usd + cost_usd)


def _reduce(run: Run, name: str, channel: Channel, update: Json) -> None:
    if channel.kind == "list":
        # The shared list itself where this is its newest version, so an append costs only its own items.
        items = run.channels[name] = run.state[name]
        items.extend(update)
        run.counts[name] = len(items)
        run.sizes[name] += len(encode(update))
    elif channel.reduce:
        _hold(run, name, detached(channel.reduce(run.channels[name], update)))
    else:
        _hold(run, name, update)


def _hold(run: Run, name: str, value: Json) -> None:
    run.channels[name] = value
    run.sizes[name] = len(encode(value))
