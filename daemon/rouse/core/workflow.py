"""A workflow as the engine sees it. YAML, JSON and Python all compile to these objects.

Whatever depends on a run is a callable over a `Scope`, so the core knows no expression language.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Protocol

from rouse.core.jobs import Env, Placement, Workspace
from rouse.core.limits import DAY
from rouse.core.values import Json

METER = "$meter"
"""In a scope, where no expression can name it: a function to tell how much work an evaluation took."""

CONTINUE = "continue"
END = "end"
FAIL = "fail"
SPECIAL_TARGETS = (CONTINUE, END, FAIL)

type Scope = Mapping[str, Json]
"""`state` and `steps` (read-only mappings), `run`, and where they apply `result`, `item` and `event`.

Each step maps to `{result, outcome, visit}` of its last finished visit, all null before the first.
"""

type Value[T] = Callable[[Scope], T]
"""Raises `EvaluationError` where it has no usable value, and never changes what it is given."""


class Shape(Protocol):
    """A declared type."""

    def check(self, value: Json, path: str) -> Json:
        """The value as plain JSON data, or `Invalid` with every problem, each starting with `path`."""

    def schema(self) -> dict[str, Json]:
        """JSON Schema with no `$ref`, so that it can be placed inside another."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Channel:
    kind: Literal["input", "last", "list", "reduce"]
    update: Shape  # a list channel's gives back a batch, also for a single item
    initial: Json = None
    required: bool = False  # an input with no default
    reduce: Callable[[Json, Json], Json] | None = None  # kind "reduce" only; checks its own result


class Where(Protocol):
    """A condition on an event. What it reads of a run is captured when the wait registers."""

    @property
    def text(self) -> str: ...

    def capture(self, scope: Scope) -> Json: ...

    def holds(self, captured: Json, event: Mapping[str, Json]) -> bool:
        """May raise `EvaluationError`, which counts as false."""


@dataclass(frozen=True, slots=True, kw_only=True)
class EventFilter:
    source: str
    types: tuple[str, ...]
    subject: Value[str] | None = None  # a trigger's is given an empty scope
    where: Where | None = None
    anyone: bool = False  # `from: anyone`
    since: str | None = None


@dataclass(frozen=True, slots=True)
class Approval:
    text: Value[str]


@dataclass(frozen=True, slots=True)
class Sleep:
    duration: Value[int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Checks:
    repo: Value[str] | None = None  # else the workspace's
    sha: Value[str] | None = None
    pull_request: Value[int] | None = None
    require: Value[list[str]] | None = None
    ignore: Value[list[str]] | None = None
    settle: int = 30_000


@dataclass(frozen=True, slots=True)
class Wait:
    """`any` has named entries. Every other wait, and `sleep`, is one entry named ""."""

    entries: Mapping[str, EventFilter | Approval | Sleep | Checks]


@dataclass(frozen=True, slots=True, kw_only=True)
class Command:
    argv: Value[list[str]]  # a script is ["sh", "-ec", script]
    env: Value[Env] | None = None
    placement: Placement | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Agent:
    """With `pass_to`, the agent may return `pass: {to, message}`, which becomes `result.pass`."""

    profile: str
    prompt: Value[str]
    env: Value[Env] | None = None
    pass_to: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Team:
    """Stays active while its turns go on. Each turn is a visit to a step whose `team` names this one.

    A turn that routes to another member passes the work on. One that routes nowhere, to `continue` or to
    `end` ends the team with its own result. One that fails, or routes to `fail`, fails the team's step.
    """

    entry: str
    members: tuple[str, ...]  # step names, as TEAM.MEMBER
    max_turns: int = 16


@dataclass(frozen=True, slots=True, kw_only=True)
class Uses:
    name: str
    arguments: Value[dict[str, Json]]
    writes_workspace: bool = False  # takes a writer's turn


@dataclass(frozen=True, slots=True, kw_only=True)
class Child:
    workflow: str
    input: Value[dict[str, Json]]  # sees `item` under for_each
    for_each: Value[list[Json]] | None = None


type Action = Wait | Command | Agent | Team | Uses | Child


@dataclass(frozen=True, slots=True)
class Router:
    choose: Value[str | None]  # None releases the dependents
    targets: tuple[str, ...]  # all that it may choose


@dataclass(frozen=True, slots=True)
class Retry:
    attempts: int = 1
    delay: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    name: str
    action: Action | None = None
    needs: tuple[str, ...] = ()
    condition: Value[bool] | None = None  # `if`; raises where the whole is null
    writes: tuple[str, ...] = ()
    sets: Mapping[str, Value[Json]] = field(default_factory=dict)  # see `result`, and state after `writes`
    next: Router | None = None  # sees `result`
    catch: Mapping[str, str] = field(default_factory=dict)
    max_visits: int = 10  # not applied to a team's members
    timeout: int | None = None  # per attempt; authoring fills in the defaults
    retry: Retry = field(default_factory=Retry)
    readonly: bool = False
    team: str | None = None

    @property
    def targets(self) -> tuple[str, ...]:
        """Everywhere that `next` or `catch` may go."""
        return (*(self.next.targets if self.next else ()), *self.catch.values())


@dataclass(frozen=True, slots=True, kw_only=True)
class Cron:
    expression: str
    timezone: str = "UTC"


@dataclass(frozen=True, slots=True, kw_only=True)
class Trigger:
    on: EventFilter | Cron
    input: Value[dict[str, Json]]  # an event trigger's sees `event`
    key: Value[str] | None = None  # else the input
    overlap: Literal["queue", "skip"] = "queue"


@dataclass(frozen=True, kw_only=True)
class Workflow:
    name: str
    steps: Mapping[str, Step]
    start: tuple[str, ...]
    channels: Mapping[str, Channel] = field(default_factory=dict)
    triggers: tuple[Trigger, ...] = ()
    description: str = ""
    title: Value[str] | None = None  # worked out at the start, like the workspace
    workspace: Value[Workspace] | None = None
    output: Value[Json] | None = None
    timeout: int = 7 * DAY
    max_parallel: int | None = None
    budget_usd: float | None = None

    @cached_property
    def dependents(self) -> Mapping[str, list[str]]:
        dependents: dict[str, list[str]] = {name: [] for name in self.steps}
        for step in self.steps.values():
            for need in step.needs:
                dependents[need].append(step.name)
        return dependents

    @cached_property
    def has_agents(self) -> bool:
        return any(isinstance(step.action, Agent) for step in self.steps.values())

    def below(self, *names: str) -> list[str]:
        """The dependents of these steps, and theirs."""
        found: dict[str, None] = {}
        stack = list(names)
        while stack:
            for dependent in self.dependents[stack.pop()]:
                if dependent not in found:
                    found[dependent] = None
                    stack.append(dependent)
        return list(found)


@dataclass(frozen=True, slots=True)
class Definition:
    """A workflow's source text, which is stored with its runs and compiled again when they wake."""

    format: Literal["yaml", "json", "python"]
    text: str
    filename: str  # for messages
    posted: bool = False  # a one-off plan, not a file in workflows_dir
