"""Events: news from outside, or from Rouse about its own runs."""

import hashlib
import re

import msgspec

from rouse.core.times import format_instant
from rouse.core.values import Json

GITHUB = "github"
ROUSE = "rouse"

ROUSE_TYPES = (
    "run.succeeded",
    "run.failed",
    "run.cancelled",
    "step.succeeded",
    "step.failed",
    "approval.requested",
    "trigger.paused",
)

_REPOSITORY = re.compile(r"[^#@:]*")


class Event(msgspec.Struct, frozen=True):
    """`seq` is the order of recording; it and `recorded_at` are 0 until the event is stored."""

    id: str
    source: str
    type: str
    subjects: tuple[str, ...] = ()  # the most specific first
    time: str | None = None  # the sender's own, RFC 3339
    data: Json = {}
    seq: int = 0
    recorded_at: int = 0

    def as_value(self) -> dict[str, Json]:
        """What expressions see as `event`, and what a wait gives as its result."""
        recorded_at = format_instant(self.recorded_at)
        return {
            "id": self.id,
            "source": self.source,
            "type": self.type,
            "subject": self.subjects[0] if self.subjects else None,
            "time": self.time or recorded_at,
            "recorded_at": recorded_at,
            "data": self.data,
        }

    def subject_keys(self) -> list[str]:
        return [subject_key(self.source, subject) for subject in self.subjects]

    def digest(self) -> bytes:
        """Tells a true repeat from another event under the same id."""
        data = self.data
        if self.source == GITHUB and isinstance(data, dict):
            # Trust comes from the config, which may change before a redelivery.
            data = data | {"trusted": None}
        content = msgspec.json.encode((self.type, self.subjects, self.time, data), order="sorted")
        return hashlib.blake2b(content, digest_size=12).digest()


def subject_key(source: str, subject: str) -> str:
    """The form in which subjects are compared: GitHub ignores case in owner and repository."""
    if source != GITHUB:
        return subject
    return _REPOSITORY.sub(lambda name: name[0].lower(), subject, count=1)
