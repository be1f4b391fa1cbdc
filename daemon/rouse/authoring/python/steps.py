"""Steps: how they connect, and how other steps read them."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import timedelta
from string.templatelib import Template
from typing import Any, Self, TypedDict, Unpack

from rouse.authoring import teams
from rouse.authoring.document import Path
from rouse.authoring.python.calls import guarded, truth
from rouse.authoring.python.codec import to_json
from rouse.authoring.python.outline import STAND_IN, Outline
from rouse.authoring.python.results import AgentResult, ChildResult, ChildResults, Turn
from rouse.authoring.python.state import AnyChannel, Channel, Items, State
from rouse.authoring.python.text import Secret, Untrusted
from rouse.core import workflow as core
from rouse.core.errors import EvaluationError, Invalid
from rouse.core.values import Json

type Value[S, T] = T | Callable[[S], T]
"""Fixed, or a function of the run's state."""
type Text[S] = Value[S, str | Template | Untrusted]
type Duration = str | timedelta
type Loader[R] = Callable[[Json, str, str], R]
"""From a result, its path and the visit's outcome."""


@dataclass(frozen=True, slots=True)
class Retry:
    """Tries in all, after `failure`, `timeout` or `lost`, and the pause between them."""

    attempts: int
    delay: Duration = "0s"


@dataclass(frozen=True, slots=True, kw_only=True)
class Slurm:
    """Sends a `run` step to the cluster, and says what it asks for there."""

    partition: str | None = None
    cpus: int | None = None
    memory: str | None = None
    options: Sequence[str] = ()


class Placing[S](TypedDict, total=False):
    needs: Sequence[Step]
    when: Callable[[S], bool]
    max_visits: int


class Trying(TypedDict, total=False):
    timeout: Duration
    retry: Retry


class Launching[S](Trying, total=False):
    env: Mapping[str, Text[S] | Secret]
    writes: Sequence[AnyChannel]
    readonly: bool


class Acting[S](Placing[S], Trying, total=False): ...


class Process[S](Placing[S], Launching[S], total=False): ...


class Running[S](Process[S], total=False):
    executor: Slurm


class Step:
    """Somewhere that a route can go."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


END = Step(core.END)
FAIL = Step(core.FAIL)
CONTINUE = Step(core.CONTINUE)


def names[T: (Step, AnyChannel)](key: str, given: Sequence[T], kind: type[T]) -> list[str]:
    if not (isinstance(given, Sequence) and all(isinstance(each, kind) for each in given)):
        noun = "steps" if kind is Step else "channels, such as MyState.notes"
        raise Invalid(f"`{key}` takes {noun}, not {reprlib.repr(given)}. Give the objects, not their names.")
    return [each.name for each in given]


def configure(outline: Outline, path: Path, options: Mapping[str, Any]) -> None:
    """An option that doesn't apply is left for the compiler to refuse."""
    for key, value in options.items():
        at = (*path, key)
        match key, value:
            case ("needs" | "writes", Step() | AnyChannel()):
                raise Invalid(f"`{key}` takes a list. Write {key}=[{value.name}].")
            case "needs", _:
                outline.put(at, names(key, value, Step))
            case "writes", _:
                outline.put(at, names(key, value, AnyChannel))
            case "when", _:
                _gate(outline, (*path, "if"), value)
            case "env", _:
                outline.environment(at, value)
            case "retry", Retry(attempts, delay):
                outline.options(at, attempts=attempts, delay=delay)
            case "executor", Slurm():
                outline.put(at, "slurm")
                asked = {name: to_json(each) for name, each in asdict(value).items()}
                outline.options((*path, "slurm"), **asked)
            case (("next" | "catch" | "set" | "if" | "pass_to"), _):
                remedy = "Write when=." if key == "if" else f"Call the step's .{key}(…)."
                raise Invalid(f"`{key}` is not an argument. {remedy}")
            case _:
                outline.options(path, **{key: value})


