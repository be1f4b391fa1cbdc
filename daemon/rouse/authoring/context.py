"""What the parts of the compiler share: the document, its problems, and how a value in it is compiled."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from rouse.authoring.document import Document, Path, place
from rouse.authoring.expressions.builders import constant, list_expr, mapping_expr, text_expr
from rouse.authoring.expressions.checker import UNKNOWN, Names, Report
from rouse.authoring.expressions.conditions import compile_condition
from rouse.authoring.expressions.runtime import Expr, Frame
from rouse.authoring.expressions.templates import compile_template
from rouse.authoring.models import Spec
from rouse.authoring.names import Named, name_problem
from rouse.authoring.shapes import TypeShape
from rouse.authoring.types import Type, mismatch, show
from rouse.authoring.untrusted import Flows
from rouse.core import limits
from rouse.core.errors import EvaluationError, Invalid, did_you_mean
from rouse.core.jobs import Secret
from rouse.core.times import format_duration, parse_duration
from rouse.core.values import Json
from rouse.core.workflow import Channel, Value, Where, Workflow


@dataclass(frozen=True, slots=True, kw_only=True)
class Surroundings:
    """What the daemon's configuration offers a workflow. It only adds checks, and never changes behaviour."""

    profiles: Collection[str] = ()
    sources: Collection[str] = ()
    secrets: Mapping[str, Collection[str]] = field(default_factory=dict)  # the workflows that may use each
    workflows: Mapping[str, Workflow] | None = None
    event_types: Mapping[str, Collection[str]] = field(default_factory=dict)  # by source


@dataclass(slots=True)
class Functions:
    """What a Python workflow has in place of expressions. Its document holds stand-ins at these paths."""

    values: dict[Path, Expr] = field(default_factory=dict)
    variables: dict[Path, list[Expr | Secret]] = field(default_factory=dict)
    routers: dict[Path, Value[str | None]] = field(default_factory=dict)
    filters: dict[Path, Where] = field(default_factory=dict)
    channels: dict[Path, Channel] = field(default_factory=dict)


