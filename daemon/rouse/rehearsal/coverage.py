"""The routes that a workflow has, and those that a run took."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rouse.core import records
from rouse.core.records import Record
from rouse.core.workflow import CONTINUE, END, FAIL, Workflow


class Route(NamedTuple):
    step: str  # a team's routes are those of its own step, whichever member's turn ended
    on: str  # `next`, or the key in `catch`
    to: str

    def __str__(self) -> str:
        return f"{self.step}: {'next' if self.on == 'next' else f'catch {self.on}'} → {self.to}"


def routes_of(workflow: Workflow) -> list[Route]:
    routes = []
    for name, step in workflow.steps.items():
        if step.team and step.next:
            routes += [Route(step.team, "next", target) for target in step.next.targets]
        elif step.next:
            onward = [CONTINUE] if workflow.dependents[name] else []
            routes += [Route(name, "next", target) for target in (*step.next.targets, *onward)]
        routes += [Route(name, outcome, target) for outcome, target in step.catch.items()]
    return list(dict.fromkeys(routes))


def routes_taken(workflow: Workflow, log: Sequence[Record]) -> Iterator[Route]:
    ended: records.VisitEnded | None = None
    for record in log:
        if isinstance(record, records.VisitEnded):
            if ended and workflow.steps[ended.step].team == record.step:
                # A turn that ends its team leaves no record of its route.
                if record.outcome == "success":
                    yield Route(record.step, "next", END)
                elif record.error == f"{ended.step} went to fail":
                    yield Route(record.step, "next", FAIL)
            ended = record
        elif isinstance(record, records.Routed) and ended and record.step == ended.step:
            step = workflow.steps[ended.step]
            caught = ended.outcome if ended.outcome in step.catch else "any"
            yield Route(step.team or step.name, caught if ended.status == "caught" else "next", record.to)
            ended = None
