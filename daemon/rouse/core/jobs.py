"""What the engine asks of the outside world for one attempt, and what it hears back."""

from msgspec import Struct

from rouse.core.values import Json

LOCAL = "local"
SLURM = "slurm"


class Secret(Struct, frozen=True):
    """Stands for a secret's value, which is never recorded."""

    secret: str


type Env = dict[str, list[str | Secret]]
"""Each variable's value, as pieces to join at launch."""


class Workspace(Struct, frozen=True, omit_defaults=True):
    repo: str
    base: str | None = None
    pull_request: int | None = None
    allow_forks: bool = False


class Placement(Struct, frozen=True, omit_defaults=True):
    """Where a `run` step's process goes. An agent's profile says this for it."""

    executor: str = LOCAL
    options: dict[str, Json] = {}


class CommandJob(Struct, frozen=True, omit_defaults=True, tag="command", tag_field="kind"):
    argv: list[str]
    env: Env = {}
    readonly: bool = False
    placement: Placement | None = None


class AgentJob(Struct, frozen=True, omit_defaults=True, tag="agent", tag_field="kind"):
    profile: str
    prompt: str  # with its hand-off
    env: Env = {}
    readonly: bool = False


class ActionJob(Struct, frozen=True, omit_defaults=True, tag="action", tag_field="kind"):
    name: str
    arguments: dict[str, Json]
    readonly: bool = True  # false if it takes a writer's turn in the workspace


type Job = CommandJob | AgentJob | ActionJob


class Order(Struct, frozen=True, kw_only=True):
    """One attempt to carry out. After a restart the same order is given again, with `adopted` set."""

    run: str
    workflow: str
    step: str
    visit: int
    attempt: int
    job: Job
    boot: str = ""  # the machine's boot when it was first ordered
    executor: str = LOCAL  # as it was then, whatever the config says now
    adopted: bool = False
    schema: dict[str, Json] | None = None  # of the object in ROUSE_OUTPUT; None if it has nothing to say
    workspace: Workspace | None = None
    posted: bool = False  # of a posted plan, whose name proves nothing
    confined: bool = True  # false only where the rules let it go without the sandbox
    resumes: bool = False  # carries on the conversation of this visit's previous attempt
    budget_usd: float | None = None  # what the run has left

    @property
    def visit_id(self) -> str:
        return f"{self.run}.{self.step}.{self.visit}"

    @property
    def id(self) -> str:
        return f"{self.visit_id}.{self.attempt}"


class Whereabouts(Struct, frozen=True):
    """Where an attempt on a cluster is: in its queue, or with `node` running."""

    note: str  # for people
    node: str | None = None
    since: int | None = None  # when it began to run, if that is known


class Report(Struct, frozen=True, kw_only=True):
    """How an attempt ended. Nothing of it is still alive."""

    outcome: str  # success, failure, lost, or an action's own
    result: Json = None
    updates: Json = None  # as the process gave them: the core checks them
    error: str | None = None  # the cause and the remedy
    cost_usd: float | None = None  # of this attempt alone
    resumable: bool = False  # a preset agent, which may be resumed unasked when lost
    not_before: int | None = None  # a provider's usage limit: try again then, spending no retry
