"""The structure of a workflow file. The docstrings become the descriptions in its JSON Schema."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, WithJsonSchema

from rouse.authoring.types import show


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _routes(value: object) -> object:
    return [{"to": value}] if isinstance(value, str) else _listed(value)


def _accept(what: str, *kinds: type, schema: Any) -> PlainValidator:
    """One error for a value of none of several types, where a union would give one for each."""

    def check(value: object) -> object:
        if not isinstance(value, kinds):
            raise ValueError(f"must be {what}, not {show(value)}.")
        return value

    return PlainValidator(check, json_schema_input_type=schema)


Names = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
Condition = Annotated[str | bool, _accept("an expression", str, bool, schema=str | bool)]
Duration = Annotated[str, _accept("a duration such as 90s, 1h30m or 2d", str, schema=str)]
Word = Annotated[str | float | bool, _accept("text", str, int, float, schema=str | float | bool)]
Whole = Annotated[int | str, _accept("an integer or a template", str, int, schema=int | str)]
Texts = Annotated[str | list[Any], _accept("a list of texts", str, list, schema=str | list[str])]
Items = Annotated[str | list[Any], _accept("a list or a template", str, list, schema=str | list[Any])]
Script = Annotated[
    str | list[Any],
    _accept("a script in quotes or a list of arguments", str, list, schema=str | list[str | float | bool]),
]
Declaration = Annotated[Any, WithJsonSchema({"x-declaration": True})]


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True, use_attribute_docstrings=True)

    def given(self, name: str) -> bool:
        return name in self.model_fields_set


class ChannelSpec(Spec):
    """A part of a run's state. Give exactly one of `input`, `last`, `list` and `reduce`."""

    input: Declaration = None
    """The type of an input of the run. An update overwrites it."""
    default: Any = None
    """With `input`: its value where the caller gives none. Without this, the input is required."""
    untrusted: bool = False
    """With `input`: it may hold outsiders' text, so prompts mark it as untrusted."""
    last: Declaration = None
    """The type of a value that each update overwrites. It starts as `initial`, else null."""
    list_: Declaration = Field(None, alias="list")
    """The type of a list's items. It starts empty, and an update appends one item or a list of them."""
    reduce: str | None = None
    """A bare expression over `current` and `update` that gives the new value. Needs `type` and `initial`."""
    type: Declaration = None
    """With `reduce`: the type of the value."""
    update: Declaration = None
    """With `reduce`: the type of an update. The default is `type`."""
    initial: Any = None
    """With `last` or `reduce`: the value at the start."""


class EventSpec(Spec):
    """Which events match."""

    source: str
    """`github`, `rouse`, or another sender."""
    type: Names
    """One type or several, such as `issues.labeled` or `run.failed`."""
    subject: Word | None = None
    """A template. GitHub's are `owner/repo`, `owner/repo#12`, `owner/repo@SHA` and `owner/repo:BRANCH`."""
    where: str | None = None
    """A bare expression over `event`, such as `event.data.label == "agent"`."""
    since: str | None = None
    """Waits only: also hear events from when this step's latest visit began."""
    from_: Literal["trusted", "anyone"] = Field("trusted", alias="from")
    """Whether GitHub's triggers, comments and reviews also match untrusted senders."""


class ChecksSpec(Spec):
    """All CI of one commit. Give `sha`, `pull_request` or both."""

    repo: str | None = None
    """`owner/name`. The default is the workspace's."""
    sha: Word | None = None
    """The commit. The default is the pull request's head when the wait begins."""
    pull_request: Whole | None = None
    """The pull request's number, so that a conflict, a new head or closing it ends the wait."""
    require: Texts | None = None
    """Names of checks that must be present."""
    ignore: Texts | None = None
    """Globs of checks that don't count."""
    settle: Duration = "30s"
    """Without `require`: how long no new check may appear before the verdict."""


