"""A page of a run's visits and attempts."""

from dataclasses import dataclass, field

from rouse.core.run import Run
from rouse.store import runs as stored_runs
from rouse.store.database import Source

_VISITS = 50
_READ_AHEAD = 1500  # records, in search of the ends of a page's visits
_MARKS = {"run.paused": "paused", "run.resumed": "resumed", "run.retried": "retried"}


@dataclass(slots=True)
class Span:
    """A visit, an attempt within one, or with no step a moment of the whole run."""

    n: int
    step: str | None
    number: int
    start: int
    status: str
    end: int | None = None
    outcome: str | None = None
    to: str | None = None
    cost_usd: float = 0.0
    launched: bool = False
    attempts: list[Span] = field(default_factory=list)


@dataclass(slots=True)
class Timeline:
    spans: list[Span]
    earlier: int | None  # the record at which the page before this one ends
    start: int
    end: int

    def place(self, at: int) -> float:
        """As a percentage of the page's stretch of time, with room left for the shortest bar."""
        return round(98.5 * (min(at, self.end) - self.start) / max(self.end - self.start, 1), 1)


async def read_timeline(db: Source, run: Run, until: int | None, now: int) -> Timeline:
    until = min(until or run.length, run.length)
    starts = await stored_runs.visit_starts(db, run.id, until, _VISITS + 1)
    first = starts[_VISITS - 1] if len(starts) > _VISITS else 1
    last = min(run.length, max(starts, default=1) + _READ_AHEAD)
    spans = _spans(await stored_runs.outline(db, run.id, first, last), until)
    for span in spans:
        if span.step and span.end is None:
            state = run.step(span.step)
            current = span.step in run.active and state.visit == span.number
            span.status = state.status if current else "ended later"
            for attempt in span.attempts:
                if attempt.end is None:
                    attempt.status = span.status
    end = max((span.end or now for span in spans), default=now)
    return Timeline(spans, first - 1 or None, spans[0].start if spans else now, end)


def _spans(entries: list[stored_runs.Outline], until: int) -> list[Span]:
    spans: list[Span] = []
    latest: dict[str | None, Span] = {}
    for entry in entries:
        visit = latest.get(entry.step)
        attempt = visit.attempts[-1] if visit and visit.attempts else None
        match entry.type:
            case "visit.started":
                latest[entry.step] = Span(entry.n, entry.step, entry.visit or 0, entry.at, "running")
                if entry.n <= until:
                    spans.append(latest[entry.step])
            case "run.paused" | "run.resumed" | "run.retried" | "run.ended" if entry.n <= until:
                spans.append(Span(entry.n, None, 0, entry.at, entry.status or _MARKS[entry.type], entry.at))
            case "attempt.queued" | "wait.started" | "step.delegated" if visit:
                visit.attempts.append(Span(entry.n, entry.step, len(visit.attempts) + 1, entry.at, "running"))
            case "attempt.started" if attempt:
                attempt.launched = True
            case "attempt.ended" | "child.ended" | "child.spent" if visit:
                visit.cost_usd += entry.cost_usd or 0
            case "attempt.deferred" if attempt:
                attempt.end, attempt.status, attempt.outcome = entry.at, "failed", entry.outcome
            case "visit.ended" | "visit.stopped" if visit and visit.end is None:
                for span in (visit, attempt):
                    if span and span.end is None:
                        span.n, span.end = entry.n, entry.at
                        span.status, span.outcome = entry.status or "cancelled", entry.outcome
            case "route.taken" if visit and entry.to != "continue":
                visit.to = entry.to
    return spans
