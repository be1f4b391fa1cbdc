"""A scenario, as it is once read and checked against its workflow."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from rouse.authoring import results
from rouse.authoring.document import Document, Path
from rouse.authoring.results import Ending
from rouse.core import stimuli
from rouse.core.values import Json
from rouse.core.workflow import Agent, Approval, Checks, Child, Command, Sleep, Step, Uses, Wait

HOLD = "hold"
"""In place of an outcome: the attempt goes on until something else ends it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """How one attempt, or one child run, ends."""

    path: Path = ()  # in the file; empty for a default
    outcome: str = "success"
    entry: str = ""  # of a wait
    result: Mapping[str, Json] = field(default_factory=dict)
    updates: Json = None
    error: str | None = None
    cost_usd: float | None = None
    takes: int = 0
    usage_limit: int | None = None
    resumable: bool = False
    event: Mapping[str, Json] = field(default_factory=dict)
    output: Json = None
    # Which attempts take it.
    times: int | None = 1  # None for all
    visit: int | None = None
    attempt: int | None = None
    index: int | None = None
    # A child that runs for real has these; one that is given has no `steps`.
    steps: Script | None = None
    expect: Expectation | None = None


type Script = Mapping[str, list[Result]]


@dataclass(frozen=True, slots=True)
class PromptCheck:
    path: Path
    step: str
    visit: int | None
    has: list[str]
    lacks: list[str]


@dataclass(frozen=True, slots=True)
class Expectation:
    path: Path
    values: Mapping[str, Json]  # by key, as in the file
    prompts: list[PromptCheck]


@dataclass(frozen=True, slots=True)
class Pass:
    duration: int


@dataclass(frozen=True, slots=True)
class Emit:
    event: Mapping[str, Json]
    ignored: bool


@dataclass(frozen=True, slots=True)
class Finish:
    step: str
    result: Result


@dataclass(frozen=True, slots=True)
class Start:
    step: str


type Beat = Pass | Emit | Finish | Start | Expectation | stimuli.Due | stimuli.ChildCharged | stimuli.Request


@dataclass(frozen=True, slots=True, kw_only=True)
class Scenario:
    name: str
    document: Document
    path: Path
    input: Mapping[str, Json] | None  # None where an event starts the run
    trigger: Mapping[str, Json] | None
    run: Mapping[str, Json]
    manual: bool
    steps: Script
    timeline: list[tuple[Path, Beat]]
    expect: Expectation | None  # None only where the trigger must start nothing
    given_children: frozenset[tuple[str, str]]  # by workflow and step


def ending_of(step: Step, entry: str = "") -> Ending | None:
    """What a step, or one entry of its wait, can be given. None where nothing from outside ends it."""
    match step.action:
        case Agent():
            return results.agent()
        case Command():
            return results.COMMAND
        case Uses(name=name):
            return results.BUILT_INS[name].ending
        case Child():
            return Ending(own=("cancelled",))
        case Wait(entries) if isinstance(entries[entry], Approval):
            return results.APPROVAL
        case Wait(entries) if isinstance(entries[entry], Checks):
            return results.CHECKS
        case Wait(entries) if not (entry == "" and isinstance(entries[entry], Sleep)):
            return results.SLEEP
    return None


def first_entry(step: Step) -> str:
    return next(iter(step.action.entries)) if isinstance(step.action, Wait) else ""


def results_in(script: Script) -> Iterator[Result]:
    """With those of child runs."""
    for given in script.values():
        for result in given:
            yield result
            yield from results_in(result.steps or {})
