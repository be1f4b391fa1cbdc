"""Event filters, for waits and for triggers."""

import ast
import linecache
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any, Self

from rouse.authoring import teams
from rouse.authoring.document import Path
from rouse.authoring.expressions.conditions import bounded_capture
from rouse.authoring.python.calls import guarded, truth
from rouse.authoring.python.outline import Outline
from rouse.authoring.python.results import Event, Source
from rouse.authoring.python.state import AnyChannel, Input, State
from rouse.authoring.python.steps import Team, Visited, names
from rouse.core import workflow as core
from rouse.core.errors import EvaluationError, Invalid
from rouse.core.values import Json

_SHOWN_CHARS = 1000


def put_filter(outline: Outline, path: Path, source: Source[Any], type: object, anyone: bool) -> None:
    if not isinstance(source, Source):
        raise Invalid(f'the source must be GITHUB, ROUSE or Source("name"), not {source!r}.')
    types = list(type) if isinstance(type, tuple) else type
    outline.options(path, source=source.name, type=types, **{"from": "anyone" if anyone else None})


class Condition:
    """The core's `Where`. A waiting run is not in memory, so what the function names of it is kept."""

    def __init__(
        self, function: Callable[..., object], source: Source[Any], state: type[State] | None
    ) -> None:
        if not isinstance(function, FunctionType):
            raise Invalid("`where` takes a function or a lambda.")
        self.text = _source(function)[:_SHOWN_CHARS]
        self._function, self._source, self._state = function, source, state

    def capture(self, scope: core.Scope) -> Json:
        if self._state is None:
            return None
        captured = {}
        for part in _named(self._function, self._state):
            if isinstance(part, AnyChannel):
                captured[f"state.{part.name}"] = scope["state"].get(part.name)
            if isinstance(part, Visited):
                captured[f"steps.{part._key}"] = scope["steps"][part._key]
            if isinstance(part, Team):
                captured[f"state.{teams.NEXT_AGENT}"] = scope["state"][teams.NEXT_AGENT]
        return bounded_capture({**captured, "run": scope["run"]})

    def holds(self, captured: Json, event: Mapping[str, Json]) -> bool:
        def test() -> bool:
            heard = Event(event, "event", self._source)
            if self._state is None:
                return truth(self._function(heard), "where")
            kept = {name: _Kept(name, captured) for name in ("state", "steps")}
            return truth(self._function(self._state({**kept, "run": captured["run"]}), heard), "where")

        return guarded(test, plain=True, in_run=False)()


def _source(function: FunctionType) -> str:
    """Its body, which pages show and replay compares. So it has no line number, layout or comment."""
    code = function.__code__
    last = max((line or 0, column or 0) for line, _, column, _ in code.co_positions())
    for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))):
        if not (isinstance(node, ast.Lambda | ast.FunctionDef) and node.lineno == code.co_firstlineno):
            continue
        if isinstance(node, ast.FunctionDef):
            body = node.body[bool(ast.get_docstring(node)) :]
            return "\n".join(map(ast.unparse, body)).removeprefix("return ")
        # A line may hold several.
        if (node.lineno, node.col_offset) <= last <= (node.end_lineno, node.end_col_offset):
            return ast.unparse(node.body)
    return function.__name__


class _Kept:
    def __init__(self, prefix: str, captured: dict[str, Json]) -> None:
        self._prefix, self._captured = prefix, captured

    def __getitem__(self, name: str) -> Json:
        if (path := f"{self._prefix}.{name}") not in self._captured:
            raise EvaluationError(f"{path} was not kept when the wait began. Name it in `where` itself.")
        return self._captured[path]


def _named(function: FunctionType, state: type[State]) -> Iterator[object]:
    """What a function names, and what the functions of its own file that it names do."""
    seen, stack = {function}, [function]
    while stack:
        current = stack.pop()
        words = sorted(set(_words(current.__code__)))
        parts = [current.__globals__.get(word) for word in words]
        parts += [getattr(state, word, None) for word in words]
        parts += [cell.cell_contents for cell in current.__closure__ or ()]
        for part in (*parts, *(current.__defaults__ or ())):
            part = part.fget if isinstance(part, property) else part
            if not isinstance(part, FunctionType):
                yield part
            elif part not in seen and part.__globals__ is function.__globals__:
                seen.add(part)
                stack.append(part)


def _words(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        elif isinstance(constant, str):
            yield constant


class Trigger[E]:
    """Starts runs. E is the event; a schedule has none."""

    def __init__(self, outline: Outline, source: Source[Any] | None) -> None:
        triggers = outline.document.data.setdefault("on", [])
        self._outline, self._source = outline, source
        self._path: Path = ("on", len(triggers))
        triggers.append({})
        outline.put((*self._path, "input"), {})

    def _event(self, scope: core.Scope) -> tuple[object]:
        return (self._source and Event(scope["event"], "event", self._source),)

    def input[V](self, channel: Input[V], value: Callable[[E], V | None] | V) -> Self:
        """One input of the run. None asks for its default."""
        names("input", [channel], AnyChannel)
        self._outline.update((*self._path, "input"), channel, value, self._event, in_run=False)
        return self
