"""Reads scenarios, and checks them against the workflow before anything runs."""

from collections.abc import Iterator, Mapping
from typing import get_args

from rouse.authoring.document import Document, Path
from rouse.authoring.types import show
from rouse.core import stimuli
from rouse.core.errors import Invalid
from rouse.core.run import StoredStatus
from rouse.core.updates import PASS, check_input, check_pass, check_updates
from rouse.core.values import Json
from rouse.core.view import RUN_STATUSES
from rouse.core.workflow import Agent, Approval, Checks, Child, EventFilter, Step, Team, Wait, Workflow
from rouse.rehearsal import scenario as model
from rouse.rehearsal.fields import Fields, Keys
from rouse.rehearsal.scenario import HOLD, Beat, Expectation, Result, Scenario, ending_of, first_entry

_FILE = {"workflow": "string", "defaults": "object", "scenarios": "object"}
_SHARED = {"input": "object", "steps": "object"}
_SCENARIO = _SHARED | {
    "trigger": "object",
    "timeline": "list",
    "expect": "object",
    "run": "object",
    "manual": "boolean",
}
_RUN = {"id": "string", "url": "string", "started_at": "instant", "budget_usd": "number"}
_EVENT = dict.fromkeys(("id", "source", "type", "time"), "string") | {
    "subject": "string|list",
    "data": "any",
    "recorded_at": "instant",
}
_EXPECT = dict.fromkeys(("state", "steps", "prompts", "with"), "object") | {
    "status": "string",
    "path": "list",
    "output": "any",
    "error": "string",
    "cost_usd": "number",
    "elapsed": "duration",
}
_STEP_STATUSES = (*get_args(StoredStatus.__value__), "blocked", "unreached")
_STEP_VIEW = {"status": "string", "outcome": "string|null", "visit": "integer", "attempt": "integer"}
_PROMPT = {"has": "string|list", "lacks": "string|list", "visit": "count"}
_BEATS = {
    "wait": "duration",
    "event": "object",
    "finish": "object",
    "expect": "object",
    "retry": "string",
    "cancel": "string",
    "start": "string",
    "spend": "object",
}
_WORDS: Mapping[str, Beat] = {**stimuli.CONTROLS, "retry": stimuli.Retry(), "alarm": stimuli.Due()}

_WHICH = {"times": "count", "visit": "count", "attempt": "count", "takes": "duration"}
_REPORT = {"result": "object", "error": "string"}
_PROCESS = _REPORT | {
    "updates": "object",
    "cost_usd": "number",
    "usage_limit": "duration",
    "resumable": "boolean",
}
_GIVEN_CHILD = {"output": "any", "error": "string", "cost_usd": "number"}
_REAL_CHILD = {"steps": "object", "expect": "object"}
_OF_ENTRY: Mapping[type, Keys] = {
    Approval: {"result": "object", "updates": "object"},
    Checks: _REPORT,
    EventFilter: {"event": "object"},
}


def read_scenarios(document: Document, workflow: Workflow, others: Mapping[str, Workflow]) -> list[Scenario]:
    """`others` are the workflows that child runs may name. Raises `Invalid` with every problem."""
    reader = _Reader(document, others)
    file = reader.read((), document.data, _FILE)
    shared = reader.read(("defaults",), file.get("defaults", {}), _SHARED)
    scenarios = [
        reader.scenario(name, each, workflow, shared) for name, each in file.get("scenarios", {}).items()
    ]
    if not (scenarios or reader.problems):
        reader.refuse((), 'there is no scenario. Add one under "scenarios", by name.')
    if reader.problems:
        raise Invalid(*reader.problems)
    return scenarios


def _each(path: Path, value: Json) -> Iterator[tuple[Path, Json]]:
    """One value may stand for a list of one."""
    if isinstance(value, list):
        yield from (((*path, index), each) for index, each in enumerate(value))
    else:
        yield path, value


