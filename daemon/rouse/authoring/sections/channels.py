"""`state`: channels, and the updates that steps and triggers send them."""

from collections.abc import Callable

from rouse.authoring.context import Context
from rouse.authoring.document import Path
from rouse.authoring.expressions.builders import mapping_expr
from rouse.authoring.expressions.checker import Names
from rouse.authoring.expressions.conditions import compile_expression
from rouse.authoring.expressions.runtime import Expr
from rouse.authoring.models import ChannelSpec
from rouse.authoring.shapes import BatchShape, TypeShape
from rouse.authoring.types import ANY, OUTSIDE, Type, list_of, marked, nullable, origins_of, parse_type
from rouse.core.errors import EvaluationError, Invalid
from rouse.core.values import Json
from rouse.core.workflow import Channel

_KINDS = {"input": "input", "last": "last", "list": "list_", "reduce": "reduce"}


def compile_channel(context: Context, name: str, spec: ChannelSpec) -> tuple[Channel, Type]:
    """The channel, and the type of its value."""
    path = ("state", name)
    context.check_name(path, name, "channel")
    if context.functions:
        return context.functions.channels[path], ANY
    kind = context.one_of(path, [key for key, field in _KINDS.items() if spec.given(field)], _KINDS)
    if kind:
        for key in ("default", "untrusted"):
            context.only_with(path, spec, key, kind == "input", '"input"')
        context.only_with(path, spec, "initial", kind in ("last", "reduce"), '"last" or "reduce"')
        for key in ("type", "update"):
            context.only_with(path, spec, key, kind == "reduce", '"reduce"')

    def declared(key: str, declaration: Json) -> Type:
        return parse_type(declaration, lambda inner, message: context.refuse((*path, key, *inner), message))

    def initial(key: str, value: Json, type: Type) -> Json:
        return None if value is None else context.check_literal((*path, key), value, type)

    match kind:
        case "input":
            type = declared("input", spec.input)
            default = initial("default", spec.default, type)
            if spec.given("default") and spec.default is None:
                type = nullable(type)
            if spec.untrusted:
                type = marked(type, frozenset({OUTSIDE}))
            required = not spec.given("default")
            return Channel(kind="input", update=TypeShape(type), initial=default, required=required), type
        case "last":
            type = declared("last", spec.last)
            return Channel(
                kind="last", update=TypeShape(type), initial=initial("initial", spec.initial, type)
            ), type
        case "list":
            type = declared("list", spec.list_)
            return Channel(kind="list", update=BatchShape.of(type), initial=[]), list_of(type)
        case "reduce":
            for key in ("type", "initial"):
                if not spec.given(key) and not context.is_damaged(*path):
                    context.refuse(path, f'a channel with "reduce" needs "{key}". Add it.')
            type = declared("type", spec.type) if spec.given("type") else ANY
            update = declared("update", spec.update) if spec.given("update") else type
            reduce = _reducer(context, name, spec.reduce or "", type, update)
            start = initial("initial", spec.initial, type)
            return Channel(kind="reduce", update=TypeShape(update), initial=start, reduce=reduce), type
        case _:
            return Channel(kind="input", update=TypeShape(ANY)), ANY


def _reducer(
    context: Context, name: str, text: str, type: Type, update: Type
) -> Callable[[Json, Json], Json]:
    path = ("state", name, "reduce")
    only = 'a reducer sees only "current" and "update".'
    names = Names({"current": type, "update": update}, dict.fromkeys(("state", "steps", "run"), only))
    evaluate = context.fit(path, compile_expression(text, names, context.reporter(path)), type).value()
    shape = TypeShape(type)

    def reduce(current: Json, update: Json) -> Json:
        try:
            return shape.check(evaluate({"current": current, "update": update}), "its result")
        except (Invalid, EvaluationError) as error:
            raise EvaluationError(f"the reducer of state.{name} failed: {error}") from None

    return reduce


def compile_update(
    context: Context, path: Path, name: str, value: Json, names: Names, *, as_input: bool = False
) -> Expr:
    """A value for one of this workflow's channels."""
    compiled = context.data(path, value, names)
    context.flows.add(origins_of(compiled.type), name)
    return context.fit(path, compiled, update_type(context.channels[name], compiled.type, as_input=as_input))


def update_type(channel: Channel, given: Type, *, as_input: bool) -> Type:
    match channel.update:
        case TypeShape(type=type):
            # As an input, null asks for the default.
            return nullable(type) if as_input and not channel.required else type
        case BatchShape(item=item, batch=batch):
            return batch.type if "list" in (given.kind, item.type.kind) else item.type
        case _:
            return ANY


def expects_outsiders(channel: Channel) -> bool:
    return isinstance(channel.update, TypeShape) and OUTSIDE in channel.update.type.origins


def check_input_names(
    context: Context, path: Path, given: dict[str, Json], of: dict[str, Channel]
) -> list[str]:
    """Refuses unknown and missing inputs, and gives back the names that are right."""
    inputs = {name: channel for name, channel in of.items() if channel.kind == "input"}
    for name, channel in inputs.items():
        if channel.required and name not in given and not context.is_damaged(*path[:-1]):
            context.refuse(
                path, f'the input "{name}" is missing. Give it here, or give its channel a default.'
            )
    return [name for name in given if context.is_known((*path, name), name, inputs, "input")]


def compile_input(context: Context, path: Path, given: dict[str, Json], names: Names) -> Expr:
    """A trigger's input."""
    known = check_input_names(context, path, given, context.channels)
    return mapping_expr(
        {
            name: compile_update(context, (*path, name), name, given[name], names, as_input=True)
            for name in known
        }
    )
