"""How waits end: by an event, an answer, a verdict or the time."""

from rouse.core import flow, records, stimuli
from rouse.core.draft import Draft
from rouse.core.errors import Conflict, NotFound, did_you_mean
from rouse.core.events import Event
from rouse.core.schedule import is_overdue
from rouse.core.subscriptions import ForApproval, ForEvent, is_speech, objection
from rouse.core.updates import check_updates
from rouse.core.values import Json
from rouse.core.workflow import EventFilter, Step, Wait


def decide_by(
    draft: Draft,
    step: Step,
    entry: str,
    outcome: str,
    *,
    result: Json = None,
    updates: dict[str, Json] | None = None,
    error: str | None = None,
    heard: flow.Heard = None,
) -> None:
    """The first entry keeps its own outcomes. If another wins, its name is the outcome.

    A rejection stays one, since under the entry's name it would pass for an approval.
    """
    assert isinstance(step.action, Wait)
    if outcome not in ("timeout", "rejected") and entry != next(iter(step.action.entries)):
        outcome = entry
    flow.end_attempt(draft, step, outcome, result=result, updates=updates, error=error, heard=heard)


def hear(draft: Draft, event: Event, only: str | None, unmatched: dict[str, str]) -> None:
    # A wait that has just begun, and listens from further back, is offered the older events first.
    looking_back = {
        record.step
        for record in draft.records
        if isinstance(record, records.Subscribed)
        and any(
            isinstance(each, ForEvent) and each.after < event.seq - 1
            for each in record.subscriptions.values()
        )
    }
    for name in [only] if only else [name for name in draft.run.active if name not in looking_back]:
        step = draft.workflow.steps[name]
        if is_overdue(draft.run.steps[name], draft.now):
            continue
        # Read afresh: a wait that heard this event before may have stopped this one.
        for entry, subscription in (draft.run.steps[name].subscriptions or {}).items():
            if not (isinstance(subscription, ForEvent) and subscription.is_about(event)):
                continue
            assert isinstance(step.action, Wait)
            defined = step.action.entries[entry]
            assert isinstance(defined, EventFilter)
            draft.at_step = name
            trusted_only = is_speech(event) and not subscription.anyone
            if why := objection(event, defined.where, subscription.captured, trusted_only=trusted_only):
                unmatched[name] = why
            else:
                unmatched.pop(name, None)
                if only:
                    draft.behind[name] = event.seq
                decide_by(draft, step, entry, "success", result=event.as_value(), heard="event")
                break


def answer(draft: Draft, given: stimuli.Answered) -> None:
    steps = draft.workflow.steps
    if given.step not in steps:
        raise NotFound(f'The run has no step "{given.step[:80]}".{did_you_mean(given.step, steps)}')
    step, state = steps[given.step], draft.run.step(given.step)
    asking = [name for name, each in (state.subscriptions or {}).items() if isinstance(each, ForApproval)]
    if not asking:
        how = f": its last visit ended as {state.last.outcome}" if state.last else ""
        raise Conflict(f"Step {step.name} is not waiting for approval{how}. Look at the run again.")
    if is_overdue(state, draft.now):
        raise Conflict(f"Step {step.name} is past its deadline. Look at the run again.")
    if given.visit != state.visit:
        raise Conflict(
            f"This answer is for visit {given.visit} of {step.name}, which is now on visit {state.visit}. "
            "Look at what it asks now, and answer again."
        )
    decide_by(
        draft,
        step,
        asking[0],
        "success" if given.approved else "rejected",
        result={"by": given.by, "comment": given.comment},
        updates=check_updates(
            draft.workflow, given.updates, step.writes, step.writes if given.approved else ()
        ),
        error=None
        if given.approved
        else f"Rejected by {given.by}" + (f": {given.comment}" if given.comment else ""),
    )


def judge(draft: Draft, verdict: stimuli.Judged) -> None:
    step = draft.workflow.steps[verdict.step]
    decide_by(
        draft,
        step,
        verdict.entry,
        verdict.outcome,
        result=verdict.result,
        error=verdict.error,
        heard="checks",
    )
