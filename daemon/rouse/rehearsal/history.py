"""What happened to a run from outside, read back from its log. Export and replay both stand on this.

A log holds decisions, not their causes. Each cause is read off the records that it led to, and confirmed by
deciding it again with the run's own workflow, which also shows where one decision ends and the next begins.
"""

import itertools
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rouse.core import decide, fold, records, stimuli
from rouse.core.decide import Decision
from rouse.core.draft import Moment
from rouse.core.errors import RouseError
from rouse.core.events import Event
from rouse.core.jobs import Report
from rouse.core.records import Record
from rouse.core.run import Run
from rouse.core.subscriptions import ForApproval, ForChecks, ForEvent
from rouse.core.times import parse_instant
from rouse.core.updates import PASS
from rouse.core.values import Json, detached, encode
from rouse.core.workflow import Workflow
from rouse.engine.loader import Loader, no_such_run
from rouse.store import runs as stored_runs
from rouse.store.database import Reader

type Cause = records.RunStarted | stimuli.Stimulus

ALLOWANCE = 200
_LOOK_AHEAD = 1000
_PLACE = re.compile(r"[\w.-]{1,255}\.py:\d+: ")
_NOTHING = stimuli.Progressed(step="", visit=0, attempt=0, note="")  # only lets ready work begin
_ATTEMPTS = (records.Queued, records.Subscribed, records.Delegated)


class Turn(NamedTuple):
    """One decision."""

    cause: Cause | None  # None for a record that the run's own workflow doesn't give again
    at: int
    cursor: int
    allowance: int
    url: str
    start: int  # how many records came before
    length: int
    before: Run | None


class Recording(NamedTuple):
    workflow: Workflow
    filename: str | None  # None for a posted plan
    log: list[Record]


async def read_recording(db: Reader, run_id: str) -> Recording:
    if not (row := await stored_runs.row(db, run_id)):
        raise no_such_run(run_id)
    definition = await stored_runs.definition(db, row.definition)
    workflow = await Loader().workflow(db, row.definition)
    return Recording(
        workflow, None if definition.posted else definition.filename, await stored_runs.log(db, run_id)
    )


def is_same(one: Record, other: Record) -> bool:
    """As the log would give them back. Tracebacks and errors name the lines of whichever file was loaded."""
    return one == other or _unplaced(one) == _unplaced(other)


def _unplaced(record: Record) -> dict[str, Json]:
    return {
        **detached(record),
        "traceback": None,
        "error": _PLACE.sub("", getattr(record, "error", "") or ""),
    }


