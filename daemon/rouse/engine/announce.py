"""What Rouse says of its own runs: events for other workflows, and log lines for operators."""

import re
from collections.abc import Iterator, Sequence

import structlog

from rouse.core import records
from rouse.core.draft import run_url
from rouse.core.events import ROUSE, Event
from rouse.core.records import Record
from rouse.core.run import Run
from rouse.core.subscriptions import ForApproval, ForEvent
from rouse.core.times import format_instant
from rouse.core.values import Json
from rouse.core.view import instant
from rouse.store.events import Effect

log = structlog.get_logger()

_TEXT_CHARS = 800  # keeps `data` under its limit
_UNSAID = re.compile(r'"(?:[^"\\]|\\.)*"?|(?<=Rejected by ).*')


def _approval(record: records.Subscribed) -> str | None:
    return next((each.text for each in record.subscriptions.values() if isinstance(each, ForApproval)), None)


def _numbered(before: Run | None, new: Sequence[Record]) -> Iterator[tuple[int, Record, int | None]]:
    """Each record with its place in the log and the visit that it belongs to."""
    visits: dict[str, int] = {}
    for n, record in enumerate(new, before.length + 1 if before else 1):
        step: str | None = getattr(record, "step", None)
        if isinstance(record, records.VisitStarted):
            visits[record.step] = record.visit
        yield n, record, (visits.get(step) or (before.step(step).visit if before else None)) if step else None


def events_of(before: Run | None, run: Run, new: Sequence[Record], url: str) -> Iterator[Event]:
    data: dict[str, Json]
    for n, record, visit in _numbered(before, new):
        match record:
            case records.VisitEnded(status="succeeded" | "failed"):
                type_ = f"step.{record.status}"
                data = {"step": record.step, "visit": visit, "outcome": record.outcome, "error": record.error}
            case records.RunEnded():
                type_, data = f"run.{record.status}", {"status": record.status, "error": record.error}
            case records.Subscribed() if (text := _approval(record)) is not None:
                type_, data = "approval.requested", {"step": record.step, "visit": visit, "text": text}
            case _:
                continue
        about = {"run": run.id, "workflow": run.workflow, "url": run_url(url, run.id), "title": run.title}
        said = {key: v[:_TEXT_CHARS] if isinstance(v, str) else v for key, v in data.items() if v is not None}
        yield Event(f"{run.id}.{n}", ROUSE, type_, (run.id, run.workflow), data=about | said)


def log_records(before: Run | None, run: Run, new: Sequence[Record]) -> None:
    for _, record, visit in _numbered(before, new):
        if line := _line(record, run):
            level, name, fields = line
            step = getattr(record, "step", None)
            said = {key: value for key, value in (fields | {"visit": visit}).items() if value is not None}
            getattr(log, level)(name, run=run.id, step=step, workflow=run.workflow, **said)


def _cause(error: str | None) -> str | None:
    """An error's first line is Rouse's own words, but for the values and the approver that it quotes.

    What a process printed comes after it.
    """
    return error and _UNSAID.sub("…", error.partition("\n")[0][:300])


def _line(record: Record, run: Run) -> tuple[str, str, dict[str, Json]] | None:
    match record:
        case records.RunStarted(origin=origin):
            return "info", "run.started", {"parent": origin.parent and origin.parent.run}
        case records.RunEnded(status=status):
            fields = {
                "error": _cause(record.error),
                "cost_usd": run.cost_usd or None,
                "exception": record.traceback,
            }
            return "error" if status == "failed" else "info", f"run.{status}", fields
        case records.Subscribed():
            types = [
                type_
                for each in record.subscriptions.values()
                if isinstance(each, ForEvent)
                for type_ in each.types
            ]
            name = "step.waiting" if _approval(record) is None else "approval.requested"
            return "info", name, {"types": types or None, "deadline": instant(record.deadline)}
        case records.Launched():
            return "info", "attempt.started", {"attempt": run.steps[record.step].attempt}
        case records.Noted(node=str(node)):
            return "info", "attempt.placed", {"node": node, "deadline": instant(record.deadline)}
        case records.Deferred():
            fields = {"reason": record.reason, "outcome": record.outcome, "error": _cause(record.error)}
            return "warning", "attempt.deferred", fields | {"until": format_instant(record.until)}
        case records.VisitEnded(status=status):
            return (
                "warning" if status == "failed" else "info",
                f"step.{status}",
                {"outcome": record.outcome, "error": _cause(record.error)},
            )
        case records.Stopped():
            return "info", "step.cancelled", {}
        case records.Paused():
            return "info", "run.paused", {}
        case records.Resumed():
            return "info", "run.resumed", {}
        case records.Retried():
            return "info", "run.retried", {}
    return None


def log_event(event: Event, effects: Sequence[Effect]) -> None:
    kinds = [effect.kind for effect in effects]
    log.info(
        "event.recorded",
        run=None,
        step=None,
        source=event.source,
        type=event.type,
        id=event.id,
        woke=kinds.count("woke"),
        started=kinds.count("started"),
    )
