"""Bare expressions: `if`, `where` and `reduce`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from jinja2 import nodes

from rouse.authoring.expressions.checker import UNKNOWN, Checker, Names, Report
from rouse.authoring.expressions.runtime import Expr, Frame, Unusable
from rouse.authoring.expressions.syntax import Unparsable, parse_expression
from rouse.authoring.types import BOOLEAN
from rouse.core import limits
from rouse.core.errors import EvaluationError
from rouse.core.values import Json, detached, encode
from rouse.core.workflow import Scope, Value

_MAX_CAPTURED = 64 * limits.KIB


def _compile(text: str, checker: Checker) -> tuple[nodes.Node | None, Expr]:
    try:
        node = parse_expression(text)
    except Unparsable as error:
        checker.report(f"the expression {error}", error.line)
        return None, UNKNOWN
    return node, checker.compile(node)


def compile_expression(text: str, names: Names, report: Report) -> Expr:
    return _compile(text, Checker(names, report))[1]


def compile_condition(text: str, names: Names, report: Report, *, gate: bool = False) -> Expr:
    """Null is false, except as the whole of a gate, which it would skip unnoticed."""
    node, value = _compile(text, Checker(names, report))
    strict = gate and not isinstance(node, nodes.And | nodes.Or)
    run = value.needed(purpose="true or false") if strict else value.run
    return Expr(lambda frame: bool(run(frame)), BOOLEAN, value.text)


@dataclass(frozen=True, slots=True)
class EventCondition:
    """The core's `Where`."""

    text: str
    _test: Value[Json]
    _reads: Mapping[str, Value[Json]]

    def capture(self, scope: Scope) -> Json:
        captured = {}
        for path, read in self._reads.items():
            try:
                captured[path] = read(scope)
            except EvaluationError:
                continue  # an error only if the condition gets as far as reading it
        return bounded_capture(captured)

    def holds(self, captured: Json, event: Mapping[str, Json]) -> bool:
        return bool(self._test({"event": event, "captured": captured or {}}))


def bounded_capture(captured: dict[str, Json]) -> Json:
    if len(data := encode(captured)) > _MAX_CAPTURED:
        raise EvaluationError(
            f'"where" reads {len(data):,} bytes of {", ".join(captured)}; the limit is '
            f"{_MAX_CAPTURED:,}. Compare the event with a smaller value."
        )
    return detached(captured)


def compile_where(text: str, names: Names, report: Report) -> EventCondition:
    checker = _Capturing(names, report)
    test = _compile(text, checker)[1]
    return EventCondition(text.strip(), test.value(), checker.reads)


class _Capturing(Checker):
    """Reads each fixed path into a run from what was captured, and `event` from the event."""

    def __init__(self, names: Names, report: Report) -> None:
        super().__init__(names, report)
        self.reads: dict[str, Value[Json]] = {}

    def compile(self, node: nodes.Node) -> Expr:
        if not self.is_captured(node):
            return super().compile(node)
        value = Checker(self.names, self.report).compile(node)
        # Labels shorten long keys, so two paths may share one.
        path = value.text if "…" not in value.text else f"{value.text} #{len(self.reads)}"
        self.reads[path] = value.value()

        def recall(frame: Frame) -> Json:
            if path not in (captured := frame.scope["captured"]):
                raise Unusable(f"reads {path}, which had no value when the wait began.")
            return captured[path]

        return replace(value, run=recall)

    def is_captured(self, node: nodes.Node) -> bool:
        """Whether this is a fixed path into the run, or the length or an end of one."""
        if isinstance(node, nodes.Filter) and node.name in ("length", "count", "first", "last") and node.node:
            node = node.node
        while isinstance(node, nodes.Getattr | nodes.Getitem):
            if isinstance(node, nodes.Getitem) and not _is_fixed(node.arg):
                return False
            node = node.node
        return isinstance(node, nodes.Name) and node.name in ("state", "steps", "run")


def _is_fixed(key: nodes.Node | None) -> bool:
    if isinstance(key, nodes.Slice):
        return all(map(_is_fixed, (key.start, key.stop, key.step)))
    return key is None or isinstance(key.node if isinstance(key, nodes.Neg) else key, nodes.Const)