class History:
    def __init__(self, workflow: Workflow, log: Sequence[Record]) -> None:
        first = log[0]
        assert isinstance(first, records.RunStarted)
        self.workflow = workflow
        self.log = log
        self.started = first
        self._children = [
            (n, each.child) for n, each in enumerate(log) if isinstance(each, records.ChildStarted)
        ]
        self._cursors = [
            (n, cursor) for n, each in enumerate(log) if (cursor := getattr(each, "cursor", -1)) >= 0
        ]
        self._link = re.compile(rf'https?://(?:(?!https?://)[^\s"\\]){{1,500}}?(?=/runs/{first.run})')

    def decide(self, workflow: Workflow, run: Run | None, turn: Turn) -> Decision:
        """What a workflow makes of a turn's cause, at that turn's moment."""
        places = range(bisect_left(self._children, (turn.start, "")), len(self._children))
        ids = itertools.chain((self._children[place][1] for place in places), itertools.repeat("new"))
        moment = Moment(turn.at, turn.cursor, ids.__next__, turn.url, turn.allowance)
        if isinstance(cause := turn.cause, records.RunStarted):
            inherited = cause.budget_usd if cause.origin.parent else None
            return decide.start(workflow, cause.run, cause.origin, cause.input, moment, inherited)
        assert run and cause is not None
        return decide.decide(workflow, run, cause, moment)

    def adopt(self, workflow: Workflow, run: Run | None, record: Record) -> Run:
        channels = workflow.channels
        return fold.fold_onto(channels, run, [record]) if run else fold.fold(channels, [record])

    def turns(self) -> Iterator[Turn]:
        run, start, url = None, 0, ""
        while start < len(self.log):
            record = self.log[start]
            for cause, place in self._causes(run, start) if run else [(self.started, 0)]:
                turn = Turn(cause, record.at, self._cursor(place), ALLOWANCE, url, start, 0, run)
                if confirmed := self._confirm(turn):
                    turn, run = confirmed
                    break
            else:
                turn = Turn(None, record.at, 0, 0, url, start, 1, run)
                run = self.adopt(self.workflow, run, record)
            yield turn
            start, url = start + turn.length, turn.url

    def _cursor(self, place: int) -> int:
        """A decision none of whose records has a cursor doesn't depend on it."""
        return self._cursors[min(bisect_left(self._cursors, (place, 0)), len(self._cursors) - 1)][1]

    def _confirm(self, turn: Turn, *, relinked: bool = False) -> tuple[Turn, Run] | None:
        try:
            decision = self.decide(self.workflow, turn.before, turn)
        except RouseError:
            return None
        recorded = self.log[turn.start : turn.start + len(decision.records) + 1]
        agreed = sum(
            1 for _ in itertools.takewhile(bool, map(is_same, recorded, decision.records, strict=False))
        )
        following = recorded[agreed] if agreed < len(recorded) else None
        if agreed == len(decision.records):
            whole = agreed and not isinstance(following, records.Routed)
            return (turn._replace(length=agreed), decision.run) if whole else None
        if turn.allowance < ALLOWANCE:
            return None
        # The daemon's address and what was left of its allowance are in no record, but both leave traces.
        link = self._link.search(encode(following).decode())
        if link and link[0] != turn.url and not relinked:
            found = self._confirm(turn._replace(url=link[0]), relinked=True)
            if found:
                return found
        begun = _begun(recorded[:agreed])
        return self._confirm(turn._replace(allowance=begun)) if agreed and begun < ALLOWANCE else None

    def _causes(self, run: Run, start: int) -> Iterator[tuple[stimuli.Stimulus, int]]:
        """The likeliest first, each with the place of the record that has its cursor."""
        log, record = self.log, self.log[start]
        match record:
            case records.Launched() if run.step(record.step).job:
                yield stimuli.Granted(record.step, record.boot, record.executor), start
            case records.Exited() if alive := run.alive.get(record.step):
                report = Report(outcome="failure") if alive.stopping else self._report(record, start)
                report = replace(report, cost_usd=record.cost_usd)
                yield stimuli.Reported(record.step, alive.visit, alive.attempt, report), start
            case records.Noted(step=name, note=note):
                state = run.step(name)
                yield (
                    stimuli.Progressed(
                        step=name,
                        visit=state.visit,
                        attempt=state.attempt,
                        note=note,
                        node=record.node,
                        since=record.since,
                    ),
                    start,
                )
            case records.ChildEnded() if children := run.step(record.step).children:
                finished = stimuli.ChildFinished(
                    step=record.step,
                    index=record.index,
                    child=children.runs[record.index],
                    status=record.status,
                    output=record.output,
                    error=record.error,
                    cost_usd=record.cost_usd,
                )
                yield finished, start
            case records.ChildSpent():
                yield (
                    stimuli.ChildCharged(step=record.step, child=record.child, cost_usd=record.cost_usd),
                    start,
                )
            case records.Paused():
                yield stimuli.Pause(), start
            case records.Resumed():
                yield stimuli.Resume(), start
            case records.Retried():
                yield stimuli.Retry(), start
                for route in log[start + 1 : start + _LOOK_AHEAD]:
                    if isinstance(route, records.Routed):
                        yield stimuli.Retry(route.to), start
                        break
            case _:
                yield stimuli.Due(), start
                # News for a wait first ends what had run out, so its own record may come further on.
                for place in range(start, min(start + _LOOK_AHEAD, len(log))):
                    if (each := log[place]).at != record.at or isinstance(each, records.Launched):
                        break
                    if isinstance(each, records.RunEnded):
                        yield stimuli.Cancel(each.error or "", each.status), start
                        break
                    if isinstance(each, records.VisitEnded | records.Deferred):
                        yield from ((news, place) for news in self._news(run, each, place))
                yield _NOTHING, start

    def _updates(self, end: records.VisitEnded | records.Deferred, place: int) -> Json:
        for each in self.log[max(place - 2, 0) : place]:
            if isinstance(each, records.Updated) and (each.step, each.by) == (end.step, "writes"):
                return each.updates
        return end.unfolded if isinstance(end, records.VisitEnded) else None

    def _report(self, exited: records.Exited, start: int) -> Report:
        outcome = exited.outcome
        for place, end in enumerate(self.log[start + 1 : start + 4], start + 1):
            if isinstance(end, records.Deferred):
                return Report(
                    outcome=outcome,
                    error=end.error,
                    resumable=end.reason == "resume",
                    not_before=end.until if end.reason == "usage_limit" else None,
                )
            if isinstance(end, records.VisitEnded):
                result, updates = end.result, self._updates(end, place)
                if outcome == "success" and self.workflow.steps[exited.step].team and result:
                    result = dict(result)
                    if request := result.pop(PASS, None):
                        updates = (updates or {}) | {PASS: request}
                error = end.error if end.outcome == outcome else None
                return Report(outcome=outcome, result=result, updates=updates, error=error)
        return Report(outcome=outcome)

    def _news(
        self, run: Run, end: records.VisitEnded | records.Deferred, place: int
    ) -> Iterator[stimuli.Stimulus]:
        """What may have ended a wait."""
        name, state = end.step, run.step(end.step)
        heard, result = (end.heard, end.result) if isinstance(end, records.VisitEnded) else ("checks", None)
        for entry, wanted in (state.subscriptions or {}).items():
            if (
                isinstance(wanted, ForEvent)
                and heard == "event"
                and result
                and result["type"] in wanted.types
            ):
                event = _event(result, wanted, self._cursor(place))
                yield stimuli.Heard(event, name)
                yield stimuli.Heard(event)
                # The seq of an event from the past shows only in the routes that it led to.
                for each in self.log[place : place + _LOOK_AHEAD]:
                    if isinstance(each, records.Routed) and each.cursor < event.seq:
                        yield stimuli.Heard(replace(event, seq=each.cursor), name)
                    elif each.at != end.at:
                        break
            elif isinstance(wanted, ForChecks) and heard == "checks":
                # An entry that isn't the first hides its verdict, and so does a `set` that fails.
                hidden = "failure" if end.error else "success"
                for outcome, error in (
                    ("success", None),
                    (hidden if end.outcome == entry else end.outcome, end.error),
                ):
                    yield stimuli.Judged(
                        step=name,
                        visit=state.visit,
                        attempt=state.attempt,
                        entry=entry,
                        outcome=outcome,
                        result=result,
                        error=error,
                    )
            elif isinstance(wanted, ForApproval) and result and not heard:
                for approved in (True, False):
                    yield stimuli.Answered(
                        step=name,
                        visit=state.visit,
                        approved=approved,
                        by=result["by"],
                        comment=result["comment"],
                        updates=self._updates(end, place),
                    )


def _event(value: Json, wanted: ForEvent, seq: int) -> Event:
    """A result keeps only the first of an event's subjects, and the wait may have matched another."""
    subjects = tuple(dict.fromkeys(filter(None, (value["subject"], wanted.subject))))
    time = None if value["time"] == value["recorded_at"] else value["time"]
    recorded_at = parse_instant(value["recorded_at"])
    return Event(value["id"], value["source"], value["type"], subjects, time, value["data"], seq, recorded_at)


def _begun(log: Sequence[Record]) -> int:
    """How much of an allowance these records used: visits, child runs, and attempts after the first."""
    return sum(
        isinstance(record, records.VisitStarted | records.ChildStarted)
        or (isinstance(record, _ATTEMPTS) and not isinstance(previous, records.VisitStarted))
        for previous, record in itertools.pairwise((None, *log))
    )
