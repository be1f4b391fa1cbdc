"""The builder. Each method that takes a name adds a step and gives it back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Unpack

from rouse.authoring.python import steps
from rouse.authoring.python.calls import calling_line
from rouse.authoring.python.codec import to_json
from rouse.authoring.python.events import Condition, Trigger, put_filter
from rouse.authoring.python.github import GitHub
from rouse.authoring.python.outline import Outline
from rouse.authoring.python.results import AgentResult, ChildResult, CommandResult, Event, Source
from rouse.authoring.python.state import AnyChannel, State, channels_of
from rouse.authoring.python.steps import (
    Acting,
    Child,
    Children,
    Duration,
    Loader,
    Node,
    Placing,
    Process,
    Retry,
    Step,
    Team,
    Text,
    Value,
    configure,
    nothing,
    viewed,
)
from rouse.authoring.python.waits import Wait, Waits
from rouse.core.errors import Invalid
from rouse.core.values import Json

type Overlap = Literal["queue", "skip"]


class Waiting[S](Placing[S], total=False):
    retry: Retry
    writes: Sequence[AnyChannel]


class Teaming[S](Acting[S], total=False):
    readonly: bool


class Workflow[S: State](Waits[S]):
    """A workflow over the state S. A file defines exactly one."""

    def __init__(
        self,
        name: str,
        state: type[S],
        *,
        description: str = "",
        title: Text[S] | None = None,
        timeout: Duration | None = None,
        max_parallel: int | None = None,
        budget_usd: float | None = None,
    ) -> None:
        if not (isinstance(state, type) and issubclass(state, State)):
            raise Invalid('a workflow takes its name and a State class, as in Workflow("fix", Fix).')
        outline = self._outline = Outline(state)
        self.github: GitHub[S] = GitHub(outline)
        outline.document.note((), calling_line())
        outline.options((), name=name, description=description, timeout=timeout)
        outline.options((), max_parallel=max_parallel, budget_usd=budget_usd)
        outline.values((), title=title, in_run=False)
        for key, channel in channels_of(state).items():
            outline.put(("state", key), {})
            outline.functions.channels["state", key] = channel._compiled()

    def workspace(
        self,
        repo: Text[S],
        *,
        base: Value[S, str | None] = None,
        pull_request: Value[S, int | None] = None,
        allow_forks: bool = False,
    ) -> None:
        """Gives each run its own clone. The functions are called at the start."""
        self._outline.options(("workspace",), allow_forks=allow_forks)
        self._outline.values(("workspace",), repo=repo, base=base, pull_request=pull_request, in_run=False)

    def start(self, *first: Step) -> None:
        """The first steps. By default, those with no `needs` that no route names."""
        self._outline.put(("start",), steps.names("start", first, Step))

    def output[T](self, function: Callable[[S], T]) -> Callable[[S], T]:
        """What a run that succeeded gives back. Also a decorator."""
        self._outline.values((), output=function)
        return function

    def on[D](
        self,
        source: Source[D],
        type: str | Sequence[str],
        *,
        subject: str | None = None,
        where: Callable[[Event[D]], bool] | None = None,
        from_anyone: bool = False,
        key: Text[Event[D]] | None = None,
        overlap: Overlap = "queue",
    ) -> Trigger[Event[D]]:
        """Starts a run for each such event."""
        outline = self._outline
        trigger: Trigger[Event[D]] = Trigger(outline, source)
        path = trigger._path
        put_filter(outline, (*path, "event"), source, type, from_anyone)
        outline.options((*path, "event"), subject=subject)
        if where is not None:
            outline.functions.filters[*path, "event", "where"] = Condition(where, source, None)
        if callable(function := key):
            key = outline.computed(
                (*path, "key"),
                lambda scope: to_json(function(Event(scope["event"], "event", source))),
                plain=True,
                in_run=False,
            )
        outline.options(path, key=to_json(key), overlap=overlap)
        return trigger

    def cron(
        self, schedule: str, *, timezone: str = "UTC", key: str | None = None, overlap: Overlap = "skip"
    ) -> Trigger[None]:
        """Starts runs on a schedule."""
        trigger: Trigger[None] = Trigger(self._outline, None)
        self._outline.options(trigger._path, cron=schedule, timezone=timezone, key=key, overlap=overlap)
        return trigger

    def step(self, name: str, **options: Unpack[Placing[S]]) -> Node[S, None]:
        """A step with no action, which only sets channels and routes."""
        return self._add(name, nothing, options)

    def agent(
        self, name: str, profile: str, prompt: Text[S], **options: Unpack[Process[S]]
    ) -> Node[S, AgentResult]:
        """Launches a coding agent."""
        step = self._add(name, viewed(AgentResult), options)
        steps.agent(self._outline, step._path, profile, prompt)
        return step

    def run(
        self, name: str, command: str | Sequence[Text[S]], **options: Unpack[steps.Running[S]]
    ) -> Node[S, CommandResult]:
        """Launches a script for `sh -ec`, or a program with its arguments."""
        if not isinstance(command, Sequence):
            raise Invalid(
                "a script must be fixed text, since a value could run as code. "
                "Pass values in `env`, or give a list of arguments."
            )
        step = self._add(name, viewed(CommandResult), options)
        path = (*step._path, "run")
        words = (self._outline.value((*path, index), word) for index, word in enumerate(command))
        self._outline.put(path, command if isinstance(command, str) else list(words))
        return step

    def sleep(self, name: str, duration: Value[S, Duration], **options: Unpack[Acting[S]]) -> Node[S, None]:
        """A durable timer."""
        step = self._add(name, nothing, options)
        self._outline.values(step._path, sleep=duration)
        return step

    def wait[R](
        self, name: str, wait: Wait[R], *, timeout: Duration, **options: Unpack[Waiting[S]]
    ) -> Node[S, R]:
        """Waits for `event(…)`, `checks(…)` or `approval(…)`."""
        step = self._add(name, _checked(wait)._load, {**options, "timeout": timeout})
        wait._put((*step._path, "wait"))
        return step

    def wait_any[R](
        self, name: str, waits: Mapping[str, Wait[R]], *, timeout: Duration, **options: Unpack[Waiting[S]]
    ) -> Node[S, R]:
        """The first to end decides. The first entry keeps its outcomes; another's outcome is its name."""
        first, *others = waits or [""]

        def load(result: Json, path: str, outcome: str) -> R:
            return waits[outcome if outcome in others else first]._load(result, path, outcome)

        step = self._add(name, load, {**options, "timeout": timeout})
        self._outline.put((*step._path, "wait", "any"), {})
        for entry, wait in waits.items():
            _checked(wait)._put((*step._path, "wait", "any", entry))
        return step

    def child(self, name: str, workflow: str, **options: Unpack[Acting[S]]) -> Child[S]:
        """Starts a child run. Give its input with `input`."""
        step: Child[S] = Child(self._outline, ("steps", name), viewed(ChildResult))
        configure(self._outline, step._path, {**options, "workflow": workflow})
        return step

    def for_each[T](
        self, name: str, workflow: str, items: Value[S, Sequence[T]], **options: Unpack[Acting[S]]
    ) -> Children[S, T]:
        """Starts a child run for each item. Give their input with `input`."""
        step: Children[S, T] = Children(self._outline, ("steps", name), items)
        configure(self._outline, step._path, {**options, "workflow": workflow})
        return step

    def team(self, name: str, *, max_turns: int = 16, **options: Unpack[Teaming[S]]) -> Team[S]:
        """Agents that pass work to each other. Add them with `member`."""
        step: Team[S] = Team(self._outline, ("steps", name))
        self._outline.options((*step._path, "team"), max_turns=max_turns)
        configure(self._outline, step._path, options)
        return step

    def _add[R](self, name: str, load: Loader[R], options: Mapping[str, Any]) -> Node[S, R]:
        step: Node[S, R] = Node(self._outline, ("steps", name), load)
        configure(self._outline, step._path, options)
        return step


def _checked[R](wait: Wait[R]) -> Wait[R]:
    if not isinstance(wait, Wait):
        raise Invalid("say what to wait for with the workflow's event(…), checks(…) or approval(…).")
    return wait
