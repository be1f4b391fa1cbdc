"""The filters, tests and methods that expressions may use."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from rouse.authoring.expressions.runtime import (
    WORK,
    Unusable,
    as_text,
    bounded,
    check_comparable,
    check_length,
    contains,
    equal,
    joined,
    ordered,
)
from rouse.authoring.types import (
    ANY,
    BOOLEAN,
    INTEGER,
    NUMBER,
    NUMERIC,
    STRING,
    Kind,
    Type,
    either,
    item_of,
    kind_of,
    list_of,
    marked,
    origins_of,
    show,
)
from rouse.core.errors import did_you_mean
from rouse.core.values import Json, encode

type Kinds = tuple[Kind, ...]

TEXT: Kinds = ("string",)
LIST: Kinds = ("list",)
WHOLE: Kinds = ("integer",)
MAPPING: Kinds = ("object",)
SEQUENCE: Kinds = ("string", "list")
SIZED: Kinds = ("string", "list", "object")
ORDERED: Kinds = ("string", *NUMERIC)
NOT_NULL: Kinds = (*SIZED, *NUMERIC, "boolean")
ANYTHING: Kinds = ()


@dataclass(frozen=True, slots=True)
class Function:
    """`call` gets the operand and then the arguments, each already checked to be of its kinds."""

    call: Callable[..., Json]
    operand: Kinds
    returns: Type | Callable[..., Type]  # from the types of the operand and the arguments
    parameters: Mapping[str, Kinds] = field(default_factory=dict)
    defaults: Mapping[str, Json] = field(default_factory=dict)
    walks: bool = True  # false if its cost doesn't depend on the operand's size


def _same(operand: Type, *_: Type) -> Type:
    return operand if operand.kind == "list" else marked(Type(operand.kind), origins_of(operand))


def _item(operand: Type, *_: Type) -> Type:
    return _same(operand) if operand.kind == "string" else item_of(operand)


def _total(operand: Type) -> Type:
    return INTEGER if item_of(operand).kind == "integer" else NUMBER if operand.item else ANY


def _attribute(operand: Type, attribute: Type, *_: Type) -> Type:
    item = item_of(operand)
    if item.kind != "object" or len(attribute.options) != 1:
        return marked(ANY, origins_of(item))
    if (name := attribute.options[0]) not in item.fields:
        raise Unusable(f"has no field {show(name)} in its items.{did_you_mean(str(name), item.fields)}")
    return marked(item.fields[name], item.origins)


def _selected(operand: Type, attribute: Type, test: Type, value: Type) -> Type:
    _attribute(operand, attribute)
    for name in test.options:
        _test(str(name))
    return operand


def _test(name: str) -> Function:
    if name not in TESTS:
        raise Unusable(f"names the unknown test {show(name)}.{did_you_mean(name, TESTS)}")
    return TESTS[name]


def _field(item: Json, name: str) -> Json:
    if item is not None and not isinstance(item, dict):
        raise Unusable(f"needs a list of mappings, but an item is {show(item)}.")
    return None if item is None else item.get(name)


def _select(keep: bool) -> Function:
    def select(items: list[Json], attribute: str, test: str, value: Json) -> list[Json]:
        function = _test(test)
        arguments = [value][: len(function.parameters)]
        if len(items) * (len(encode(value)) >> 6) > WORK:
            raise Unusable("takes too much work. Compare with a smaller value.")
        for kinds in function.parameters.values():
            if kinds and kind_of(value) not in kinds:
                raise Unusable(f"can't use {show(value)} with the test {test}.")

        def holds(found: Json) -> bool:
            fits = not function.operand or kind_of(found) in function.operand
            return fits and function.call(found, *arguments)

        return [item for item in items if holds(_field(item, attribute)) == keep]

    parameters = {"attribute": TEXT, "test": TEXT, "value": ANYTHING}
    return Function(select, LIST, _selected, parameters, {"test": "truthy", "value": None})


def _join(items: list[Json], separator: str) -> str:
    if None in items:
        raise Unusable("has a null item, but text is needed. Leave such items out first.")
    return joined([as_text(item) for item in items], separator)


def _replace(text: str, old: str, new: str) -> str:
    check_length(len(text) + text.count(old) * (len(new) - len(old)))
    return text.replace(old, new)


def _split(text: str, separator: str | None) -> list[str]:
    if separator == "" or not isinstance(separator, str | None):
        raise Unusable("needs text to split at. Give some, or none to split at white space.")
    return text.split(separator, WORK)  # more pieces than that run the meter out


def _truncate(text: str, length: int, end: str) -> str:
    length = max(length, 0)
    return text if len(text) <= length else (text[: max(length - len(end), 0)] + end)[:length]


def _indent(text: str, width: int) -> str:
    check_length(width)
    return _replace(text, "\n", "\n" + " " * width)


def _number(convert: Callable[[Json], Json]) -> Callable[[Json, Json], Json]:
    def number(value: Json, default: Json) -> Json:
        try:
            return bounded(convert(value))
        except ValueError, OverflowError:
            if default is None:
                raise Unusable(f"can't convert {show(value)}. Give a fallback, as in int(0).") from None
            return default

    return number


def _sum(items: list[Json]) -> Json:
    if not set(map(type, items)) <= {int, float}:
        raise Unusable("can only add up numbers.")
    return bounded(sum(items))


def _converted(to: Type) -> Callable[[Type, Type], Type]:
    return lambda _, default: either(to, default)


def _values(operand: Type) -> Type:
    return marked(either(*operand.fields.values()) if operand.fields else ANY, operand.origins)


_SCALAR: Kinds = (*ORDERED, "boolean")
_LENGTH = Function(len, SIZED, INTEGER, walks=False)
_DEFAULT = Function(
    lambda value, fallback, boolean: fallback if value is None or (boolean and not value) else value,
    ANYTHING,
    lambda operand, fallback, _: either(operand, fallback),
    {"value": ANYTHING, "boolean": ("boolean",)},
    {"value": "", "boolean": False},
    walks=False,
)

FILTERS: dict[str, Function] = {
    "abs": Function(lambda number: bounded(abs(number)), NUMERIC, _same),
    "capitalize": Function(str.capitalize, TEXT, STRING),
    "count": _LENGTH,
    "d": _DEFAULT,
    "default": _DEFAULT,
    "first": Function(lambda items: items[0] if items else None, SEQUENCE, _item, walks=False),
    "float": Function(_number(float), _SCALAR, _converted(NUMBER), {"default": ANYTHING}, {"default": None}),
    "indent": Function(_indent, TEXT, STRING, {"width": WHOLE}, {"width": 4}),
    "int": Function(_number(int), _SCALAR, _converted(INTEGER), {"default": ANYTHING}, {"default": None}),
    "items": Function(
        lambda mapping: [list(pair) for pair in mapping.items()], MAPPING, list_of(list_of(ANY))
    ),
    "join": Function(_join, LIST, STRING, {"separator": TEXT}, {"separator": ""}),
    "keys": Function(list, MAPPING, list_of(STRING)),
    "last": Function(lambda items: items[-1] if items else None, SEQUENCE, _item, walks=False),
    "length": _LENGTH,
    "list": Function(list, LIST, _same),
    "lower": Function(str.lower, TEXT, STRING),
    "map": Function(
        lambda items, attribute: [_field(item, attribute) for item in items],
        LIST,
        lambda operand, attribute: list_of(_attribute(operand, attribute)),
        {"attribute": TEXT},
    ),
    "max": Function(lambda items: max(check_comparable(items), default=None), LIST, _item),
    "min": Function(lambda items: min(check_comparable(items), default=None), LIST, _item),
    "rejectattr": _select(keep=False),
    "replace": Function(_replace, TEXT, STRING, {"old": TEXT, "new": TEXT}),
    "reverse": Function(lambda items: items[::-1], SEQUENCE, _same),
    "round": Function(
        lambda number, precision: bounded(round(number, max(-15, min(precision, 15)))),
        NUMERIC,
        _same,
        {"precision": WHOLE},
        {"precision": 0},
    ),
    "selectattr": _select(keep=True),
    "sort": Function(
        lambda items, reverse: sorted(check_comparable(items), reverse=reverse),
        LIST,
        _same,
        {"reverse": ("boolean",)},
        {"reverse": False},
    ),
    "split": Function(_split, TEXT, list_of(STRING), {"separator": ANYTHING}, {"separator": None}),
    "string": Function(as_text, NOT_NULL, STRING),
    "sum": Function(_sum, LIST, _total),
    "tojson": Function(lambda value: encode(value).decode(), ANYTHING, STRING),
    "trim": Function(str.strip, TEXT, STRING),
    "truncate": Function(
        _truncate, TEXT, STRING, {"length": WHOLE, "end": TEXT}, {"length": 255, "end": "..."}
    ),
    "unique": Function(lambda items: list({encode(item): item for item in items}.values()), LIST, _same),
    "upper": Function(str.upper, TEXT, STRING),
    "values": Function(lambda mapping: list(mapping.values()), MAPPING, lambda of: list_of(_values(of))),
}


def _is(*kinds: Kind) -> Function:
    return Function(lambda value: kind_of(value) in kinds, ANYTHING, BOOLEAN, walks=False)


def _against(call: Callable[[Json, Json], bool], operand: Kinds, other: Kinds) -> Function:
    return Function(call, operand, BOOLEAN, {"other": other})


COMPARISONS: dict[str, Function] = {
    "==": _against(equal, ANYTHING, ANYTHING),
    "!=": _against(lambda a, b: not equal(a, b), ANYTHING, ANYTHING),
    "<": _against(ordered(operator.lt), ORDERED, ORDERED),
    "<=": _against(ordered(operator.le), ORDERED, ORDERED),
    ">": _against(ordered(operator.gt), ORDERED, ORDERED),
    ">=": _against(ordered(operator.ge), ORDERED, ORDERED),
    "in": _against(lambda part, whole: contains(whole, part), ANYTHING, SIZED),
    "not in": _against(lambda part, whole: not contains(whole, part), ANYTHING, SIZED),
}

TESTS: dict[str, Function] = {
    "none": _is("null"),
    "null": _is("null"),
    "undefined": _is("null"),
    "defined": _is(*NOT_NULL),
    "string": _is("string"),
    "integer": _is("integer"),
    "number": _is(*NUMERIC),
    "boolean": _is("boolean"),
    "list": _is("list"),
    "mapping": _is("object"),
    "true": Function(lambda value: value is True, ANYTHING, BOOLEAN, walks=False),
    "false": Function(lambda value: value is False, ANYTHING, BOOLEAN, walks=False),
    "truthy": Function(bool, ANYTHING, BOOLEAN, walks=False),
    "even": Function(lambda number: number % 2 == 0, WHOLE, BOOLEAN),
    "odd": Function(lambda number: number % 2 == 1, WHOLE, BOOLEAN),
    "startingwith": _against(str.startswith, TEXT, TEXT),
    "endingwith": _against(str.endswith, TEXT, TEXT),
    "containing": _against(contains, SIZED, ANYTHING),
    "equalto": COMPARISONS["=="],
    "eq": COMPARISONS["=="],
    "ne": COMPARISONS["!="],
    "lt": COMPARISONS["<"],
    "le": COMPARISONS["<="],
    "gt": COMPARISONS[">"],
    "ge": COMPARISONS[">="],
    **COMPARISONS,
}

METHODS: dict[str, Function] = {
    "startswith": TESTS["startingwith"],
    "endswith": TESTS["endingwith"],
    "strip": FILTERS["trim"],
    **{name: FILTERS[name] for name in ("lower", "upper", "split", "replace", "items", "keys", "values")},
}


def _arithmetic(call: Callable[[Json, Json], Json], always: Type | None = None) -> Function:
    def calculate(a: Json, b: Json) -> Json:
        try:
            return bounded(call(a, b))
        except ZeroDivisionError:
            raise Unusable("divides by zero. Test for that first.") from None

    return Function(calculate, NUMERIC, always or _sum_type, {"other": NUMERIC})


def _sum_type(a: Type, b: Type) -> Type:
    both = either(a, b)
    if both.kind == "any" and "any" not in (a.kind, b.kind):
        raise Unusable('adds values of different types. Join text with "~".')
    return _same(both)


def _add(a: Json, b: Json) -> Json:
    if kind_of(a) in NUMERIC and kind_of(b) in NUMERIC:
        return bounded(a + b)
    if type(a) is not type(b):
        raise Unusable(f'can\'t add {show(a)} and {show(b)}. Join text with "~".')
    return a + b


OPERATORS: dict[str, Function] = {
    "+": Function(_add, (*SEQUENCE, *NUMERIC), _sum_type, {"other": (*SEQUENCE, *NUMERIC)}),
    "-": _arithmetic(operator.sub),
    "*": _arithmetic(operator.mul),
    "/": _arithmetic(operator.truediv, NUMBER),
    "//": _arithmetic(operator.floordiv),
    "%": _arithmetic(operator.mod),
}
