"""The entries of a run's log. This is a storage format: fields may be added, never renamed or retyped.

Records hold what was decided, so folding them needs no router, condition or template.
`cursor` is the `seq` of the newest event recorded at that moment.
"""

from typing import Literal

from msgspec import Struct

from rouse.core.jobs import LOCAL, Job, Workspace
from rouse.core.subscriptions import Subscription
from rouse.core.values import Json

type Ending = Literal["succeeded", "failed", "cancelled"]


class Parent(Struct, frozen=True):
    run: str
    step: str
    index: int
    depth: int


class Cause(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The trigger that started a run."""

    trigger: int  # its place in `on`
    key: str
    event: int | None = None  # the event's seq; None for cron
    subjects: tuple[str, ...] = ()


class Origin(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Where a run comes from."""

    definition: str  # the digest of the workflow's source
    posted: bool = False
    parent: Parent | None = None
    cause: Cause | None = None
    chain: tuple[str, ...] = ()  # the workflows whose runs led to this one, oldest first


class _Record(Struct, frozen=True, omit_defaults=True, kw_only=True, tag_field="type"):
    at: int


class RunStarted(_Record, frozen=True, kw_only=True, tag="run.started"):
    run: str
    workflow: str
    origin: Origin
    input: dict[str, Json]
    ready: tuple[str, ...]
    called: tuple[str, ...] = ()  # in `start`, but with needs
    cursor: int
    deadline: int
    title: str | None = None
    workspace: Workspace | None = None
    budget_usd: float | None = None


class VisitStarted(_Record, frozen=True, kw_only=True, tag="visit.started"):
    step: str
    visit: int
    cursor: int
    team: str | None = None


class Subscribed(_Record, frozen=True, kw_only=True, tag="wait.started"):
    step: str
    subscriptions: dict[str, Subscription]
    since: int
    deadline: int | None = None


class Queued(_Record, frozen=True, kw_only=True, tag="attempt.queued"):
    step: str
    job: Job


class Launched(_Record, frozen=True, kw_only=True, tag="attempt.started"):
    """The order to launch. The attempt holds a slot from here until `Exited`.

    On a cluster the step stays queued, with no deadline, until a `Noted` names its node.
    """

    step: str
    boot: str
    deadline: int | None = None
    executor: str = LOCAL


class Exited(_Record, frozen=True, kw_only=True, tag="attempt.ended"):
    step: str
    outcome: str
    cost_usd: float | None = None


class Deferred(_Record, frozen=True, kw_only=True, tag="attempt.deferred"):
    """The attempt is over, and the visit will have another."""

    step: str
    reason: Literal["retry", "resume", "usage_limit"]
    outcome: str
    until: int
    error: str | None = None


class Delegated(_Record, frozen=True, kw_only=True, tag="step.delegated"):
    """A team or child runs take over. Without `inputs`, children that succeeded are not repeated."""

    step: str
    deadline: int | None = None
    inputs: list[dict[str, Json]] | None = None


class ChildStarted(_Record, frozen=True, kw_only=True, tag="child.started"):
    step: str
    index: int
    child: str


class ChildEnded(_Record, frozen=True, kw_only=True, tag="child.ended"):
    step: str
    index: int
    status: Ending
    output: Json = None
    error: str | None = None
    cost_usd: float | None = None  # beyond what `ChildSpent` has counted


class ChildSpent(_Record, frozen=True, kw_only=True, tag="child.spent"):
    step: str
    child: str
    cost_usd: float


class ChildrenStopped(_Record, frozen=True, kw_only=True, tag="children.stopped"):
    step: str
    children: tuple[str, ...]


class Noted(_Record, frozen=True, kw_only=True, tag="step.noted"):
    """Progress of an active step, for people."""

    step: str
    note: str
    # Once for an attempt on a cluster, when it has left the queue.
    node: str | None = None
    since: int | None = None
    deadline: int | None = None


class Updated(_Record, frozen=True, kw_only=True, tag="state.updated"):
    step: str
    by: Literal["writes", "set"]
    updates: dict[str, Json]


class VisitEnded(_Record, frozen=True, kw_only=True, tag="visit.ended"):
    step: str
    status: Literal["succeeded", "skipped", "caught", "failed"]
    outcome: str
    cursor: int
    result: Json = None
    error: str | None = None
    heard: Literal["event", "checks"] | None = None  # what `result` is of, where a wait ended
    unfolded: dict[str, Json] | None = None  # its updates, where folding them or `set` failed


class Stopped(_Record, frozen=True, kw_only=True, tag="visit.stopped"):
    step: str
    cursor: int


class Routed(_Record, frozen=True, kw_only=True, tag="route.taken"):
    step: str | None  # None where a person retried
    to: str
    cursor: int  # from where those in `ready` are eligible, which is earlier if a past event caused this
    joined: bool = False
    reset: tuple[str, ...] = ()
    ready: tuple[str, ...] = ()


class Paused(_Record, frozen=True, tag="run.paused"):
    pass


class Resumed(_Record, frozen=True, tag="run.resumed"):
    pass


class Retried(_Record, frozen=True, kw_only=True, tag="run.retried"):
    deadline: int


class RunEnded(_Record, frozen=True, kw_only=True, tag="run.ended"):
    status: Ending
    output: Json = None
    error: str | None = None
    step: str | None = None  # where a retry should go, if no step stands failed
    traceback: str | None = None


type Record = (
    RunStarted
    | VisitStarted
    | Subscribed
    | Queued
    | Launched
    | Exited
    | Deferred
    | Delegated
    | ChildStarted
    | ChildEnded
    | ChildSpent
    | ChildrenStopped
    | Noted
    | Updated
    | VisitEnded
    | Stopped
    | Routed
    | Paused
    | Resumed
    | Retried
    | RunEnded
)