def _gate(outline: Outline, path: Path, when: Callable[[State], object]) -> None:
    if not callable(when):
        raise Invalid("`when` takes a function of the state, as in when=lambda s: s.ready.")

    def holds(scope: core.Scope) -> bool:
        if (answer := when(outline.state(scope))) is None:
            raise EvaluationError(
                "`when` gave None, which would skip the step unnoticed. Give True or False."
            )
        return truth(answer, "when")

    outline.put(path, outline.computed(path, holds, plain=True))


class Visited[S: State, R](Step):
    """A step whose last finished visit can be read."""

    def __init__(self, outline: Outline, path: Path, load: Loader[R], key: str | None = None) -> None:
        super().__init__(str(path[-1]))
        self._outline, self._path, self._load = outline, path, load
        self._key = key or self.name
        if not isinstance(path[-1], str):
            raise Invalid(f"a step's name comes first, and is text, not {reprlib.repr(path[-1])}.")
        outline.put(path, {})

    def _last(self, state: S) -> Mapping[str, Json]:
        last: Mapping[str, Json] = state._scope["steps"][self._key]
        return last

    def outcome(self, state: S) -> str | None:
        """How its last visit ended. None before the first."""
        outcome: str | None = self._last(state)["outcome"]
        return outcome

    def visit(self, state: S) -> int:
        """The number of its last finished visit, from 1. It is 0 before the first."""
        return self._last(state)["visit"] or 0

    def result(self, state: S) -> R:
        """Its last visit's result. If there is none, the step that asks fails."""
        last = self._last(state)
        return self._load(last["result"], f"steps.{self._key}.result", last["outcome"])


def viewed[R](view: Callable[[Json, str], R]) -> Loader[R]:
    def load(result: Json, path: str, outcome: str | None) -> R:
        if result is None:
            why = f"its last visit ended as {outcome}" if outcome else "no visit has ended yet"
            raise EvaluationError(f"{path} has no value: {why}. Test the step's outcome first.")
        return view(result, path)

    return load


def nothing(result: Json, path: str, outcome: str | None) -> None:
    """For a step that has no result."""


type Routing[S] = Callable[[S], Step | None]


class Node[S: State, R](Visited[S, R]):
    """A step of a workflow over the state S, whose result is an R."""

    def next(self, target: Step) -> Self:
        """After success, always go there."""
        self._outline.put((*self._path, "next"), names("next", [target], Step)[0])
        return self

    def router(self, *targets: Step) -> Callable[[Routing[S]], Routing[S]]:
        """Decorates the function that chooses one of `targets` after success, or None for the dependents."""
        return _router(self._outline, (*self._path, "next"), targets)

    def catch(self, **targets: Step) -> Self:
        """Where each other outcome goes. `any` stands for the rest, except `exhausted`."""
        for outcome, target in targets.items():
            self._outline.put((*self._path, "catch", outcome), names("catch", [target], Step)[0])
        return self

    def set[V, U](self, channel: Channel[V, U], update: Callable[[S, R], U] | U) -> Self:
        """After success, update a channel. A function is given the state and this visit's result."""

        def arguments(scope: core.Scope) -> tuple[object, ...]:
            return self._outline.state(scope), self._load(scope["result"], "result", "success")

        names("set", [channel], AnyChannel)
        self._outline.update((*self._path, "set"), channel, update, arguments)
        return self


def _router[S](outline: Outline, path: Path, targets: Sequence[Step]) -> Callable[[Routing[S]], Routing[S]]:
    if not targets or callable(targets[0]):
        raise Invalid("a router names every step that it may return, as in @review.router(fix, END).")
    outline.put(path, [{"if": STAND_IN, "to": name} for name in names("router", targets, Step)])
    outline.bare_routers.add(path)

    def decorate(function: Callable[[Any], object]) -> Any:
        def choose(scope: core.Scope) -> str | None:
            target = function(outline.state(scope))
            if target is None:
                return None
            if isinstance(target, Step) and target in targets:
                return target.name
            raise EvaluationError(
                f"its router returned {reprlib.repr(target)}, but may return only None or the steps "
                f"that it names: {', '.join(each.name for each in targets)}."
            )

        outline.functions.routers[path] = guarded(choose, plain=True)
        outline.bare_routers.discard(path)
        return function

    return decorate


