"""JSON values: what channels, results and events hold."""

from typing import Any

import msgspec

from rouse.core import limits
from rouse.core.errors import Invalid

type Json = Any

encode = msgspec.json.Encoder().encode


def decode(data: bytes | str, what: str) -> Json:
    """Parse JSON from outside. `what` names it in the error."""
    try:
        value = msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Invalid(f"{what} is not valid JSON ({error}). Send JSON in UTF-8.") from None
    check_nesting(value, what)
    return value


def check_nesting(value: Json, what: str) -> None:
    """Refuse a value so deep that a later encoder or validator would run out of stack."""
    level = [value]
    for _ in range(limits.NESTING + 1):
        level = [
            inner
            for outer in level
            if isinstance(outer, (dict, list))
            for inner in (outer.values() if isinstance(outer, dict) else outer)
        ]
        if not level:
            return
    raise Invalid(f"{what} is nested more than {limits.NESTING} levels deep. Flatten it.")


def detached(value: Json) -> Json:
    """A copy that shares nothing with a run's state, just as the log would give it back."""
    return msgspec.json.decode(encode(value))
