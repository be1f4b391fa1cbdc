"""Types: what a channel is declared to hold, and what an expression is known to give."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Literal

from rouse.core.errors import did_you_mean
from rouse.core.values import Json

type Kind = Literal["string", "integer", "number", "boolean", "null", "list", "object", "any"]

OUTSIDE = "outside"
"""The origin of outsiders' text. Every other origin is a channel, written `state.NAME`."""


@dataclass(frozen=True)
class Type:
    kind: Kind
    item: Type | None = None  # of a list
    fields: Mapping[str, Type] = field(default_factory=dict)
    optional: frozenset[str] = frozenset()  # fields that may be left out
    options: tuple[Json, ...] = ()  # if any, the only values that it can have
    nullable: bool = False  # heeded where values are checked; an expression may always give null
    origins: frozenset[str] = frozenset()  # where the text in it comes from

    @cached_property
    def all_origins(self) -> frozenset[str]:
        """With those of its parts. Numbers and fixed choices carry no text."""
        if self.options or self.kind not in ("string", "list", "object", "any"):
            return frozenset()
        return self.origins | origins_of(*self.fields.values(), self.item or NULL)


STRING = Type("string")
INTEGER = Type("integer")
NUMBER = Type("number")
BOOLEAN = Type("boolean")
NULL = Type("null")
ANY = Type("any")

NUMERIC: tuple[Kind, ...] = ("integer", "number")
_NAMED: dict[str, Type] = {type.kind: type for type in (STRING, INTEGER, NUMBER, BOOLEAN, ANY)}
_KINDS: dict[type, Kind] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "list",
    type(None): "null",
}
NOUNS: dict[Kind, str] = {
    "string": "text",
    "integer": "an integer",
    "number": "a number",
    "boolean": "true or false",
    "null": "null",
    "list": "a list",
    "object": "a mapping",
    "any": "any value",
}


def list_of(item: Type) -> Type:
    return Type("list", item=item)


def record(fields: Mapping[str, Type]) -> Type:
    """A field whose name ends in `?` may be left out or null."""
    return Type(
        "object",
        fields={
            name.removesuffix("?"): nullable(of) if name[-1:] == "?" else of for name, of in fields.items()
        },
        optional=frozenset(name[:-1] for name in fields if name.endswith("?")),
    )


def one_of(options: Iterable[Json]) -> Type:
    options = tuple(options)
    kinds = {kind_of(option) for option in options}
    return Type(kinds.pop() if len(kinds) == 1 else "any", options=options)


def nullable(type: Type) -> Type:
    return replace(type, nullable=True)


def kind_of(value: Json) -> Kind:
    return _KINDS.get(type(value), "object")


def show(value: Json) -> str:
    """A value, short enough for a message."""
    if isinstance(value, str):
        return json.dumps(value if len(value) <= 40 else value[:40] + "…", ensure_ascii=False)
    if (kind := kind_of(value)) in ("list", "object"):
        return NOUNS[kind]
    return json.dumps(value) if kind != "integer" or abs(value) < 2**128 else "a huge number"


def describe(type: Type) -> str:
    if type.options:
        listed = ", ".join(map(show, type.options[:12]))
        return f"one of {listed}" if len(type.options) > 1 else listed
    return NOUNS[type.kind]


def marked(type: Type, origins: frozenset[str]) -> Type:
    return type if origins <= type.origins else replace(type, origins=type.origins | origins)


def origins_of(*types: Type) -> frozenset[str]:
    return frozenset[str]().union(*(type.all_origins for type in types))


def item_of(type: Type) -> Type:
    return marked(type.item or ANY, type.origins)


def either(*types: Type) -> Type:
    """The type of a value that has one of these types."""
    return reduce(_either, types, NULL)


def _either(a: Type, b: Type) -> Type:
    if a is b or a.kind == "null" or b.kind == "null":
        return b if a.kind == "null" else a
    if a.kind != b.kind:
        return NUMBER if a.kind in NUMERIC and b.kind in NUMERIC else Type("any", origins=origins_of(a, b))
    return Type(
        a.kind,
        item=_either(a.item, b.item) if a.item and b.item else None,
        fields={
            name: _either(a.fields.get(name, NULL), b.fields.get(name, NULL))
            for name in {**a.fields, **b.fields}
        },
        options=(*a.options, *b.options) if a.options and b.options and len(a.options) < 256 else (),
        origins=a.origins | b.origins,
    )


def mismatch(given: Type, wanted: Type, what: str) -> str | None:
    """Why `what`, of type `given`, can never be a `wanted`. None if it may be."""
    if given.options and wanted.options and not set(given.options) & set(wanted.options):
        return f"{what} must be {describe(wanted)}."
    if given.kind in ("any", "null") or wanted.kind == "any":
        return None
    if given.kind != wanted.kind and (given.kind, wanted.kind) != ("integer", "number"):
        remedy = {"string": '"| string" or quotes', "integer": '"| int"', "number": '"| float"'}.get(
            wanted.kind
        )
        convert = f" Convert it with {remedy}." if remedy else ""
        return f"{what} is {NOUNS[given.kind]}, but {NOUNS[wanted.kind]} is needed.{convert}"
    if given.item and wanted.item:
        return mismatch(given.item, wanted.item, f"an item of {what}")
    for name, inner in given.fields.items():
        if name not in wanted.fields:
            return f'{what} has the unknown field "{name}".{did_you_mean(name, wanted.fields)}'
        if why := mismatch(inner, wanted.fields[name], f'"{name}" of {what}'):
            return why
    if missing := [
        name for name in wanted.fields if name not in given.fields and name not in wanted.optional
    ]:
        return f'{what} lacks the field "{missing[0]}". Add it.'
    return None


def parse_type(declared: Json, refuse: Callable[[tuple[str | int, ...], str], None]) -> Type:
    """The type that a declaration names. A wrong part is reported by its path, and counts as `any`."""

    def parse(part: Json, path: tuple[str | int, ...]) -> Type:
        match part:
            case str() if part in _NAMED:
                return _NAMED[part]
            case str():
                refuse(path, f"{show(part)} is not a type.{did_you_mean(part, _NAMED)}")
            case [item]:
                return list_of(parse(item, (*path, 0)))
            case list():
                refuse(
                    path, "a list type has one item, as in [string]. For a choice, write {one_of: [a, b]}."
                )
            case {"one_of": options} if len(part) == 1:
                if isinstance(options, list) and options and all(isinstance(o, str | int) for o in options):
                    return one_of(options)
                refuse(path, "one_of takes a list of texts, integers or booleans, as in {one_of: [a, b]}.")
            case dict() if part:
                for name in part:
                    if name.endswith("?") and name[:-1] in part:
                        refuse((*path, name), "this field is declared twice. Keep one.")
                return record({name: parse(inner, (*path, name)) for name, inner in part.items()})
            case _:
                refuse(
                    path, f"expected a type: {', '.join(_NAMED)}, [T], {{field: T}} or {{one_of: [a, b]}}."
                )
        return ANY

    return parse(declared, ())
