"""What a compiled expression needs as it runs: its scope, and a meter that bounds its work."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

from rouse.authoring.types import NOUNS, Kind, Type, kind_of, show
from rouse.core.errors import EvaluationError
from rouse.core.values import Json, encode
from rouse.core.workflow import METER, Scope, Value

WORK = 300_000
"""Units for one evaluation. A unit is one operation in a loop, one item walked, or 64 bytes handled."""

TEXT_CHARS = 4_000_000


class Unusable(Exception):
    """What is wrong with a value. Whoever knows the expression's text puts it in front."""


class Frame:
    __slots__ = ("fuel", "locals", "scope")

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.locals: dict[str, Json] = {}
        self.fuel = WORK

    def spend(self, units: int) -> None:
        self.fuel -= units
        if self.fuel < 0:
            raise Unusable("takes too much work. Use less of the data, such as a slice ([-20:]).")

    def weigh(self, value: Json) -> Json:
        """Pay for reading or keeping all of a value, and give it back."""
        if isinstance(value, str):
            self.spend(len(value) >> 6)
        elif isinstance(value, list | dict):
            self.spend(len(value))
            self.spend(len(encode(value)) >> 6)
        return value

    def copy(self, view: Scope) -> dict[str, Json]:
        self.spend(len(view))
        return dict(view)


type Run = Callable[[Frame], Json]


@dataclass(frozen=True, slots=True)
class Expr:
    run: Run
    type: Type
    text: str  # names it in messages
    constant: bool = False

    def value(self) -> Value[Json]:
        """As the core calls it."""
        run, text = self.run, self.text

        def evaluate(scope: Scope) -> Json:
            frame = Frame(scope)
            try:
                return run(frame)
            except Unusable as error:
                raise EvaluationError(f"{text} {error}") from None
            finally:
                if frame.fuel < WORK and (meter := scope.get(METER)):
                    meter(WORK - frame.fuel)

        return evaluate

    def literal(self) -> Json:
        """A constant's value."""
        return self.value()({})

    def needed(self, kinds: Collection[Kind] = (), purpose: str = "a value") -> Run:
        """Runs it, and refuses null and every kind of value but these."""
        run, text = self.run, self.text

        def checked(frame: Frame) -> Json:
            value = run(frame)
            if value is None:
                raise EvaluationError(
                    f'{text} is null, but {purpose} is needed. Test for it first, or add "| default(…)".'
                )
            if kinds and kind_of(value) not in kinds:
                raise EvaluationError(f"{text} is {show(value)}, but {any_of(kinds)} is needed.")
            return value

        return checked


def any_of(kinds: Collection[Kind]) -> str:
    return " or ".join(NOUNS[kind] for kind in kinds if kind != "integer" or "number" not in kinds)


def as_text(value: Json) -> str:
    """Text stays as it is, and everything else reads as JSON."""
    return value if isinstance(value, str) else encode(value).decode()


def check_length(chars: int) -> None:
    if chars > TEXT_CHARS:
        raise Unusable(f"would be over {TEXT_CHARS:,} characters long. Shorten it with truncate or a slice.")


def joined(pieces: list[str], separator: str = "") -> str:
    check_length(sum(map(len, pieces)) + len(separator) * len(pieces))
    return separator.join(pieces)


def bounded(number: Json) -> Json:
    if not (math.isfinite(number) if isinstance(number, float) else -(2**63) <= number < 2**63):
        raise Unusable("is not a finite 64-bit number.")
    return number


def equal(a: Json, b: Json) -> bool:
    """As in JSON, true is not 1."""
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def contains(whole: Json, part: Json) -> bool:
    if isinstance(whole, list):
        return part in whole if isinstance(part, str) else any(equal(item, part) for item in whole)
    if not isinstance(whole, str | dict):
        raise Unusable(f"looks inside {show(whole)}, but text, a list or a mapping is needed.")
    if not isinstance(part, str):
        raise Unusable(f"looks for {show(part)}, but text is needed.")
    return part in whole


def ordered(compare: Callable[[Json, Json], Json]) -> Callable[[Json, Json], bool]:
    def checked(a: Json, b: Json) -> bool:
        check_comparable([a, b])
        return bool(compare(a, b))

    return checked


def check_comparable(values: list[Json]) -> list[Json]:
    kinds = set(map(type, values))
    if not (kinds <= {int, float} or kinds == {str}):
        raise Unusable("can only put numbers in order, or texts. Convert with int, float or string.")
    return values