class Child[S: State](Node[S, ChildResult]):
    def input(self, name: str, value: Callable[[S], object] | Fixed) -> Self:
        """One input of the child run."""
        path = (*self._path, "with", name)
        self._outline.put(path, self._outline.value(path, value, plain=False))
        return self


type Fixed = str | float | bool | Sequence[object] | Mapping[str, object] | None


class Children[S: State, T](Node[S, ChildResults]):
    def __init__(self, outline: Outline, path: Path, items: Value[S, Sequence[T]]) -> None:
        super().__init__(outline, path, viewed(ChildResults))
        self._inputs: dict[str, Callable[[S, T], object]] = {}

        # Items need not be JSON, so the engine's items are what the functions make of them.
        def inputs(scope: core.Scope) -> Json:
            state: Any = outline.state(scope)
            found = items(state) if callable(items) else items
            if isinstance(found, str):
                raise EvaluationError(
                    "`for_each` got text, and would start a run for each letter. Give a list."
                )
            return [
                {name: to_json(function(state, item)) for name, function in self._inputs.items()}
                for item in found
            ]

        outline.put((*path, "for_each"), outline.computed((*path, "for_each"), inputs, plain=False))

    def input(self, name: str, value: Callable[[S, T], object] | Fixed) -> Self:
        """One input of each child run. A function is given the state and the child's item."""
        path, outline = (*self._path, "with", name), self._outline
        if callable(value):
            self._inputs[name] = value
            outline.put(path, outline.computed(path, lambda scope: scope["item"][name], plain=False))
        else:
            outline.put(path, outline.value(path, value, plain=False))
        return self


class Member[S: State](Visited[S, AgentResult]):
    def pass_to(self, *members: Member[S]) -> Self:
        """The members to whom it may ask to pass the work."""
        self._outline.put((*self._path, "pass_to"), names("pass_to", members, Step))
        return self


class Team[S: State](Node[S, AgentResult]):
    """Agents that pass work to each other. The first member takes the first turn."""

    def __init__(self, outline: Outline, path: Path) -> None:
        super().__init__(outline, path, viewed(AgentResult))
        self._members: dict[str, Member[S]] = {}

    def member(self, name: str, profile: str, prompt: Text[S], **options: Unpack[Launching[S]]) -> Member[S]:
        outline, path = self._outline, (*self._path, "team", "agents", name)
        member: Member[S] = Member(outline, path, viewed(AgentResult), f"{self.name}.{name}")
        if not self._members:
            outline.put((*self._path, "team", "entry"), name)
        self._members[name] = member
        agent(outline, path, profile, prompt)
        configure(outline, path, options)
        return member

    def turns(self, *targets: Step) -> Callable[[Routing[S]], Routing[S]]:
        """Decorates the function that chooses who goes next: a member, END or FAIL. None ends the team."""
        return _router(self._outline, (*self._path, "team", "next"), targets)

    def next_agent(self, state: S) -> Member[S] | None:
        """To whom the latest turn asked to pass the work."""
        return self._members.get(state._scope["state"][teams.NEXT_AGENT])

    def transcript(self, state: S) -> Sequence[Turn]:
        return Items(state._scope["state"][teams.TRANSCRIPT], lambda turn: Turn(turn, teams.TRANSCRIPT))


def agent(outline: Outline, path: Path, profile: str, prompt: object) -> None:
    outline.put((*path, "agent"), profile)
    outline.put((*path, "prompt"), outline.value((*path, "prompt"), prompt, plain=False))
