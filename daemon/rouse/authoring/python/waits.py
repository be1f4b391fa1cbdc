"""What a step can wait for."""

from collections.abc import Callable, Sequence
from typing import Any

from rouse.authoring.document import Path
from rouse.authoring.python.events import Condition, put_filter
from rouse.authoring.python.outline import Outline
from rouse.authoring.python.results import ApprovalResult, ChecksResult, Event, Source
from rouse.authoring.python.state import State
from rouse.authoring.python.steps import Duration, Loader, Step, Text, Value, names, nothing, viewed


class Wait[R]:
    """Something to wait for, whose result is an R. `Workflow.wait` makes a step of it."""

    def __init__(self, put: Callable[[Path], None], load: Loader[R]) -> None:
        self._put, self._load = put, load


class Waits[S: State]:
    _outline: Outline

    def event[D](
        self,
        source: Source[D],
        type: str | Sequence[str],
        *,
        subject: Text[S] | None = None,
        where: Callable[[S, Event[D]], bool] | None = None,
        since: Step | None = None,
        from_anyone: bool = False,
    ) -> Wait[Event[D]]:
        """An event. `where` sees the state as it was when the wait began."""
        outline = self._outline

        def put(path: Path) -> None:
            path = (*path, "event")
            put_filter(outline, path, source, type, from_anyone)
            outline.values(path, subject=subject)
            outline.options(path, since=since and names("since", [since], Step)[0])
            if where is not None:
                outline.functions.filters[*path, "where"] = Condition(where, source, outline.state)

        return Wait(put, viewed(lambda value, path: Event(value, path, source)))

    def checks(
        self,
        *,
        sha: Text[S] | None = None,
        pull_request: Value[S, int] | None = None,
        repo: Text[S] | None = None,
        require: Value[S, Sequence[str]] | None = None,
        ignore: Value[S, Sequence[str]] | None = None,
        settle: Duration = "30s",
    ) -> Wait[ChecksResult]:
        """All CI of one commit."""

        def put(path: Path) -> None:
            path = (*path, "checks")
            given: dict[str, Any] = {"sha": sha, "pull_request": pull_request, "repo": repo}
            self._outline.options(path, settle=settle)
            self._outline.values(path, require=require, ignore=ignore, **given)

        return Wait(put, viewed(ChecksResult))

    def approval(self, question: Text[S]) -> Wait[ApprovalResult]:
        """A person's answer."""
        return Wait(lambda path: self._outline.values(path, approval=question), viewed(ApprovalResult))

    def timer(self, duration: Value[S, Duration]) -> Wait[None]:
        """An entry for `wait_any` that wins after this long."""
        return Wait(lambda path: self._outline.values(path, sleep=duration), nothing)
