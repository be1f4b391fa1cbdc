"""Expressions that are put together from others: literals, lists, mappings and text."""

from collections.abc import Mapping, Sequence

from rouse.authoring import types
from rouse.authoring.expressions.runtime import Expr, as_text, joined
from rouse.authoring.types import STRING, Type, marked, origins_of, show
from rouse.core.values import Json


def constant(value: Json) -> Expr:
    """Text, a number, a boolean or null."""
    type = types.one_of([value]) if isinstance(value, str | int) else Type(types.kind_of(value))
    return Expr(lambda _: value, type, show(value), constant=True)


def list_expr(items: Sequence[Expr]) -> Expr:
    runs = [item.run for item in items]
    return Expr(
        lambda frame: [frame.weigh(run(frame)) for run in runs],
        types.list_of(types.either(*(item.type for item in items))),
        "the list",
        constant=all(item.constant for item in items),
    )


def mapping_expr(fields: Mapping[str, Expr]) -> Expr:
    runs = {name: value.run for name, value in fields.items()}
    return Expr(
        lambda frame: {name: frame.weigh(run(frame)) for name, run in runs.items()},
        Type("object", fields={name: value.type for name, value in fields.items()}),
        "the mapping",
        constant=all(value.constant for value in fields.values()),
    )


def text_expr(value: Expr) -> Expr:
    needed = value.needed(purpose="text")
    type = marked(STRING, origins_of(value.type))
    constant = value.constant and value.type.kind != "null"
    return Expr(lambda frame: frame.weigh(as_text(needed(frame))), type, value.text, constant)


def concatenated(pieces: Sequence[Expr], text: str) -> Expr:
    """Pieces that each give text, as one."""
    runs = [piece.run for piece in pieces]
    type = marked(STRING, origins_of(*(piece.type for piece in pieces)))
    constant = all(piece.constant for piece in pieces)
    return Expr(lambda frame: joined([run(frame) for run in runs]), type, text, constant)
