"""What a trigger makes of an event or a tick, and the counts that end loops."""

import hashlib
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from rouse.core import limits
from rouse.core.errors import Invalid, RouseError
from rouse.core.events import GITHUB, Event
from rouse.core.run import Run
from rouse.core.updates import check_input
from rouse.core.values import Json
from rouse.core.workflow import Workflow

_KEY_CHARS = 200
_RED = ("failure", "error", "timed_out", "startup_failure")


class Firing(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A run that a trigger asks for. This is a storage format."""

    trigger: int
    key: str
    input: dict[str, Json]
    event: int | None = None
    subjects: tuple[str, ...] = ()
    thread: str | None = None
    chain: tuple[str, ...] = ()


def firing_of(workflow: Workflow, index: int, event: Event | None, chain: tuple[str, ...] = ()) -> Firing:
    """Raises `Invalid` if the trigger's input or key is wrong."""
    trigger = workflow.triggers[index]
    scope = {"event": event.as_value()} if event else {}
    try:
        given = trigger.input(scope)
        checked = check_input(workflow, given)
        key = trigger.key(scope) if trigger.key else msgspec.json.encode(checked, order="sorted").decode()
    except Exception as error:  # a Python workflow's own code may raise anything
        cause = error if isinstance(error, RouseError) else f"{type(error).__name__}: {error}"
        raise Invalid(str(cause)) from None
    if len(key) > _KEY_CHARS:
        key = f"{key[:_KEY_CHARS]}…{hashlib.blake2b(key.encode(), digest_size=8).hexdigest()}"
    if event is None:
        return Firing(trigger=index, key=key, input=given)
    return Firing(
        trigger=index,
        key=key,
        input=given,
        event=event.seq,
        subjects=event.subjects,
        thread=_thread_of(event),
        chain=chain,
    )


def _thread_of(event: Event) -> str | None:
    """Where a loop through GitHub would show, though each of its runs has a key of its own."""
    if event.source != GITHUB or not isinstance(event.data, dict) or not event.subjects:
        return None
    keys = event.subject_keys()
    repo = min(keys, key=len)
    # A busy branch has pushes and green CI all day, so only its red CI counts.
    red = (event.data.get("conclusion") or event.data.get("state")) in _RED
    marks = (f"{repo}#", f"{repo}:") if red else (f"{repo}#",)
    return next((key for key in keys if key.startswith(marks)), None)


def chain_after(run: Run) -> tuple[str, ...]:
    return (*run.origin.chain, run.workflow)


def belongs_to(run: Run, workflow: str) -> bool:
    """Whether this is a run of that workflow, or a child of one at any depth."""
    depth = run.origin.parent.depth if run.origin.parent else 0
    return workflow in chain_after(run)[-1 - depth :]


type GuardKind = Literal["key", "thread", "hour"]


class Guard(NamedTuple):
    """A count: of a key's failures, a thread's runs in a row, or a trigger's runs in its hour."""

    workflow: str
    kind: GuardKind
    name: str
    count: int = 0  # type: ignore[assignment]
    at: int = 0
    paused: str | None = None  # why

    @property
    def until(self) -> int | None:
        """Only the hourly cap lifts by itself."""
        return self.at + limits.HOUR if self.kind == "hour" else None

    def as_of(self, now: int) -> Guard:
        quiet = self.kind == "thread" and not self.paused and now - self.at >= limits.TRIGGER_QUIET
        over = self.until is not None and now >= self.until
        return Guard(self.workflow, self.kind, self.name) if quiet or over else self

    def counted(self, now: int) -> Guard:
        """With one more, and paused if that was the last allowed."""
        count = self.count + 1
        at = self.at if self.kind == "hour" and self.count else now
        most, why = {
            "key": (limits.TRIGGER_FAILURES, f"{count} runs in a row failed for the key {self.name}"),
            "thread": (limits.TRIGGER_STREAK, f"{count} runs in a row on {self.name} look like a loop"),
            "hour": (limits.TRIGGER_RUNS_AN_HOUR, f"{count} runs in an hour is the cap of a trigger"),
        }[self.kind]
        return self._replace(count=count, at=at, paused=why if count >= most else None)