class _Reader(Fields):
    def __init__(self, document: Document, others: Mapping[str, Workflow]) -> None:
        super().__init__(document)
        self._others = others
        self._given: dict[tuple[str, str], bool] = {}  # whether a step's children are given, or run

    def scenario(self, name: str, value: Json, workflow: Workflow, shared: Mapping[str, Json]) -> Scenario:
        path: Path = ("scenarios", name)
        spec = self.read(path, value, _SCENARIO)
        self._given = {}
        given = trigger = None
        if "trigger" in spec:
            trigger = self._trigger((*path, "trigger"), spec["trigger"], workflow)
            if "input" in spec:
                self.refuse((*path, "input"), '"trigger" and "input" exclude each other. Keep one.')
        else:
            given = shared.get("input", {}) | spec.get("input", {})
            try:
                check_input(workflow, given)
            except Invalid as error:
                for problem in error.problems:
                    self.refuse((*path, "input") if "input" in spec else path, problem)
        manual, own = spec.get("manual", False), spec.get("steps", {})
        if manual and own:
            self.refuse((*path, "steps"), 'with "manual", only the timeline ends steps. Use "finish" there.')
        inherited = {step: each for step, each in shared.get("steps", {}).items() if step not in own}
        steps = self._script(("defaults", "steps"), {} if manual else inherited, workflow)
        steps |= self._script((*path, "steps"), own, workflow)
        beats = _each((*path, "timeline"), spec.get("timeline", []))
        timeline = [(at, beat) for at, each in beats for beat in self._beat(at, each, workflow, manual)]
        expect = None
        if trigger and trigger.get("ignored"):
            if spec.keys() & {"expect", "steps", "timeline"}:
                self.refuse(path, 'an ignored trigger starts no run. Keep only "trigger".')
        elif isinstance(value, dict) and value.get("expect", {}) == {}:
            self.refuse(path, 'it expects nothing. Add "expect", such as {status: succeeded}.')
        else:
            expect = self._expectation((*path, "expect"), spec.get("expect", {}), workflow, final=True)
        return Scenario(
            name=name,
            document=self.document,
            path=path,
            input=given,
            trigger=trigger,
            run=self.read((*path, "run"), spec.get("run", {}), _RUN),
            manual=manual,
            steps=steps,
            timeline=timeline,
            expect=expect,
            given_children=frozenset(step for step, is_given in self._given.items() if is_given),
        )

    def _trigger(self, path: Path, value: Json, workflow: Workflow) -> dict[str, Json]:
        filters = [each.on for each in workflow.triggers if isinstance(each.on, EventFilter)]
        event = self._event(path, value, {"ignored": "boolean"})
        if not filters:
            self.refuse(path, f'no event triggers {workflow.name}. Give "input" instead.')
            return event
        wanted = next((each for each in filters if event.get("type") in each.types), filters[0])
        return {"source": wanted.source, "type": wanted.types[0]} | event

    def _event(self, path: Path, value: Json, more: Keys) -> dict[str, Json]:
        event = self.read(path, value, {**_EVENT, **more})
        event["subject"] = self._texts((*path, "subject"), event.get("subject", []))
        return event

    def _texts(self, path: Path, value: Json) -> list[str]:
        for at, each in _each(path, value):
            if not isinstance(each, str):
                self.refuse(at, f"must be text, not {show(each)}. Put it in quotes.")
        return [str(each) for _, each in _each(path, value)]

    def _steps(self, path: Path, value: Json, workflow: Workflow) -> Iterator[tuple[Path, Step, Json]]:
        for name, inner in value.items():
            if self.is_known((*path, name), name, workflow.steps, "step"):
                yield (*path, name), workflow.steps[name], inner

    def _takes_results(self, path: Path, step: Step) -> bool:
        if isinstance(step.action, Team):
            self.refuse(
                path, f"a team ends with its turns. Give results to {', '.join(step.action.members)}."
            )
        elif not ending_of(step, first_entry(step)):
            self.refuse(path, f"step {step.name} ends by itself, and takes no result. Remove this.")
        else:
            return True
        return False

    def _script(self, path: Path, value: Json, workflow: Workflow) -> dict[str, list[Result]]:
        return {
            step.name: [
                self._result(at, each, workflow, step, _WHICH, 1 if isinstance(given, list) else None)
                for at, each in _each(where, given)
            ]
            for where, step, given in self._steps(path, value, workflow)
            if self._takes_results(where, step)
        }

    def _result(
        self, path: Path, value: Json, workflow: Workflow, step: Step, which: Keys, times: int | None
    ) -> Result:
        if not isinstance(value, str | dict):
            self.refuse(path, f"must be an outcome or a mapping, not {show(value)}.")
            return Result()
        value = {"outcome": value} if isinstance(value, str) else dict(value)
        action, entry = step.action, first_entry(step)
        keys: Keys = _PROCESS
        if isinstance(action, Wait):
            if entry and value.get("outcome") in list(action.entries):
                value["entry"] = value.pop("outcome")
            if entry and self.is_known(path, value.get("entry", entry), action.entries, "entry"):
                entry = value.pop("entry", entry)
            keys = _OF_ENTRY.get(type(action.entries[entry]), {})
        elif isinstance(action, Child):
            keys = _REAL_CHILD if value.keys() & _REAL_CHILD else _GIVEN_CHILD
        ending = ending_of(step, entry)
        assert ending
        fields = {name: f"{type.kind}|null" for name, type in ending.result.fields.items()}
        if "summary" in fields:
            keys = {**keys, "summary": "string"}
        spec = self.read(
            path, value, {**keys, **which, **({} if keys is _REAL_CHILD else {"outcome": "string"})}
        )
        outcomes = ["success", *ending.own, HOLD]
        if "error" in keys:
            outcomes.insert(1, "failure")
        if "outcome" in spec:
            self.is_known(
                path,
                spec["outcome"],
                [*outcomes, *(action.entries if isinstance(action, Wait) and entry else ())],
                "outcome",
            )
        spec["result"] = self.read((*path, "result"), spec.get("result", {}), fields)
        self._success(path, spec)
        if "summary" in spec:
            spec["result"]["summary"] = spec.pop("summary")
        if "event" in spec:
            spec["event"] = self._event((*path, "event"), spec["event"], {})
        if "updates" in keys:
            spec["updates"] = self._updates(path, spec, workflow, step)
        if isinstance(action, Child):
            self._child(path, spec, workflow, step, given=keys is _GIVEN_CHILD)
        spec.setdefault("times", times)
        return Result(path=path, entry=entry, **spec)

    def _success(self, path: Path, spec: Mapping[str, Json]) -> None:
        """Otherwise a failure that was meant would be played as a success."""
        signs = {"error": spec.get("error"), "exit_code": spec["result"].get("exit_code")}
        for key, value in signs.items():
            if value and "outcome" not in spec:
                self.refuse(path, f'it has an "{key}", but would succeed. Add "outcome: failure".')

    def _updates(self, path: Path, spec: Mapping[str, Json], workflow: Workflow, step: Step) -> Json:
        succeeds = spec.get("outcome", "success") == "success"
        updates = (empty_updates(workflow, step) if succeeds else {}) | spec.get("updates", {})
        channels = dict(updates)
        try:
            if isinstance(step.action, Agent) and step.team:
                check_pass(step.action, channels.pop(PASS, None))
            check_updates(workflow, channels, step.writes, step.writes if succeeds else ())
        except Invalid as error:
            for problem in error.problems:
                self.refuse(path, problem)
        return updates

    def _child(
        self, path: Path, spec: dict[str, Json], workflow: Workflow, step: Step, *, given: bool
    ) -> None:
        assert isinstance(step.action, Child)
        if self._given.setdefault((workflow.name, step.name), given) != given:
            self.refuse(path, f'give all the children of {step.name} their "steps", or none of them.')
        if given:
            return
        script, expect = spec.pop("steps", {}), spec.pop("expect", None)
        if self.is_known(path, step.action.workflow, self._others, "workflow"):
            child = self._others[step.action.workflow]
            spec["steps"] = self._script((*path, "steps"), script, child)
            if expect is not None:
                spec["expect"] = self._expectation((*path, "expect"), expect, child, final=True)

    def _beat(self, path: Path, value: Json, workflow: Workflow, manual: bool) -> Iterator[Beat]:
        if isinstance(value, str):
            if self.is_known(path, value, _WORDS, "request"):
                yield _WORDS[value]
            return
        for key, inner in self.read(path, value, _BEATS).items():
            at = (*path, key)
            if key == "wait":
                yield model.Pass(inner)
            elif key == "cancel":
                yield stimuli.Cancel(inner)
            elif key == "expect":
                yield self._expectation(at, inner, workflow, final=False)
            elif key == "event":
                event = self._event(at, inner, {"ignored": "boolean"})
                for missing in {"source", "type"} - inner.keys():
                    self.refuse(at, f'"{missing}" is missing. Add it.')
                yield model.Emit(event, event.get("ignored", False))
            elif key == "finish":
                for where, step, given in self._steps(at, inner, workflow):
                    which = {"index": "integer"} if isinstance(step.action, Child) else {}
                    if self._takes_results(where, step):
                        result = self._result(where, given, workflow, step, which, 1)
                        if result.outcome == HOLD or result.steps is not None:
                            self.refuse(where, 'this doesn\'t end the step. Move it to "steps".')
                        yield model.Finish(step.name, result)
            elif key == "spend":
                for name, cost_usd in self.read(at, inner, dict.fromkeys(workflow.steps, "number")).items():
                    yield stimuli.ChildCharged(step=name, child="given", cost_usd=cost_usd)
            elif key == "start" and not manual:
                self.refuse(at, 'steps start by themselves, unless the scenario is "manual". Remove this.')
            elif self.is_known(at, inner, workflow.steps, "step"):
                yield model.Start(inner) if key == "start" else stimuli.Retry(inner)

    def _expectation(self, path: Path, value: Json, workflow: Workflow, *, final: bool) -> Expectation:
        values = self.read(path, value, _EXPECT)
        if final:
            values.setdefault("status", "failed" if "error" in values else "succeeded")
        elif not value:
            self.refuse(path, "it expects nothing. Add a key, such as status.")
        self.is_known((*path, "status"), values.get("status", "failed"), RUN_STATUSES, "status")
        for at, name in _each((*path, "path"), values.get("path", [])):
            self.is_known(at, name, workflow.steps, "step")
        for name in values.get("state", {}):
            self.is_known((*path, "state", name), name, workflow.channels, "channel")
        views = {}
        for at, step, view in self._steps((*path, "steps"), values.get("steps", {}), workflow):
            views[step.name] = self.read(at, {"status": view} if isinstance(view, str) else view, _STEP_VIEW)
            self.is_known(at, views[step.name].get("status", "failed"), _STEP_STATUSES, "status")
        for at, _, arguments in self._steps((*path, "with"), values.get("with", {}), workflow):
            if not isinstance(arguments, dict | list):
                self.refuse(at, f"must be a mapping or a list, not {show(arguments)}.")
        prompts = []
        for where, step, checks in self._steps((*path, "prompts"), values.get("prompts", {}), workflow):
            for at, each in _each(where, checks):
                check = self.read(at, each if isinstance(each, dict) else {"has": each}, _PROMPT)
                has, lacks = (self._texts(at, check.get(key, [])) for key in ("has", "lacks"))
                prompts.append(model.PromptCheck(at, step.name, check.get("visit"), has, lacks))
        return Expectation(path, values | {"steps": views}, prompts)


def empty_updates(workflow: Workflow, step: Step) -> dict[str, Json]:
    """A list channel is the one kind that has an update which says nothing."""
    return {name: [] for name in step.writes if workflow.channels[name].kind == "list"}
