"""Writes a run as a scenario, in the shortest form that passes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import yaml

from rouse.authoring.document import read_document
from rouse.core import limits, records, stimuli
from rouse.core.errors import Conflict, Invalid
from rouse.core.events import Event
from rouse.core.fold import fold
from rouse.core.run import Run
from rouse.core.subscriptions import ForApproval, ForEvent, ForTime
from rouse.core.times import format_instant
from rouse.core.values import Json, detached, encode
from rouse.core.workflow import Child, Definition, Team
from rouse.engine.catalog import Entry
from rouse.rehearsal.expectations import exact_duration, trace_of
from rouse.rehearsal.history import History, Recording, Turn
from rouse.rehearsal.news import default_result
from rouse.rehearsal.player import play
from rouse.rehearsal.reading import read_scenarios
from rouse.rehearsal.scenario import HOLD, Result, first_entry

type _Attempt = tuple[str, int, int, int | None]  # step, visit, attempt, and a child's index


class Exported(NamedTuple):
    data: dict[str, Json]
    text: str


async def export(recording: Recording) -> Exported:
    """Each form is played before it is given out."""
    workflow, filename, log = recording
    exporter = _Exporter(History(workflow, log))
    entry = Entry("exported", Definition("yaml", "", ""), workflow)
    problems: list[str] = []
    for body in exporter.forms():
        data = {"workflow": filename} if filename else {}
        file = detached({**data, "scenarios": {f"run {exporter.run.id}": body}})
        text = yaml.dump(
            file, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110
        )
        try:
            [scenario] = read_scenarios(read_document(text, "yaml", "the export"), workflow, {})
            problems = (await play(scenario, entry, {})).problems
        except Invalid as error:
            problems = list(error.problems)
        if not problems:
            return Exported(file, text)
    raise Conflict(
        "\n".join((f"Run {exporter.run.id} can't be written as a scenario that passes.", *problems[:5]))
    )


class _Dumper(yaml.SafeDumper):
    """Also quotes text that only YAML 1.2 reads as a number."""


_NUMBER = re.compile(r"[-+]?[.0-9][-+.0-9eEo]*$")
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", _NUMBER, list("-+.0123456789"))


class _Exporter:
    def __init__(self, history: History) -> None:
        self.history = history
        self.workflow = history.workflow
        self.turns = list(history.turns())
        self.run = fold(self.workflow.channels, history.log)
        if not self.run.ended:
            raise Conflict(f"Run {self.run.id} has not ended. Wait for it, or cancel it first.")

    def forms(self) -> Iterator[dict[str, Json]]:
        """Results alone; then with their times; then every happening in its order."""
        head: dict[str, Json] = {"input": self.history.started.input}
        tail = {"expect": self._expectation()}
        started = self.history.started
        run = {"id": started.run, "url": self.turns[-1].url, "started_at": format_instant(started.at)}
        identity = {key: value for key, value in (run | {"budget_usd": started.budget_usd}).items() if value}
        if not started.origin.parent:
            identity.pop("budget_usd", None)
        if not any(map(_request, self.turns)):
            yield _without_empty(head | {"steps": self._steps(timed=False)}) | tail
        timed = {"steps": self._steps(timed=True), "timeline": self._timeline(manual=False)}
        yield _without_empty(head | timed) | tail
        yield _without_empty({"run": identity} | head | timed) | tail
        yield {"manual": True, "run": identity} | head | {"timeline": self._timeline(manual=True)} | tail

    def _expectation(self) -> dict[str, Json]:
        run, channels, given = self.run, self.workflow.channels, self.history.started.input
        assert run.ended
        state = {
            name: value
            for name, value in run.state.items()
            if channels[name].kind != "input" or value != given.get(name, channels[name].initial)
        }
        expect: dict[str, Json] = {"status": run.ended.status, "path": trace_of(self.history.log).path}
        expect |= _without_empty({"state": state})
        if run.ended.output is not None:
            expect["output"] = run.ended.output
        # An error may name a child run, whose id differs each time.
        if run.ended.status == "failed" and run.ended.error:
            expect["error"] = re.split(r" ?Run \w{12}: |\n", run.ended.error)[0]
        return expect

    def _steps(self, *, timed: bool) -> dict[str, Json]:
        began: dict[_Attempt, int] = {}
        results: dict[_Attempt, dict[str, Json]] = {}
        spent: defaultdict[str, float] = defaultdict(float)  # by child, before its end
        afters = [*(turn.before for turn in self.turns[1:]), self.run]
        for turn, after in zip(self.turns, afters, strict=True):
            assert after
            if isinstance(cause := turn.cause, stimuli.ChildCharged):
                spent[cause.child] += cause.cost_usd
            for attempt, result in self._results(turn):
                if attempt in began and not _is_stopped(turn):
                    if isinstance(cause, stimuli.ChildFinished) and cause.child in spent:
                        result["cost_usd"] = spent.pop(cause.child) + (cause.cost_usd or 0)
                    waited = turn.at - began[attempt]
                    takes = timed and waited > 0 and result.get("outcome") != "timeout"
                    results[attempt] = result | ({"takes": exact_duration(waited)} if takes else {})
            for record in self.history.log[turn.start : turn.start + turn.length]:
                if isinstance(record, records.Queued | records.Subscribed | records.ChildStarted):
                    state = after.steps[record.step]
                    index = record.index if isinstance(record, records.ChildStarted) else None
                    if record.step in after.active and not _only_sleeps(after, record.step):
                        began.setdefault((record.step, state.visit, state.attempt, index), turn.at)
                elif isinstance(record, records.VisitEnded | records.Deferred) and turn.before:
                    state = turn.before.step(record.step)
                    waits = state.subscriptions or {}
                    if record.outcome == "timeout" or isinstance(waits.get(record.outcome), ForTime):
                        results.setdefault(
                            (record.step, state.visit, state.attempt, None), {"outcome": record.outcome}
                        )
        steps: defaultdict[str, list[Json]] = defaultdict(list)
        for attempt in began:
            steps[attempt[0]].append(results.get(attempt, {"outcome": HOLD}))
        return {name: _shortened(given) for name, given in steps.items()}

    def _timeline(self, *, manual: bool) -> list[Json]:
        timeline: list[Json] = []
        now = self.history.started.at
        for turn in self.turns[1:]:
            beats = list(self._beats(turn)) if manual else [request] if (request := _request(turn)) else []
            # The run's deadline is no step's result, so the wait for it must be written out.
            if beats or (turn is self.turns[-1] and turn.at >= self.run.deadline):
                while now < turn.at:
                    timeline.append({"wait": exact_duration(passed := min(turn.at - now, limits.DEADLINE))})
                    now += passed
            timeline += beats
        return timeline

    def _beats(self, turn: Turn) -> Iterator[Json]:
        if request := _request(turn):
            yield request
        elif isinstance(turn.cause, stimuli.Granted):
            yield {"start": turn.cause.step}
        elif isinstance(turn.cause, stimuli.ChildCharged):
            yield {"spend": {turn.cause.step: turn.cause.cost_usd}}
        elif results := list(self._results(turn)):
            for (name, _, _, index), result in results:
                yield {"finish": {name: _short(result | ({} if index is None else {"index": index}))}}
        elif not (isinstance(turn.cause, stimuli.Progressed) and turn.cause.step):
            yield "alarm"

    def _results(self, turn: Turn) -> Iterator[tuple[_Attempt, dict[str, Json]]]:
        if (run := turn.before) is None:
            return
        match cause := turn.cause:
            case stimuli.Reported(name, visit, attempt, report):
                more = {
                    "updates": report.updates or None,
                    "error": report.error,
                    "cost_usd": report.cost_usd,
                    "resumable": report.resumable or None,
                    "usage_limit": report.not_before and exact_duration(max(report.not_before - turn.at, 0)),
                }
                yield (
                    (name, visit, attempt, None),
                    self._result(run, name, "", report.outcome, report.result, more),
                )
            case stimuli.ChildFinished(step=name):
                outcome = {"succeeded": "success", "failed": "failure"}.get(cause.status, cause.status)
                more = {"output": cause.output, "error": cause.error, "cost_usd": cause.cost_usd}
                yield _attempt(run, name, cause.index), self._result(run, name, "", outcome, None, more)
            case stimuli.Judged(step=name):
                more = {"error": cause.error}
                yield (
                    _attempt(run, name),
                    self._result(run, name, cause.entry, cause.outcome, cause.result, more),
                )
            case stimuli.Answered(step=name):
                waits = run.steps[name].subscriptions or {}
                entry = next(entry for entry, each in waits.items() if isinstance(each, ForApproval))
                outcome, said = (
                    "success" if cause.approved else "rejected",
                    {"by": cause.by, "comment": cause.comment},
                )
                yield (
                    _attempt(run, name),
                    self._result(run, name, entry, outcome, said, {"updates": cause.updates}),
                )
            case stimuli.Heard(event):
                for record in self.history.log[turn.start : turn.start + turn.length]:
                    if isinstance(record, records.VisitEnded) and record.heard == "event":
                        waits = run.step(record.step).subscriptions or {}
                        about = [
                            n
                            for n, each in waits.items()
                            if isinstance(each, ForEvent) and each.is_about(event)
                        ]
                        entry = record.outcome if record.outcome in about else next(iter(about), "")
                        more = {"event": _event_fields(event)}
                        yield (
                            _attempt(run, record.step),
                            self._result(run, record.step, entry, "success", None, more),
                        )

    def _result(
        self, run: Run, name: str, entry: str, outcome: str, result: Json, more: dict[str, Json]
    ) -> dict[str, Json]:
        """Without what a scenario would fill in anyway."""
        step = self.workflow.steps[name]
        assert not isinstance(step.action, Team)
        given = Result(outcome=outcome, entry=entry, cost_usd=more.get("cost_usd"))
        usual = {} if isinstance(step.action, Child) else default_result(run, step, given)
        fields = {key: value for key in usual if (value := (result or {}).get(key)) != usual[key]}
        plain = outcome == "success" and not (more.get("error") or fields.get("exit_code"))
        head = {
            "entry": None if entry == first_entry(step) else entry,
            "outcome": None if plain else outcome,
            "summary": fields.pop("summary") if isinstance(fields.get("summary"), str) else None,
            "result": fields or None,
        }
        return {key: value for key, value in (head | more).items() if value is not None}


def _attempt(run: Run, name: str, index: int | None = None) -> _Attempt:
    return name, run.step(name).visit, run.step(name).attempt, index


def _is_stopped(turn: Turn) -> bool:
    cause = turn.cause
    return isinstance(cause, stimuli.Reported) and bool(
        turn.before and turn.before.alive[cause.step].stopping
    )


def _only_sleeps(run: Run, name: str) -> bool:
    return isinstance((run.steps[name].subscriptions or {}).get(""), ForTime)


def _request(turn: Turn) -> Json:
    match turn.cause:
        case stimuli.Retry(step=str(step)):
            return {"retry": step}
        case stimuli.Cancel() | stimuli.Pause() | stimuli.Resume() | stimuli.Retry():
            return type(turn.cause).__name__.lower()
    return None


def _event_fields(event: Event) -> dict[str, Json]:
    named = {
        "id": event.id,
        "source": event.source,
        "type": event.type,
        "subject": event.subjects,
        "time": event.time,
    }
    return _without_empty(named) | {"recorded_at": format_instant(event.recorded_at), "data": event.data}


def _without_empty(mapping: dict[str, Json]) -> dict[str, Json]:
    return {key: value for key, value in mapping.items() if value}


def _short(result: dict[str, Json]) -> Json:
    return result.get("outcome", "success") if result.keys() <= {"outcome"} else result


def _shortened(results: list[dict[str, Json]]) -> Json:
    """Many equal neighbours become one with `times`."""
    shortened: list[Json] = []
    for same in (list(same) for _, same in groupby(results, encode)):
        shortened += (
            map(_short, same) if len(same) < 4 else [{"outcome": "success", **same[0], "times": len(same)}]
        )
    return shortened[0] if len(results) == 1 else shortened
