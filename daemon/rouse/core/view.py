"""A run as the API, the CLI and the pages show it."""

from typing import NamedTuple

from rouse.core import flow
from rouse.core.jobs import ActionJob, AgentJob
from rouse.core.run import Run, StepState
from rouse.core.subscriptions import ForApproval, ForChecks, ForEvent, ForTime, Subscription
from rouse.core.times import format_duration, format_instant
from rouse.core.updates import output_schema
from rouse.core.values import Json
from rouse.core.workflow import Agent, Child, Command, Step, Team, Uses, Wait, Workflow

RUN_STATUSES = ("running", "waiting", "paused", "succeeded", "failed", "cancelled")

_ACTIVITY_CHARS = 300


class Activity(NamedTuple):
    """One sentence on what a run is doing. With `until` it ends in "in", and the time left completes it."""

    text: str
    until: int | None = None

    def at(self, now: int) -> str:
        return (
            self.text if self.until is None else f"{self.text} {format_duration(max(self.until - now, 1000))}"
        )


def status_of(run: Run) -> str:
    if run.ended:
        return run.ended.status
    if run.paused:
        return "paused"
    busy = run.ready or any(run.steps[name].status != "waiting" for name in run.active)
    return "running" if busy else "waiting"


def _asks(state: StepState) -> bool:
    return state.subscriptions is not None and ForApproval in map(type, state.subscriptions.values())


def needs_person(run: Run) -> bool:
    return any(_asks(run.steps[name]) for name in run.active)


def activity_of(run: Run) -> Activity:
    if run.ended:
        return Activity(_line(run.ended.error or "Succeeded"))
    if run.paused:
        return Activity("Paused: nothing starts until it is resumed")
    # A team's step speaks through its turn.
    names = [name for name in run.active if not run.steps[name].turns] or list(run.active)
    if not names:
        return Activity("Working through its steps")
    name = min(names, key=lambda name: (not _asks(run.steps[name]), run.steps[name].status != "running"))
    text, then, until = _doing(run, name)
    more = f" (and {len(names) - 1} more)" if len(names) > 1 else ""
    return Activity(_line(text) + more + (then if until else ""), until)


def _doing(run: Run, name: str) -> tuple[str, str, int | None]:
    state = run.steps[name]
    note = f": {state.note}" if state.note else ""
    if state.deferred_until is not None:
        return f"Step {name} is put off{note}", ", tries again in", state.deferred_until
    if state.subscriptions:
        first = next(iter(state.subscriptions.values()))
        if len(state.subscriptions) == 1 and isinstance(first, ForTime):
            return f"Sleeping at {name}", ", wakes in", first.until
        awaited = " or ".join(_awaited(each) for each in state.subscriptions.values())
        return f"Waiting for {awaited}{note}", ", gives up in", state.deadline
    if children := state.children:
        done = len(children.outputs) + len(children.errors)
        return f"Running the children of {name}: {done} of {len(children.inputs)} done", "", None
    if state.status == "queued":
        return f"Step {name} is queued{note or ' for a free slot'}", "", None
    job = run.alive[name].job if name in run.alive else None
    if isinstance(job, AgentJob):
        return f"Agent {job.profile} is working on {name}{note}", "", None
    return f"Running {job.name if isinstance(job, ActionJob) else name}{note}", "", None


def _awaited(subscription: Subscription) -> str:
    match subscription:
        case ForEvent(source=source, types=types, subject=subject):
            return f"{source} {' or '.join(types)}" + (f" on {subject}" if subject else "")
        case ForApproval(text=text):
            return f"approval of “{_line(text)}”"
        case ForChecks():
            return f"CI on {subscription.subject}"
        case ForTime():
            return "a timer"


def _line(text: str) -> str:
    line = " ".join(text[: _ACTIVITY_CHARS + 1].split())
    return line if len(text) <= _ACTIVITY_CHARS else line + "…"


