"""A Python workflow as the data that a YAML file would hold, with its functions set aside by path."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from string.templatelib import Interpolation, Template
from typing import Any

from rouse.authoring.context import Functions
from rouse.authoring.document import Document, Path
from rouse.authoring.expressions.builders import constant, text_expr
from rouse.authoring.expressions.runtime import Expr
from rouse.authoring.python.calls import calling_line, guarded
from rouse.authoring.python.codec import to_json
from rouse.authoring.python.state import Channel, State
from rouse.authoring.python.text import PLAIN, Secret
from rouse.authoring.types import ANY
from rouse.core import jobs
from rouse.core import workflow as core
from rouse.core.errors import EvaluationError, Invalid
from rouse.core.values import Json

STAND_IN = "(a function)"


@dataclass(slots=True)
class Outline:
    state: type[State]
    document: Document = field(default_factory=lambda: Document("", {"state": {}, "steps": {}}))
    functions: Functions = field(default_factory=Functions)
    bare_routers: set[Path] = field(default_factory=set)  # still to be given their function

    def put(self, path: Path, value: Json) -> None:
        holder = self.document.data
        for key in path[:-1]:
            holder = holder.setdefault(key, {}) if isinstance(holder, dict) else holder[key]
        if path[-1] in holder:
            where = ".".join(map(str, path))
            raise Invalid(f"{where} is given twice, first on line {self.document.line(path)}. Keep one.")
        holder[path[-1]] = value
        self.document.note(path, calling_line())

    def options(self, path: Path, **options: object) -> None:
        """Values that are fixed when the file loads. None stands for the default."""
        for key, value in options.items():
            if value is not None:
                self.put((*path, key), _duration(value))

    def values(self, path: Path, *, in_run: bool = True, **values: object) -> None:
        """Values that may be functions of the state, and that reach no prompt."""
        for key, value in values.items():
            if value is not None:
                self.put((*path, key), self.value((*path, key), value, in_run=in_run))

    def value(self, path: Path, value: object, *, plain: bool = True, in_run: bool = True) -> Json:
        if callable(value):
            return self.computed(
                path, lambda scope: to_json(_duration(value(self.state(scope)))), plain=plain, in_run=in_run
            )
        with PLAIN.set(plain):
            return to_json(_duration(value))

    def computed(self, path: Path, function: core.Value[Json], *, plain: bool, in_run: bool = True) -> str:
        self.functions.values[path] = _expression(path, guarded(function, plain=plain, in_run=in_run))
        return STAND_IN

    def update(
        self,
        path: Path,
        channel: Channel[Any, Any],
        value: object,
        arguments: Callable[[core.Scope], tuple[object, ...]],
        *,
        in_run: bool = True,
    ) -> None:
        """A value for a channel, or a function that gives one."""
        path = (*path, channel.name)
        if not callable(value):
            self.put(path, channel._encode(value))
            return

        def encoded(scope: core.Scope) -> Json:
            update = value(*arguments(scope))
            try:
                return channel._encode(update)
            except Invalid as error:
                raise EvaluationError(str(error)) from None

        self.put(path, self.computed(path, encoded, plain=False, in_run=in_run))

    def environment(self, path: Path, env: Mapping[str, object]) -> None:
        for name, value in env.items():
            at = (*path, name)
            pieces = map(_unwrapped, value) if isinstance(value, Template) else [value]
            self.functions.variables[at] = [self._piece(at, piece) for piece in pieces]
            self.put(at, STAND_IN)

    def _piece(self, path: Path, piece: object) -> Expr | jobs.Secret:
        if isinstance(piece, Secret):
            return jobs.Secret(piece.name)
        value = self.value(path, piece)
        return text_expr(self.functions.values.pop(path) if callable(piece) else constant(value))


def _unwrapped(part: str | Interpolation[Any]) -> object:
    if isinstance(part, str):
        return part
    return part.value if isinstance(part.value, Secret) or callable(part.value) else Template(part)


def _expression(path: Path, function: core.Value[Json]) -> Expr:
    return Expr(lambda frame: function(frame.scope), ANY, ".".join(map(str, path)))


def _duration(value: object) -> object:
    return f"{value // timedelta(milliseconds=1)}ms" if isinstance(value, timedelta) else value
