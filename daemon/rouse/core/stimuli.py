"""Everything that can happen to a run that has started."""

from msgspec import Struct

from rouse.core.events import Event
from rouse.core.jobs import LOCAL, Report
from rouse.core.records import Ending
from rouse.core.values import Json


class Heard(Struct, frozen=True):
    event: Event
    step: str | None = None  # only this wait, which is looking back


class Due(Struct, frozen=True):
    """The run's alarm may have come."""


class Granted(Struct, frozen=True):
    """A slot is free for a step that `launchable` named."""

    step: str
    boot: str
    executor: str = LOCAL


class Reported(Struct, frozen=True):
    step: str
    visit: int
    attempt: int
    report: Report


class Answered(Struct, frozen=True, kw_only=True):
    step: str
    visit: int
    approved: bool
    by: str
    comment: str | None = None
    updates: Json = None


class Judged(Struct, frozen=True, kw_only=True):
    """The verdict for one `checks` entry of a wait."""

    step: str
    visit: int
    attempt: int
    entry: str
    outcome: str
    result: Json
    error: str | None = None


class Progressed(Struct, frozen=True, kw_only=True):
    step: str
    visit: int
    attempt: int
    note: str
    node: str | None = None  # as in `Whereabouts`
    since: int | None = None


class ChildFinished(Struct, frozen=True, kw_only=True):
    step: str
    index: int
    child: str
    status: Ending
    output: Json = None
    error: str | None = None
    cost_usd: float | None = None  # beyond what `ChildCharged` has told


class ChildCharged(Struct, frozen=True, kw_only=True):
    """A child run has spent this much more."""

    step: str
    child: str
    cost_usd: float


class Cancel(Struct, frozen=True):
    reason: str = "Cancelled on request"
    status: Ending = "cancelled"


class Pause(Struct, frozen=True):
    pass


class Resume(Struct, frozen=True):
    pass


class Retry(Struct, frozen=True):
    step: str | None = None


type Request = Answered | Cancel | Pause | Resume | Retry
"""What a person asks for, which may be refused."""

type Stimulus = (
    Heard | Due | Granted | Reported | Judged | Progressed | ChildFinished | ChildCharged | Request
)

CONTROLS: dict[str, Request] = {"cancel": Cancel(), "pause": Pause(), "resume": Resume()}
