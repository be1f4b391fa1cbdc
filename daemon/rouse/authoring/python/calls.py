"""Calling a workflow's own code, which may raise anything."""

import inspect
import traceback
from collections.abc import Callable

from rouse.authoring.python.text import PLAIN
from rouse.core.errors import EvaluationError, RouseError

MODULE = "_rouse_workflow_"
"""How the name of each workflow's module starts."""


class Interrupted(Exception):
    """Stands for an exception that the engine would not take as the workflow's own."""


def guarded[**P, T](function: Callable[P, T], *, plain: bool = False, in_run: bool = True) -> Callable[P, T]:
    """A function that raises nothing but what fails one run. Outside a run, that is `EvaluationError`."""

    def call(*arguments: P.args, **named: P.kwargs) -> T:
        try:
            with PLAIN.set(plain):
                return function(*arguments, **named)
        except EvaluationError as error:
            raise EvaluationError(f"{_place(error)}{error}") from None
        except BaseException as error:
            if not in_run:
                raise EvaluationError(f"{_place(error)}{described(error)}") from None
            if isinstance(error, RouseError) or not isinstance(error, Exception):
                raise Interrupted(described(error)) from error
            raise

    return call


def truth(answer: object, key: str) -> bool:
    """A coroutine or an uncalled function is always true, which would pass for a yes."""
    if inspect.iscoroutine(answer):
        answer.close()
        raise EvaluationError(f"`{key}` can't be async. Write a plain def.")
    if callable(answer):
        raise EvaluationError(f"`{key}` gave a function. Call it, as in step.outcome(s).")
    return bool(answer)


def described(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()[:2000]


def raised_at(error: BaseException) -> tuple[str, int] | None:
    """The workflow's file, and the last of its lines that the exception passed through."""
    frames = [each for each in traceback.walk_tb(error.__traceback__) if _is_own(each[0].f_globals)]
    return (frames[-1][0].f_code.co_filename.rpartition("@")[0], frames[-1][1]) if frames else None


def calling_line() -> int:
    """The line of the workflow's file that is being run."""
    frame = inspect.currentframe()
    while frame and not _is_own(frame.f_globals):
        frame = frame.f_back
    return frame.f_lineno if frame else 1


def _is_own(names: dict[str, object]) -> bool:
    return str(names.get("__name__")).startswith(MODULE)


def _place(error: BaseException) -> str:
    return f"{at[0]}:{at[1]}: " if (at := raised_at(error)) else ""
