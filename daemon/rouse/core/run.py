"""A run as its log folds to. Once a fold or a decision has returned one, nothing changes it."""

from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec import Struct, structs

from rouse.core.byindex import ByIndex
from rouse.core.jobs import LOCAL, Job, Workspace
from rouse.core.records import Origin, RunEnded, VisitEnded
from rouse.core.subscriptions import Subscription
from rouse.core.values import Json

type StoredStatus = Literal[
    "pending", "queued", "running", "waiting", "succeeded", "failed", "caught", "skipped", "cancelled"
]
"""`blocked` and `unreached` are kinds of `pending`, told apart only for display."""


class Mark(Struct, frozen=True, order=True, array_like=True):
    """A point in the order of events, and its time."""

    cursor: int = 0
    at: int = 0


class Children(Struct, frozen=True):
    """A step's child runs, by their place in `inputs`."""

    inputs: list[dict[str, Json]]
    next: int = 0
    runs: ByIndex[str] = ByIndex()
    outputs: ByIndex[Json] = ByIndex()
    errors: ByIndex[str] = ByIndex()
    size: int = 0  # of the outputs

    @property
    def running(self) -> int:
        return len(self.runs) - len(self.outputs) - len(self.errors)

    @property
    def unfinished(self) -> tuple[str, ...]:
        """The ids of those that are running."""
        done = {*self.outputs, *self.errors}
        return tuple(child for index, child in self.runs.items() if index not in done)

    @property
    def unstarted(self) -> int | None:
        """The next one to start."""
        if len(self.runs) == len(self.inputs):
            return None
        return next((index for index in range(self.next, len(self.inputs)) if index not in self.runs), None)


class StepState(Struct, frozen=True, omit_defaults=True):
    status: StoredStatus = "pending"
    called: bool = False  # a route went to it, and it has not begun since
    released: bool = False
    led_by: str | None = None
    visit: int = 0
    renewed: int = 0  # visits that no longer count against max_visits
    eligible: Mark = Mark()
    began: Mark = Mark()
    ended: Mark = Mark()
    last: VisitEnded | None = None
    last_visit: int | None = None
    last_updates: str | None = None  # bounded, for the hand-off
    cost_usd: float = 0.0
    # The rest describes the latest visit.
    attempt: int = 0
    retries: int = 0
    resumes: int = 0
    resuming: bool = False
    job: Job | None = None
    subscriptions: dict[str, Subscription] | None = None
    since: int | None = None
    deadline: int | None = None
    deferred_until: int | None = None
    children: Children | None = None
    turns: int = 0
    note: str | None = None
    node: str | None = None  # of a cluster, where its latest attempt ran


class Alive(Struct, frozen=True):
    """An attempt that was ordered and is not yet known to be dead."""

    visit: int
    attempt: int
    job: Job
    boot: str
    resumes: bool
    stopping: bool = False
    executor: str = LOCAL


UNVISITED = StepState()


class Run(Struct, kw_only=True):
    id: str
    workflow: str
    origin: Origin
    title: str | None
    workspace: Workspace | None
    started_at: int
    updated_at: int
    deadline: int
    budget_usd: float | None
    length: int = 0
    log_size: int = 0  # since the latest retry
    paused: bool = False
    ended: RunEnded | None = None
    cost_usd: float = 0.0
    forgiven_usd: float = 0.0  # spent before the latest retry
    subjects: tuple[str, ...] = ()
    steps: dict[str, StepState] = {}
    # Ordered sets of step names, so that a decision never has to scan every step.
    ready: dict[str, None] = {}
    active: dict[str, None] = {}
    alive: dict[str, Alive] = {}
    channels: dict[str, Json] = {}
    # Versions of a run share each list channel's items, and each sees only its own count of them.
    counts: dict[str, int] = {}
    sizes: dict[str, int] = {}

    def step(self, name: str) -> StepState:
        return self.steps.get(name, UNVISITED)

    @property
    def state(self) -> Mapping[str, Json]:
        return _State(self)

    @property
    def budget_left(self) -> float | None:
        return None if self.budget_usd is None else self.budget_usd + self.forgiven_usd - self.cost_usd

    def successor(self) -> Run:
        """A copy to fold further records into."""
        return structs.replace(
            self,
            steps=self.steps.copy(),
            ready=self.ready.copy(),
            active=self.active.copy(),
            alive=self.alive.copy(),
            channels=self.channels.copy(),
            counts=self.counts.copy(),
            sizes=self.sizes.copy(),
        )

    def standalone(self) -> Run:
        """Without the list items that belong to other versions: the form to store or compare."""
        return structs.replace(self, channels=dict(self.state))


class _State(Mapping[str, Json]):
    __slots__ = ("_run",)

    def __init__(self, run: Run) -> None:
        self._run = run

    def __getitem__(self, name: str) -> Json:
        value = self._run.channels[name]
        count = self._run.counts.get(name)
        return value if count is None or count == len(value) else value[:count]

    def __iter__(self) -> Iterator[str]:
        return iter(self._run.channels)

    def __len__(self) -> int:
        return len(self._run.channels)
