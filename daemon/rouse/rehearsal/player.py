"""Plays one scenario on the real engine."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from rouse.authoring.document import Path
from rouse.core import records, schedule, stimuli
from rouse.core.decide import Decision
from rouse.core.errors import RouseError
from rouse.core.records import Record
from rouse.core.run import StepState
from rouse.core.subscriptions import ForChecks, ForTime
from rouse.core.values import Json
from rouse.core.view import run_view, status_of
from rouse.core.workflow import Child, Step
from rouse.engine.batch import Batch
from rouse.engine.catalog import Entry
from rouse.engine.loader import Held
from rouse.engine.triggers import Triggers
from rouse.rehearsal import news
from rouse.rehearsal import scenario as model
from rouse.rehearsal.expectations import mismatches
from rouse.rehearsal.reading import empty_updates
from rouse.rehearsal.scenario import HOLD, Beat, Expectation, Result, Scenario, Script, first_entry
from rouse.rehearsal.stage import Stage
from rouse.rehearsal.theatre import STAND_IN, set_stage
from rouse.store import events as stored_events

_MOST_RECORDS = 200_000
_REPEAT = "it is a repeat"


class Played(NamedTuple):
    problems: list[str]
    run: dict[str, Json] | None  # as the API shows it
    log: list[Record]
    others: list[list[Record]]  # the logs of child runs
    used: set[Path]  # the results that were taken


async def play(scenario: Scenario, main: Entry, others: Mapping[str, Entry]) -> Played:
    async with set_stage(scenario, main, others) as stage:
        return await _Player(scenario, stage).play(main.workflow.name)


class _Halt(Exception):
    """A path and a problem, after which the scenario can't go on."""


@dataclass(order=True, frozen=True, slots=True)
class _Cue:
    """The moment at which an attempt or a child run is to end."""

    due: int
    order: int
    run: str = field(compare=False)
    step: str = field(compare=False)
    attempt: tuple[int, int] = field(compare=False)
    result: Result | None = field(compare=False)  # None where an alarm ends it
    child: tuple[int, str] | None = field(compare=False)
    awaited: bool = field(compare=False)  # whether time passes unasked to get there


