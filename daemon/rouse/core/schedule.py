"""What a run asks of the engine: its next alarm, slots for its jobs, and orders for its attempts."""

from collections.abc import Iterator
from enum import IntFlag

from rouse.core import limits
from rouse.core.jobs import LOCAL, ActionJob, AgentJob, CommandJob, Job, Order
from rouse.core.run import Run, StepState
from rouse.core.subscriptions import ForChecks, ForTime
from rouse.core.updates import output_schema
from rouse.core.workflow import Workflow

CHECKS_GRACE = 30 * limits.SECOND
"""A checks wait gets a last verdict at its deadline. Its alarm is only the backstop for that."""


class Lane(IntFlag):
    """A kind of slot. The values are stored."""

    COMMAND = 1
    AGENT = 2
    ACTION = 4
    CLUSTER = 8


def lane_of(job: Job, executor: str = LOCAL) -> Lane:
    """Only the config knows an agent's executor, so until it is launched its lane here is AGENT."""
    if isinstance(job, ActionJob):
        return Lane.ACTION
    if isinstance(job, AgentJob):
        return Lane.AGENT if executor == LOCAL else Lane.CLUSTER
    return Lane.CLUSTER if job.placement and job.placement.executor != LOCAL else Lane.COMMAND


def is_overdue(state: StepState, now: int) -> bool:
    """Past its deadline, a wait may still be active for that verdict. Nothing else can end it then."""
    return state.deadline is not None and now > state.deadline


def step_alarm(state: StepState) -> tuple[int, str | None] | None:
    """When an active step next runs out of time, and the `sleep` entry that then wins, if one does."""
    alarm: tuple[int, str | None] | None = None
    deadline = state.deadline
    for name, subscription in (state.subscriptions or {}).items():
        if isinstance(subscription, ForTime) and (alarm is None or subscription.until < alarm[0]):
            alarm = None if is_overdue(state, subscription.until) else (subscription.until, name)
        elif isinstance(subscription, ForChecks) and state.deadline is not None:
            deadline = state.deadline + CHECKS_GRACE
    return (deadline, None) if deadline is not None and (alarm is None or deadline < alarm[0]) else alarm


def next_alarm(workflow: Workflow, run: Run) -> int | None:
    if run.ended:
        return None
    due = run.deadline
    if run.ready and not run.paused:
        due = min(due, run.updated_at)  # it ran out of allowance
    for name in run.active:
        state = run.steps[name]
        if alarm := step_alarm(state):
            due = min(due, alarm[0])
        if run.paused:
            continue
        if state.deferred_until is not None:
            due = min(due, state.deferred_until)
        elif state.children and state.children.unstarted is not None and has_room_for_child(workflow, run):
            due = min(due, run.updated_at)
    return due


def _takes_turn(job: Job) -> bool:
    return not (isinstance(job, ActionJob) and job.readonly)


def has_room_for_child(workflow: Workflow, run: Run) -> bool:
    """A queued process has waited longer than a child that is yet to start, so its place is kept."""
    jobs = (run.steps[name].job for name in run.active) if workflow.max_parallel else ()
    return _has_room(workflow, run, kept=sum(isinstance(job, AgentJob | CommandJob) for job in jobs))


def _has_room(workflow: Workflow, run: Run, kept: int = 0) -> bool:
    """Whether `max_parallel` allows one more process or child run."""
    if workflow.max_parallel is None:
        return True
    going = sum(not isinstance(alive.job, ActionJob) for alive in run.alive.values())
    going += sum(children.running for name in run.active if (children := run.steps[name].children))
    return going + kept < workflow.max_parallel


def launchable(workflow: Workflow, run: Run) -> Iterator[tuple[str, Lane]]:
    """The queued steps that lack only a free slot, oldest first."""
    # What was stopped may still write to the run's folder, so nothing starts until it is dead.
    if run.paused or not run.active or any(alive.stopping for alive in run.alive.values()):
        return
    turns = [alive.job.readonly for alive in run.alive.values() if run.workspace and _takes_turn(alive.job)]
    room = _has_room(workflow, run)
    for name in run.active:
        job = run.steps[name].job
        if job is None or not (room or isinstance(job, ActionJob)):
            continue
        if not (turns and _takes_turn(job)) or (job.readonly and all(turns)):
            yield name, lane_of(job)


def order_for(workflow: Workflow, run: Run, name: str, *, adopted: bool) -> Order:
    alive, origin, step = run.alive[name], run.origin, workflow.steps.get(name)
    return Order(
        run=run.id,
        workflow=run.workflow,
        step=name,
        visit=alive.visit,
        attempt=alive.attempt,
        job=alive.job,
        boot=alive.boot,
        executor=alive.executor,
        adopted=adopted,
        schema=output_schema(workflow, step) if step else None,
        workspace=run.workspace,
        posted=origin.posted,
        confined=bool(origin.posted or origin.parent or run.workspace or workflow.has_agents),
        resumes=alive.resumes,
        budget_usd=run.budget_left,
    )
