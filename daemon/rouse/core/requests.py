"""What a person may ask of a whole run: cancel, pause, resume, retry."""

from rouse.core import flow, records, stimuli
from rouse.core.draft import Draft
from rouse.core.errors import Conflict, NotFound, did_you_mean


def carry_out(draft: Draft, request: stimuli.Cancel | stimuli.Pause | stimuli.Resume | stimuli.Retry) -> None:
    """Asking twice for a cancel, pause or resume is the same as asking once."""
    run = draft.run
    if isinstance(request, stimuli.Retry):
        _retry(draft, request.step)
    elif run.ended:
        if not (isinstance(request, stimuli.Cancel) and run.ended.status == "cancelled"):
            raise Conflict(f"Run {run.id} has ended as {run.ended.status}. To take it up again, retry it.")
    elif isinstance(request, stimuli.Cancel):
        flow.end_run(draft, request.status, request.reason)
    elif isinstance(request, stimuli.Pause) != run.paused:
        draft.add(records.Resumed(at=draft.now) if run.paused else records.Paused(at=draft.now))


def _retry(draft: Draft, named: str | None) -> None:
    workflow, run = draft.workflow, draft.run
    steps = [name for name, step in workflow.steps.items() if not step.team]
    failed = flow.failed_steps(workflow, run)
    unfinished = run.ended is not None and run.ended.status != "succeeded"
    if named is None:
        blamed = run.ended and run.ended.step
        targets = [*failed, workflow.steps[blamed].team or blamed] if blamed else failed
    elif named not in steps:
        raise NotFound(f'The run has no step "{named[:80]}" to retry.{did_you_mean(named, steps)}')
    elif blockers := [name for name in failed if named in workflow.below(name)]:
        raise Conflict(f"Step {named} is blocked, because {blockers[0]} failed. Retry {blockers[0]} instead.")
    elif named in run.active:
        raise Conflict(f"Step {named} is still active. Wait for it to end, or cancel the run first.")
    else:
        targets = [named]
    if unfinished:  # what the run's end cut short
        targets = [*targets, *(name for name in steps if run.step(name).status == "cancelled")]
    if not targets and not (unfinished and (run.ready or flow.overspending(run))):
        raise Conflict(f"No step of run {run.id} stands failed. Name the step to go to.")
    draft.add(records.Retried(at=draft.now, deadline=draft.now + workflow.timeout))
    for target in dict.fromkeys(targets):
        flow.go(draft, None, target)