class SingleWait(Spec):
    event: EventSpec | None = None
    """Wait for an event, which becomes the result."""
    checks: ChecksSpec | None = None
    """Wait for CI. Outcomes: success, failure, cancelled, no_checks, needs_approval, conflict, head_moved,
    closed, refused, timeout."""
    approval: str | None = None
    """A question for a person. Outcomes: success, rejected, timeout. The result has `by` and `comment`."""


class EntrySpec(SingleWait):
    """One entry of `any`. Give exactly one key."""

    sleep: Duration | None = None
    """A duration after which this entry wins."""


class WaitSpec(SingleWait):
    """What to wait for. Give exactly one key, and give the step a `timeout`."""

    any: dict[str, EntrySpec] | None = None
    """Named waits, of which the first to end decides. The first entry keeps its own outcomes; if another
    wins, its name is the outcome."""


class RouteSpec(Spec):
    """Where to go after success. The first entry that applies wins."""

    if_: Condition = Field(True, alias="if")
    """A bare expression, which also sees `result`. Without it, the entry always applies."""
    to: str
    """A step, `continue` (release the dependents), `end` or `fail`."""


Routes = Annotated[
    list[RouteSpec], BeforeValidator(_routes, json_schema_input_type=str | RouteSpec | list[RouteSpec])
]


class RetrySpec(Spec):
    """Try again after `failure`, `timeout` or `lost`."""

    attempts: int = Field(ge=1, le=1000)
    """Tries in all, the first among them."""
    delay: Duration = "0s"
    """The pause between tries."""


class SlurmSpec(Spec):
    """What the job asks of Slurm. These are fixed values, not templates."""

    partition: str | None = None
    cpus: int | None = Field(None, ge=1, le=100_000)
    memory: str | None = None
    """A size such as `8G`."""
    options: Names = Field(default_factory=list)
    """More options of sbatch that choose resources, each as `--name=value`."""


class Attempted(Spec):
    env: dict[str, Word] | None = None
    """Environment variables, as templates. Only here may `${{ secrets.NAME }}` appear."""
    writes: Names = Field(default_factory=list)
    """The channels for which the agent, command or approval must return updates."""
    timeout: Duration | None = None
    """For each attempt. Required on a wait; 1h by default for a process and 15m for `uses`."""
    retry: RetrySpec | None = None
    readonly: bool = False
    """The process sees the workspace read-only, and may run beside other readers."""


class MemberSpec(Attempted):
    """An agent of a team."""

    agent: str
    """An agent profile from the daemon's configuration."""
    prompt: str
    """A template. The end of the team's transcript follows it."""
    pass_to: Names = Field(default_factory=list)
    """The members to whom it may ask to pass the work."""


class TeamSpec(Spec):
    """Agents that pass work to each other. It adds the channels `transcript` and `next_agent`."""

    entry: str
    """The member that takes the first turn."""
    agents: dict[str, MemberSpec]
    """The members, by name."""
    next: Routes | None = None
    """Decides after each turn: a member, `end` or `fail`. If no entry applies, the team ends. Without it,
    each turn's request is followed."""
    max_turns: int = Field(16, ge=1, le=1_000_000)
    """Needing a turn more than this fails the step."""