class _Player:
    def __init__(self, scenario: Scenario, stage: Stage) -> None:
        self.scenario = scenario
        self.stage = stage
        self.root = ""
        self.held: dict[str, Held] = {}
        self.logs: defaultdict[str, list[Record]] = defaultdict(list)
        self.problems: list[tuple[Path, str]] = []
        self._casts: dict[str, Result] = {}  # of child runs that run for real
        self._taken: Counter[tuple[str, Path]] = Counter()
        self._changed: dict[str, None] = {}
        self._seen: set[tuple[object, ...]] = set()
        self._cues: list[_Cue] = []
        self._numbers = itertools.count(1)
        self._sent: list[tuple[Path, model.Emit, str, str]] = []
        self._length = 0
        stage.engine.listeners.add(self._committed)

    @property
    def now(self) -> int:
        return self.stage.clock.now

    async def play(self, workflow: str) -> Played:
        scenario = self.scenario
        try:
            await self._start(workflow)
            if scenario.expect:
                await self._flow(self.now)
                for path, beat in scenario.timeline:
                    await self._beat(path, beat)
                await self._flow(None)
                self._judge(scenario.expect)
        except _Halt as halt:
            self.problems.append((halt.args[0], halt.args[1]))
        held, log = self.held.get(self.root), self.logs.pop(self.root, [])
        return Played(
            [scenario.document.locate(path, problem) for path, problem in self.problems],
            run_view(held.workflow, held.run, self.now) if held else None,
            log,
            list(self.logs.values()),
            {path for _, path in self._taken},
        )

    async def _start(self, workflow: str) -> None:
        scenario, engine = self.scenario, self.stage.engine
        entry, path = engine.world.catalog.entries[workflow], (*scenario.path, "trigger")
        if scenario.trigger is None:
            given, run = scenario.input or {}, scenario.run

            async def start(batch: Batch) -> None:
                batch.start(entry, given, run_id=run.get("id"), budget_usd=run.get("budget_usd"))

            try:
                await engine.writer.submit(start)
            except RouseError as error:
                raise _Halt(scenario.path, f"the run can't start: {error}") from None
            return
        engine.world.observers.append(Triggers())
        why = await self._emit(path, scenario.trigger)
        engine.world.observers.clear()
        if self.root and not scenario.expect:
            raise _Halt(path, "it should be ignored, but it started a run.")
        if scenario.expect and not self.root:
            raise _Halt(path, f"it started no run: {why or 'no trigger has its source, type and subject'}.")

    async def _emit(self, path: Path, fields: Mapping[str, Json]) -> str:
        """Why waits and triggers that the event was about did not take it."""
        try:
            event = news.event_of(fields, "trigger", self.now)
            stored = await self.stage.engine.writer.submit(partial(Batch.record, event=event))
        except RouseError as error:
            raise _Halt(path, str(error)) from None
        await self.stage.settle()
        if stored is None:
            return _REPEAT
        everything = stored_events.EventFilter()
        [(_, effects)] = await stored_events.newest(self.stage.queries.db, everything, stored.seq + 1, 1)
        return "; ".join(effect.reason.removesuffix(".") for effect in effects if effect.reason)

    async def _beat(self, path: Path, beat: Beat) -> None:
        held = self.held[self.root]
        match beat:
            case model.Pass(duration):
                await self._flow(self.now + duration)
            case model.Emit(event):
                event_id = event.get("id") or f"event-{len(self._sent) + 1}"
                self._sent.append((path, beat, event_id, await self._emit(path, {**event, "id": event_id})))
            case Expectation():
                self.problems += mismatches(beat, held, self.logs[self.root], self.now)
            case model.Start(name):
                if name not in dict(schedule.launchable(held.workflow, held.run)):
                    raise _Halt(path, f"step {name} is not ready to start. {self._standing()}")
                await self._tell(path, self.root, stimuli.Granted(name, self.stage.worker.boot))
            case model.Finish(name, result):
                running = [each for each in _running(held.run.step(name)) if result.index in (None, each[0])]
                if not await self._end(self.root, name, result, running[0] if running else None):
                    raise _Halt(path, f"step {name} can't be ended like this now. {self._standing()}")
            case _:
                await self._tell(path, self.root, beat)
        await self._flow(self.now)

    async def _tell(self, path: Path, run: str, stimulus: stimuli.Stimulus) -> None:
        async def work(batch: Batch) -> Decision:
            if not isinstance(stimulus, stimuli.Heard):
                return await batch.decide(run, stimulus)
            batch.cursor += 1  # it has its place among the events, though only this wait hears it
            return await batch.decide(run, replace(stimulus, event=replace(stimulus.event, seq=batch.cursor)))

        try:
            decision = await self.stage.engine.writer.submit(work, run=run)
        except RouseError as error:
            raise _Halt(path, f"it was refused: {error}") from None
        if isinstance(stimulus, stimuli.Heard) and not decision.records:
            why = decision.unmatched.get(stimulus.step or "", "it has another source, type or subject")
            raise _Halt(path, f"the wait doesn't take this event: {why.removesuffix('.')}.")

    async def _end(self, run_id: str, name: str, result: Result, child: tuple[int, str] | None) -> bool:
        run, workflow = self.held[run_id][:2]
        step, engine = workflow.steps[name], self.stage.engine
        if child:
            await self._tell(result.path, run_id, news.child_news(step, *child, result))
        elif alive := run.alive.get(name):
            order = engine.dispatcher.attempts[run_id, name, alive.visit, alive.attempt].order
            self.stage.worker.finish(order, news.report_of(run, step, result, self.now))
        elif run.step(name).subscriptions and (told := news.wait_news(run, step, result, self.now)):
            await self._tell(result.path or self.scenario.path, run_id, told)
        else:
            return False
        return True

    async def _flow(self, until: int | None) -> None:
        """Plays what is cued up to a time, or with None for as long as anything is awaited."""
        stage, cues = self.stage, self._cues
        while True:
            await stage.settle()
            self._cue_changes()
            if self._length > _MOST_RECORDS:
                raise _Halt(self.scenario.path, f"the run goes round and round. {self._standing()}")
            while cues and not self._is_current(cues[0]):
                heapq.heappop(cues)
            if cues and cues[0].due <= self.now:
                if (cue := heapq.heappop(cues)).result:
                    await self._end(cue.run, cue.step, cue.result, cue.child)
                continue
            if until is None and not any(cue.awaited and self._is_current(cue) for cue in cues):
                return
            if until is not None and self.now >= until:
                return
            stops = (until, cues[0].due if cues else None, *(each.due for each in stage.engine.schedulers))
            stage.clock.now = min(stop for stop in stops if stop is not None)

    def _is_current(self, cue: _Cue) -> bool:
        run = self.held[cue.run].run
        state = run.steps[cue.step]
        if cue.step not in run.active or (state.visit, state.attempt) != cue.attempt:
            return False
        if cue.child:
            return _is_running(state, cue.child[0])
        return state.deferred_until in (None, cue.due) and not (cue.result and state.deferred_until)

    def _committed(self, batch: Batch) -> None:
        for _, run, new in batch.changes:
            if run.workflow == STAND_IN.name:
                continue
            self.root = self.root or run.id
            self.held[run.id], self._changed[run.id] = batch.held[run.id], None
            self.logs[run.id] += new
            self._length += len(new)
            for record in new if not self.scenario.manual else ():
                if isinstance(record, records.ChildStarted):
                    self._cue_child(run.id, run.steps[record.step], record)

    def _script(self, run: str) -> Script:
        cast = self._casts.get(run)
        return self.scenario.steps if run == self.root else (cast and cast.steps) or {}

    def _take(self, run: str, name: str, state: StepState, default: Result | None) -> Result | None:
        """The step's next result. Once a list without `visit` or `attempt` is used up, there is none."""
        results = self._script(run).get(name, [])
        for result in results:
            is_for = result.visit in (None, state.visit) and result.attempt in (None, state.attempt)
            if is_for and self._taken[run, result.path] != result.times:
                self._taken[run, result.path] += 1
                return result
        return default if not results or any(each.visit or each.attempt for each in results) else None

    def _cue(
        self,
        run: str,
        name: str,
        state: StepState,
        due: int,
        result: Result | None = None,
        child: tuple[int, str] | None = None,
        awaited: bool = True,
    ) -> None:
        cue = _Cue(due, next(self._numbers), run, name, (state.visit, state.attempt), result, child, awaited)
        heapq.heappush(self._cues, cue)

    def _cue_child(self, run: str, state: StepState, record: records.ChildStarted) -> None:
        action = self.held[run].workflow.steps[record.step].action
        assert isinstance(action, Child)
        result = self._take(run, record.step, state, Result())
        if action.workflow != STAND_IN.name:
            self._casts[record.child] = result or Result()
            if result is None:
                self.problems.append(
                    (self.scenario.path, f"step {record.step} has more children than results.")
                )
        elif result and result.outcome != HOLD:
            self._cue(run, record.step, state, self.now + result.takes, result, (record.index, record.child))

    def _cue_changes(self) -> None:
        """Finds a result for each attempt that has begun."""
        changed, self._changed = self._changed, {}
        for run_id in changed if not self.scenario.manual else ():
            run, workflow = self.held[run_id][:2]
            for name in run.active:
                state, alive = run.steps[name], run.alive.get(name)
                key = (run_id, name, state.visit, state.attempt, state.deferred_until)
                begun = state.subscriptions or state.deferred_until or (alive and not alive.stopping)
                if begun and key not in self._seen:
                    self._seen.add(key)
                    self._cue_attempt(run_id, workflow.steps[name], state)

    def _cue_attempt(self, run: str, step: Step, state: StepState) -> None:
        cue, entry = partial(self._cue, run, step.name, state), first_entry(step)
        waits = state.subscriptions or {}
        if state.deferred_until is not None:
            return cue(state.deferred_until)
        updates = empty_updates(self.held[run].workflow, step)
        if waits:
            default = Result(entry=entry) if isinstance(waits[entry], ForChecks | ForTime) else None
        else:
            default = Result(updates=updates) if len(updates) == len(step.writes) else None
        result = self._take(run, step.name, state, default)
        if result and result.outcome == "timeout" and state.deadline:
            if not isinstance(waits.get(result.entry), ForChecks):
                result = None
            cue(state.deadline, result)
        elif result and result.outcome != HOLD:
            if isinstance(wanted := waits.get(result.entry), ForTime):
                cue(wanted.until)
            else:
                cue(self.now + result.takes, result)
        for name, wanted in waits.items():
            if isinstance(wanted, ForChecks) and state.deadline:  # CI has the last word, at the deadline
                cue(state.deadline, Result(entry=name, outcome="timeout"), awaited=False)
        return None

    def _standing(self) -> str:
        held = self.held[self.root]
        if held.run.ended:
            return f"The run has ended as {held.run.ended.status}: {held.run.ended.error or 'all is done'}"
        lines = [line for run in self.held.values() if not run.run.ended for line in self._waits(run)]
        return "\n  ".join((f"The run is {status_of(held.run)}:", *lines[:20]))

    def _waits(self, held: Held) -> Iterator[str]:
        run, views = held.run, run_view(held.workflow, held.run, self.now)["steps"]
        whose = "" if run.id == self.root else f"in the child run of {run.workflow}, "
        for name in run.active:
            view, results = views[name], self._script(run.id).get(name)
            doing = f"waits for {view['waits_for']}" if "waits_for" in view else f"is {view['status']}"
            if view["status"] == "queued" or view["action"] == "team" or self.scenario.manual:
                remedy = ""
            elif results:
                held_on = any(each.outcome == HOLD for each in results)
                remedy = (
                    " It is on hold." if held_on else f" Its results are used up, on visit {view['visit']}."
                )
            elif writes := held.workflow.steps[name].writes:
                remedy = f' Give it "updates" for {", ".join(writes)}.'
            else:
                remedy = (
                    "" if view["action"] == "workflow" else ' Give it a result in "steps", or use "timeline".'
                )
            yield f"{whose}step {name} {doing}.{remedy}"

    def _judge(self, expect: Expectation) -> None:
        root = self.held[self.root]
        if not root.run.ended and expect.values["status"] not in ("running", "waiting", "paused"):
            raise _Halt(self.scenario.path, f"it is stuck. {self._standing()}")
        self.problems += mismatches(expect, root, self.logs[self.root], self.now)
        for child, cast in self._casts.items():
            if cast.expect and child in self.held:
                self.problems += mismatches(cast.expect, self.held[child], self.logs[child], self.now)
            elif cast.expect:
                self.problems.append((cast.expect.path, "this child run never started."))
        self.problems += self._unheard()
        taken: Counter[Path] = Counter()
        for (_, path), count in self._taken.items():
            taken[path] += count
        for result in model.results_in(self.scenario.steps):
            if result.path[0] != "defaults" and taken[result.path] < (result.times or 1):
                count = taken[result.path]
                how = f"used only {count} of its {result.times} times" if count else "never used"
                self.problems.append((result.path, f"this result was {how}. Correct or remove it."))

    def _unheard(self) -> Iterator[tuple[Path, str]]:
        """Only the end shows this, since a wait may look back."""
        heard = {
            (record.result["source"], record.result["id"])
            for log in self.logs.values()
            for record in log
            if isinstance(record, records.VisitEnded) and record.heard == "event"
        }
        for path, beat, event_id, why in self._sent:
            woke = (beat.event["source"], event_id) in heard and why != _REPEAT
            if woke and beat.ignored:
                yield path, "this event should be ignored, but it woke a wait."
            elif not (woke or beat.ignored):
                why = why or "none was listening for its source, type and subject"
                yield path, f"this event woke no wait: {why}. If that is the point, add `ignored: true`."


def _is_running(state: StepState, index: int) -> bool:
    children = state.children
    return bool(
        children and index in children.runs and index not in children.outputs and index not in children.errors
    )


def _running(state: StepState) -> list[tuple[int, str]]:
    return [
        each
        for each in (state.children.runs if state.children else {}).items()
        if _is_running(state, each[0])
    ]