class Context:
    MAX_PROBLEMS = 100

    def __init__(
        self,
        document: Document,
        surroundings: Surroundings | None,
        posted: bool,
        functions: Functions | None = None,
    ) -> None:
        self.document = document
        self.functions = functions  # if given, no text is a template
        self.surroundings = surroundings
        self.posted = posted
        self.problems: dict[str, int] = {}  # each with its line
        self.warnings: dict[str, int] = {}
        self._refusals = 0
        self.flows = Flows()
        # The origins of what goes to inputs that the child's prompts would take on trust.
        self.handed_to_children: list[tuple[Path, frozenset[str]]] = []
        self.cut: list[Path] = []
        self._damaged: set[Path] = set()
        # The compiler fills these in before it turns to the steps.
        self.workflow_name = ""
        self.deadline = limits.DEADLINE
        self.has_workspace = False
        self.prompts = False  # it has agents, or children that may
        self.channels: dict[str, Channel] = {}
        self.names = Names({})

    def refuse(self, path: Path, message: str, within: int = 0) -> None:
        self._note(self.problems, path, message, within)
        self._refusals += 1
        if self._refusals > self.MAX_PROBLEMS:
            raise Invalid(*in_order(self.problems), f"{self.document.filename}: more problems may follow.")

    def warn(self, path: Path, message: str) -> None:
        self._note(self.warnings, path, message, 0)

    def _note(self, notes: dict[str, int], path: Path, message: str, within: int) -> None:
        line = self.document.line(path, within)
        # A router reads as one thing, and the line tells which entry is meant.
        shown = next((path[:i] for i in range(3, len(path)) if path[i - 1 : i] == ("next",)), path)
        notes[place(self.document.filename, line, shown, message)] = line

    def reporter(self, path: Path) -> Report:
        return lambda message, within: self.refuse(path, message, within)

    def damage(self, path: Path) -> None:
        """This part was refused and cut out."""
        self.cut.append(path)
        self._damaged.update(path[:length] for length in range(len(path) + 1))

    def is_damaged(self, *path: str | int) -> bool:
        """Whether something was cut out of this part, so that what it lacks is no news."""
        return path in self._damaged

    def check_name(self, path: Path, name: str, of: Named) -> None:
        if problem := name_problem(name, of):
            self.refuse(path, problem)

    def is_known(self, path: Path, name: str, known: Collection[str], noun: str) -> bool:
        if name not in known:
            self.refuse(path, f"there is no {noun} {show(name)}.{did_you_mean(name, known)}")
        return name in known

    def one_of(self, path: Path, given: list[str], keys: Iterable[str]) -> str | None:
        """The only one of several keys that exclude each other."""
        if len(given) > 1:
            self.refuse((*path, given[1]), f'"{given[0]}" and "{given[1]}" exclude each other. Keep one.')
        elif not given and not self.is_damaged(*path):
            self.refuse(path, f"give one of: {', '.join(keys)}.")
        return given[0] if given else None

    def only_with(self, path: Path, spec: Spec, key: str, allowed: bool, partner: str) -> None:
        if (spec.given(key) or spec.given(key + "_")) and not allowed and not self.is_damaged(*path):
            self.refuse((*path, key), f'"{key}" goes only with {partner}. Remove it.')

    def attempt[T](self, path: Path, work: Callable[[], T]) -> T | None:
        try:
            return work()
        except Invalid as error:
            self.refuse(path, str(error))
            return None

    def duration(self, path: Path, text: str, *, least: int = 1) -> int:
        return self.attempt(path, lambda: bounded_duration(text, least)) or least

    def check_within_deadline(self, path: Path, duration: int) -> None:
        if duration > self.deadline:
            cause = (
                f"{format_duration(duration)} outlasts the run's deadline of {format_duration(self.deadline)}"
            )
            self.warn(path, f'{cause}. Raise the workflow\'s own "timeout".')

    def data(self, path: Path, value: Json, names: Names) -> Expr:
        """Any value, in which each text is a template."""
        if isinstance(value, dict):
            return mapping_expr({key: self.data((*path, key), inner, names) for key, inner in value.items()})
        if isinstance(value, list):
            return list_expr([self.data((*path, index), inner, names) for index, inner in enumerate(value)])
        if self.functions:
            return self.functions.values.get(path) or constant(value)
        return (
            compile_template(value, names, self.reporter(path)) if isinstance(value, str) else constant(value)
        )

    def spelled(self, path: Path, value: Json) -> str:
        """Where only text makes sense, `3.10` and `true` mean what was typed."""
        if isinstance(value, int | float):
            return str(value) if self.functions else self.document.spelling(path)
        if not isinstance(value, str):
            self.refuse(path, f"must be text, not {show(value)}. Put it in quotes.")
            return "?"
        return value

    def text(self, path: Path, value: Json, names: Names) -> Expr:
        return text_expr(self.data(path, self.spelled(path, value), names))

    def fit(self, path: Path, value: Expr, wanted: Type) -> Expr:
        """Refuses a value that can never be a `wanted`. Null fails when it runs, unless it is allowed."""
        if value.constant:
            self.check_literal(path, value.literal(), wanted)
        elif why := mismatch(value.type, wanted, value.text):
            self.refuse(path, why)
        if wanted.nullable or (wanted.kind == "any" and not wanted.options):
            return value
        return replace(value, run=value.needed())

    def check_literal(self, path: Path, value: Json, wanted: Type) -> Json:
        try:
            return TypeShape(wanted).check(value, "")
        except Invalid as error:
            for problem in error.problems:
                self.refuse(path, problem.lstrip(".: "))
            return None

    def typed(self, path: Path, value: Json, names: Names, wanted: Type) -> Expr:
        """An argument, which is also checked when it runs. One text may stand for a list of texts."""
        compiled = self.data(path, value, names)
        if wanted.item and wanted.item.kind == compiled.type.kind == "string":
            compiled = list_expr([replace(compiled, run=compiled.needed())])
        if compiled is UNKNOWN:
            return compiled
        run, shape = self.fit(path, compiled, wanted).run, TypeShape(wanted)

        def checked(frame: Frame) -> Json:
            try:
                return shape.check(frame.weigh(run(frame)), compiled.text)
            except Invalid as error:
                raise EvaluationError(str(error)) from None

        return replace(compiled, run=checked, constant=False)

    def condition(self, path: Path, text: str | bool, names: Names, *, gate: bool = False) -> Expr:
        if isinstance(text, bool):
            return constant(text)
        if self.functions:
            return self.functions.values[path]
        return compile_condition(text, names, self.reporter(path), gate=gate)


def bounded_duration(text: str, least: int = 0) -> int:
    duration = parse_duration(text)
    if not least <= duration <= limits.DEADLINE:
        span = f"{format_duration(least)} to {format_duration(limits.DEADLINE)}"
        raise Invalid(f"{show(text)} is out of range. Give a duration from {span}.")
    return duration


def in_order(notes: Mapping[str, int]) -> tuple[str, ...]:
    return tuple(sorted(notes, key=notes.__getitem__))
