"""What a wait listens for, with every value from the run's state already bound, and what matches it."""

from collections.abc import Mapping

from msgspec import Struct

from rouse.core.errors import EvaluationError
from rouse.core.events import GITHUB, Event, subject_key
from rouse.core.values import Json
from rouse.core.workflow import Where

_SPEECH = frozenset(
    {
        "commit_comment",
        "discussion_comment",
        "issue_comment",
        "pull_request_review",
        "pull_request_review_comment",
        "pull_request_review_thread",
    }
)


class _Subscription(Struct, frozen=True, omit_defaults=True, kw_only=True, tag_field="kind"):
    pass


class ForEvent(_Subscription, frozen=True, tag="event"):
    source: str
    types: tuple[str, ...]
    after: int  # only events recorded after this one count
    subject: str | None = None
    where: str | None = None
    captured: Json = None
    anyone: bool = False

    def is_about(self, event: Event) -> bool:
        return (
            event.seq > self.after
            and event.source == self.source
            and event.type in self.types
            and has_subject(event, self.subject)
        )


class ForApproval(_Subscription, frozen=True, tag="approval"):
    text: str


class ForTime(_Subscription, frozen=True, tag="sleep"):
    until: int


class ForChecks(_Subscription, frozen=True, tag="checks"):
    repo: str
    sha: str | None = None
    pull_request: int | None = None
    require: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    settle: int = 0

    @property
    def subject(self) -> str:
        return f"{self.repo}#{self.pull_request}" if self.pull_request else f"{self.repo}@{self.sha}"


type Subscription = ForEvent | ForApproval | ForTime | ForChecks


def has_subject(event: Event, subject: str | None) -> bool:
    return subject is None or subject_key(event.source, subject) in event.subject_keys()


def is_speech(event: Event) -> bool:
    """Whether anyone at all could have caused this event by writing something."""
    return event.source == GITHUB and event.type.partition(".")[0] in _SPEECH


def objection(event: Event, where: Where | None, captured: Json, *, trusted_only: bool) -> str | None:
    """Why an event of the right source, type and subject still doesn't match, or None if it does."""
    data: Mapping[str, Json] = event.data if event.source == GITHUB and isinstance(event.data, dict) else {}
    if data.get("own"):
        return "it is Rouse's own comment"
    try:
        if where and not where.holds(captured, event.as_value()):
            return f"the condition is false: {where.text}"
    except EvaluationError as error:
        return f"the condition could not be worked out: {error}"
    if trusted_only and event.source == GITHUB and not data.get("trusted"):
        sender = data.get("actor") or "the sender"
        return f"{sender} is not trusted: add them to github.trusted, or say `from: anyone`"
    return None