def instant(at: int | None) -> str | None:
    return format_instant(at) if at else None


def run_view(workflow: Workflow, run: Run, now: int) -> dict[str, Json]:
    blocks = {name: workflow.below(name) for name in flow.failed_steps(workflow, run)}
    blocked_by: dict[str, list[str]] = {}
    for failed, below in blocks.items():
        for name in below:
            blocked_by.setdefault(name, []).append(failed)
    steps = {}
    for name, step in workflow.steps.items():
        view = steps[name] = _step_view(workflow, step, run.step(name))
        if name in blocks:
            view["blocks"] = [
                each for each in workflow.steps if each in blocked_by and name in blocked_by[each]
            ]
        elif name in blocked_by:
            view["status"], view["blocked_by"] = "blocked", blocked_by[name]
        elif run.ended and view["status"] == "pending":
            view["status"] = "unreached"
    ended, parent = run.ended, run.origin.parent
    return {
        "id": run.id,
        "workflow": run.workflow,
        "title": run.title,
        "status": status_of(run),
        "activity": activity_of(run).at(now),
        "needs_person": needs_person(run),
        "subjects": run.subjects,
        "parent": parent and parent.run,
        "started_at": instant(run.started_at),
        "updated_at": instant(run.updated_at),
        "ended_at": instant(ended.at if ended else None),
        "deadline": instant(run.deadline),
        "cost_usd": run.cost_usd,
        "records": run.length,
        "state": dict(run.state),
        "output": ended and ended.output,
        "error": ended and ended.error,
        "steps": steps,
    }


def action_name(step: Step) -> str | None:
    """The action's key in a workflow file."""
    match step.action:
        case Wait(entries):
            return "sleep" if step.timeout is None and len(entries) == 1 else "wait"
        case None:
            return None
        case action:
            return {Agent: "agent", Command: "run", Team: "team", Uses: "uses", Child: "workflow"}[
                type(action)
            ]


def _step_view(workflow: Workflow, step: Step, state: StepState) -> dict[str, Json]:
    last = state.last if state.last_visit == state.visit else None
    view: dict[str, Json] = {
        "status": state.status,
        "action": action_name(step),
        "visit": state.visit,
        "attempt": state.attempt,
        "outcome": last and last.outcome,
        "result": last and last.result,
        "error": last and last.error,
    }
    if not state.visit:
        return view
    view["started_at"] = instant(state.began.at)
    if last or state.status == "cancelled":
        view["ended_at"] = instant(state.ended.at)
    extras = {
        "deadline": instant(state.deadline),
        "retry_at": instant(state.deferred_until),
        "note": state.note,
        "node": state.node,
        "cost_usd": state.cost_usd,
        "children": state.children and [run for _, run in state.children.runs.items()],
    }
    view |= {key: value for key, value in extras.items() if value}
    if state.subscriptions:
        entries = {name: _filter(each) for name, each in state.subscriptions.items()}
        view["wait"] = entries.get("") or {"any": entries}
        view["waits_for"] = " or ".join(_awaited(each) for each in state.subscriptions.values())
        view["listening_since"] = instant(state.since)
        if _asks(state):
            view["approval"] = next(each["approval"] for each in entries.values() if "approval" in each)
            view["updates_schema"] = output_schema(workflow, step)
    return view


def _filter(subscription: Subscription) -> dict[str, Json]:
    """A wait's entry as a workflow file would say it, with its values filled in."""
    match subscription:
        case ForEvent(types=types):
            return {
                "event": {
                    "source": subscription.source,
                    "type": types[0] if len(types) == 1 else types,
                    "subject": subscription.subject,
                    "where": subscription.where,
                }
            }
        case ForApproval(text=text):
            return {"approval": text}
        case ForTime(until=until):
            return {"sleep": {"until": instant(until)}}
        case ForChecks():
            fields = ("repo", "sha", "pull_request", "require", "ignore")
            return {"checks": {field: getattr(subscription, field) for field in fields}}
