"""Errors whose messages are written for users: each names the cause and the remedy."""

import difflib
from collections.abc import Iterable


class RouseError(Exception):
    """`code` is the API's stable name for this kind of error."""

    code = "error"


class Invalid(RouseError):
    """Wrong input, with every problem found."""

    code = "invalid"

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class NotFound(RouseError):
    code = "not_found"


class Conflict(RouseError):
    """The request is well formed, but what is stored rules it out."""

    code = "conflict"


class TooLarge(RouseError):
    code = "too_large"


class Unavailable(RouseError):
    """Nothing was stored, and the same request may work later."""

    code = "unavailable"


class EvaluationError(RouseError):
    """An expression has no usable value. It fails the step that asked."""

    code = "invalid"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to "no such name", with its leading space."""
    names = list(known)
    if close := difflib.get_close_matches(name[:200], names, n=1):
        return f' Did you mean "{close[0]}"?'
    if not names:
        return " There are none."
    return f" Use one of: {', '.join(names[:12])}{', …' if len(names) > 12 else ''}."
