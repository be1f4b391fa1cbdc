"""A decision in the making: the records so far, and the run with them folded in."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from rouse.core import fold
from rouse.core.records import Record
from rouse.core.run import Run
from rouse.core.values import Json
from rouse.core.workflow import METER, Scope, Workflow

_WORK_AT_ONCE = 50_000  # past this, a few heavy visits have used up the allowance


@dataclass(frozen=True, slots=True)
class Moment:
    """All that a decision knows of the world."""

    now: int
    cursor: int  # the seq of the newest recorded event
    new_id: Callable[[], str]
    url: str  # of the daemon, for links
    # How many visits and child runs may begin. The rest wait for an alarm that is due at once,
    # so that a tight loop starves nobody.
    allowance: int = 200


def run_url(base: str, run: str) -> str:
    return f"{base}/runs/{run}"


class Draft:
    __slots__ = (
        "at_step",
        "begun",
        "behind",
        "cursor",
        "given",
        "moment",
        "now",
        "records",
        "run",
        "work",
        "workflow",
    )

    def __init__(self, workflow: Workflow, run: Run, moment: Moment) -> None:
        self.workflow = workflow
        self.run = run.successor()
        self.moment = moment
        self.now = moment.now
        self.cursor = moment.cursor
        self.records: list[Record] = []
        self.at_step: str | None = None  # to blame if the workflow's own code raises
        self.begun = 0
        self.work = 0  # in the units of expressions, of which 64 bytes of records are one too
        self.behind: dict[str, int] = {}  # steps that a past event moves, and their place among events
        self.given: dict[str, Json] = {}  # what a visit brought, for its record should a reducer raise

    def may_begin(self) -> bool:
        if self.work > _WORK_AT_ONCE:
            self.begun = self.moment.allowance
        allowed = self.begun < self.moment.allowance
        self.begun += allowed
        return allowed

    def add(self, record: Record) -> None:
        before = self.run.log_size
        fold.apply(self.workflow.channels, self.run, record)
        self.work += max(self.run.log_size - before, 0) >> 6
        self.records.append(record)

    def scope(self, **names: Json) -> Scope:
        run = self.run
        names[METER] = self._charge
        names["state"] = run.state
        names["steps"] = _Steps(self.workflow, run)
        names["run"] = {"id": run.id, "url": run_url(self.moment.url, run.id)}
        return names

    def _charge(self, units: int) -> None:
        self.work += units


class _Steps(Mapping[str, Json]):
    __slots__ = ("_run", "_workflow")

    def __init__(self, workflow: Workflow, run: Run) -> None:
        self._workflow = workflow
        self._run = run

    def __getitem__(self, name: str) -> Json:
        if name not in self._workflow.steps:
            raise KeyError(name)
        step = self._run.step(name)
        last = step.last
        return {"result": last and last.result, "outcome": last and last.outcome, "visit": step.last_visit}

    def __iter__(self) -> Iterator[str]:
        return iter(self._workflow.steps)

    def __len__(self) -> int:
        return len(self._workflow.steps)
