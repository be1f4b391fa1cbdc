"""What each action takes and gives: its arguments, the type of its result, and its outcomes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from rouse.authoring.types import (
    ANY,
    BOOLEAN,
    INTEGER,
    NULL,
    NUMBER,
    OUTSIDE,
    STRING,
    Type,
    list_of,
    marked,
    one_of,
    record,
)
from rouse.core.events import GITHUB, ROUSE

_OUTSIDERS = marked(STRING, frozenset({OUTSIDE}))
_UNKNOWN_DATA = marked(ANY, frozenset({OUTSIDE}))

RUN = record({"id": STRING, "url": STRING})


@dataclass(frozen=True, slots=True)
class Ending:
    """How a visit can end."""

    result: Type = NULL
    own: tuple[str, ...] = ()  # outcomes beside those of every step

    @property
    def catchable(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(("failure", *self.own, "exhausted")))

    @property
    def visit(self) -> Type:
        """The type of `steps.NAME`."""
        outcome = one_of(("success", *self.catchable, "skipped"))
        return record({"result": self.result, "outcome": outcome, "visit": INTEGER})


_PROCESS = ("timeout", "lost")

NO_ACTION = Ending()
UNCHECKED = Ending(ANY)
SLEEP = Ending(NULL, ("timeout",))
COMMAND = Ending(record({"summary": STRING, "exit_code": INTEGER}), _PROCESS)
APPROVAL = Ending(record({"by": STRING, "comment": STRING}), ("rejected", "timeout"))
CHECKS = Ending(
    record(
        {
            "sha": STRING,
            "pull_request": INTEGER,
            "total": INTEGER,
            "failed": list_of(record({"name": _OUTSIDERS, "conclusion": STRING, "url": _OUTSIDERS})),
            "reason": _OUTSIDERS,  # may name checks
        }
    ),
    ("cancelled", "no_checks", "needs_approval", "conflict", "head_moved", "closed", "refused", "timeout"),
)


def agent(members: Iterable[str] = ()) -> Ending:
    fields = {"summary": STRING, "cost_usd": NUMBER, "tokens": INTEGER}
    if members := tuple(members):
        fields["pass"] = record({"to": one_of(members), "message": STRING})
    return Ending(record(fields), _PROCESS)


def child(many: bool) -> Ending:
    # Nothing is known of what another workflow puts into its output.
    return Ending(record({"output": list_of(_UNKNOWN_DATA) if many else _UNKNOWN_DATA}), ("timeout",))


_EVENT_DATA = {
    GITHUB: record(
        dict.fromkeys(("repo", "sha", "status", "conclusion", "state", "url", "actor"), STRING)
        | dict.fromkeys(("branch", "name", "label", "command", "environment", "tag"), _OUTSIDERS)
        | dict.fromkeys(("number", "comment_id"), INTEGER)
        | dict.fromkeys(("merged", "draft", "fork", "trusted"), BOOLEAN)
    ),
    ROUSE: record(
        dict.fromkeys(("run", "workflow", "url", "status", "step", "outcome"), STRING)
        | dict.fromkeys(("title", "error", "text", "key"), _OUTSIDERS)
        | {"visit": INTEGER}
    ),
}


def event(source: str) -> Type:
    return record(
        dict.fromkeys(("source", "type", "time", "recorded_at"), STRING)
        | {
            "id": STRING if source in _EVENT_DATA else _OUTSIDERS,
            "subject": STRING if source == ROUSE else _OUTSIDERS,
            "data": _EVENT_DATA.get(source, _UNKNOWN_DATA),
        }
    )


@dataclass(frozen=True, slots=True)
class BuiltIn:
    arguments: Type
    ending: Ending
    writes_workspace: bool = False


def _built_in(arguments: dict[str, Type], result: dict[str, Type], *outcomes: str) -> BuiltIn:
    ending = Ending(record(result) if result else NULL, (*outcomes, *_PROCESS))
    return BuiltIn(record({"repo?": STRING, **arguments}), ending)


BUILT_INS = {
    "github/issue": _built_in(
        {"number": INTEGER, "comment_id?": INTEGER}, {"title": _OUTSIDERS, "text": _OUTSIDERS}
    ),
    "github/pull-request": replace(
        _built_in(
            {"title": STRING, "body?": STRING, "draft?": BOOLEAN},
            {"number": INTEGER, "sha": STRING, "url": STRING, "branch": _OUTSIDERS},
            "no_changes",
            "not_writable",
        ),
        writes_workspace=True,
    ),
    "github/logs": _built_in({"sha": STRING}, {"text": _OUTSIDERS}),
    "github/comment": _built_in({"number": INTEGER, "body": STRING}, {"url": STRING}),
    "github/label": _built_in({"number": INTEGER, "add?": list_of(STRING), "remove?": list_of(STRING)}, {}),
    "github/merge": _built_in(
        {"number": INTEGER, "sha": STRING, "method?": one_of(("merge", "squash", "rebase"))},
        {"sha": STRING},
        "head_moved",
        "not_mergeable",
    ),
}