class StepSpec(Attempted):
    """A step has at most one action: agent, team, run, wait, sleep, uses or workflow."""

    agent: str | None = None
    """Launch a coding agent with this profile. The result has `summary`, `cost_usd` and `tokens`."""
    prompt: str | None = None
    """With `agent`: a template."""
    team: TeamSpec | None = None
    run: Script | None = None
    """A list of arguments (templates), or a script for `sh -ec`. A script may not hold `${{ }}`: pass values
    in `env`. The result has `summary` (the end of stdout) and `exit_code`."""
    executor: Literal["local", "slurm"] = "local"
    """With `run`: where the process runs. An agent's profile says this for it."""
    slurm: SlurmSpec | None = None
    wait: WaitSpec | None = None
    sleep: Duration | None = None
    """A durable timer: a duration, or a template that gives one."""
    uses: str | None = None
    """A built-in action."""
    workflow: str | None = None
    """Start a child run of this workflow. The result has its `output`."""
    with_: dict[str, Any] | None = Field(None, alias="with")
    """The arguments of `uses`, or the input of `workflow`. Texts in it are templates."""
    for_each: Items | None = None
    """With `workflow`: one child run for each `item` of this list. `result.output` is then a list."""
    needs: Names = Field(default_factory=list)
    """The steps that must all release this one before it starts."""
    if_: Condition | None = Field(None, alias="if")
    """A bare expression. If false, the action and `set` are skipped; the step goes on as after success."""
    set: dict[str, Any] = Field(default_factory=dict)
    """Updates to apply on success, by channel. Texts in them are templates, which also see `result`."""
    next: Routes | None = None
    """Where to go on success, in place of releasing the dependents. It may not name a step below this one."""
    catch: dict[str, str] = Field(default_factory=dict)
    """A target for each outcome other than success. `any` stands for the rest, except `exhausted`."""
    max_visits: int = Field(10, ge=1, le=1_000_000)
    """A visit past this many ends at once as `exhausted`."""


class TriggerSpec(Spec):
    """Starts runs. Give `event` or `cron`."""

    event: EventSpec | None = None
    cron: str | None = None
    """A cron expression, such as `0 9 * * MON-FRI`."""
    timezone: str = "UTC"
    """With `cron`: an IANA time zone."""
    input: dict[str, Any] = Field(default_factory=dict)
    """The run's input, by channel. Texts in it are templates, which see `event`."""
    key: Word | None = None
    """A template. Runs with one key don't overlap. The default is the input."""
    overlap: Literal["queue", "skip"] | None = None
    """What to do while a run with that key is active. The default is `queue` for events, `skip` for cron."""


class WorkspaceSpec(Spec):
    """The repository that each run gets its own clone of. Its templates may read only the run's input."""

    repo: str
    """`owner/name` or a git URL."""
    base: Word | None = None
    """The branch to start from. The default is the repository's."""
    pull_request: Whole | None = None
    """Work on this pull request's branch."""
    allow_forks: bool = False
    """Accept a pull request from a fork."""


class WorkflowSpec(Spec):
    """A Rouse workflow. Templates are text with `${{ EXPR }}`, `{% if %}` and `{% for %}`; `if`, `where` and
    `reduce` are bare expressions, in a subset of Jinja. They read `state.CHANNEL`,
    `steps.STEP.result`, `.outcome` and `.visit`, `run.id` and `run.url`. Durations read 90s, 1h30m or 2d."""

    schema_: str | None = Field(None, alias="$schema")
    """For editors. Rouse ignores it."""
    name: str | None = None
    """Letters, digits, `-` and `_`. The default is the file's name."""
    description: str = ""
    """What the workflow is for."""
    title: str | None = None
    """A template that names each run. It may read only the run's input."""
    on: Annotated[
        list[TriggerSpec], BeforeValidator(_listed, json_schema_input_type=TriggerSpec | list[TriggerSpec])
    ] = Field(default_factory=list)
    """Triggers."""
    state: dict[str, ChannelSpec] = Field(default_factory=dict)
    """Channels, by name."""
    workspace: WorkspaceSpec | None = None
    steps: dict[str, StepSpec]
    """Steps, by name."""
    start: Names | None = None
    """The first steps. The default is those with no `needs` that no route names."""
    timeout: Duration = "7d"
    """The run's deadline, at most 90d."""
    output: Any = None
    """What a run that succeeded gives back. Texts in it are templates."""
    max_parallel: int | None = Field(None, ge=1)
    """The most processes and child runs that one run has going at once."""
    budget_usd: float | None = Field(None, gt=0)
    """End the run when its agents have cost more than this."""
