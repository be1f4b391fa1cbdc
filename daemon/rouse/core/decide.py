"""decide(workflow, run, stimulus, moment) gives the records that follow, and the run with them folded in.

The run passed in is left as it was. News that no longer applies gives no records; a person's request that
can't be met raises. If the workflow's own code raises, the decision is to fail that run.
"""

import traceback
from collections.abc import Mapping
from typing import NamedTuple, assert_never, get_args

from msgspec.structs import replace

from rouse.core import flow, fold, limits, records, requests, stimuli, visits, waits
from rouse.core.draft import Draft, Moment
from rouse.core.errors import Conflict, EvaluationError, Invalid, NotFound
from rouse.core.jobs import LOCAL
from rouse.core.records import Origin, Record
from rouse.core.run import Run
from rouse.core.schedule import step_alarm
from rouse.core.times import format_duration
from rouse.core.updates import PASS, check_input, check_pass, check_updates
from rouse.core.values import Json, encode
from rouse.core.workflow import Agent, Step, Workflow

_TITLE_CHARS = 200
_REQUESTS = get_args(stimuli.Request.__value__)
_REFUSALS = (Conflict, Invalid, NotFound)


class Decision(NamedTuple):
    run: Run
    records: list[Record]
    unmatched: Mapping[str, str]  # why each wait that an event was about did not take it
    begun: int  # how much of the allowance was used


def start(
    workflow: Workflow,
    run_id: str,
    origin: Origin,
    given: Mapping[str, Json],
    moment: Moment,
    budget_usd: float | None = None,
) -> Decision:
    """Raises `Invalid` for wrong input. `budget_usd` is what a parent run has left."""
    budgets = [budget for budget in (budget_usd, workflow.budget_usd) if budget is not None]
    record = records.RunStarted(
        at=moment.now,
        run=run_id,
        workflow=workflow.name,
        origin=origin,
        input=check_input(workflow, given),
        ready=tuple(name for name in workflow.start if not workflow.steps[name].needs),
        called=tuple(name for name in workflow.start if workflow.steps[name].needs),
        cursor=moment.cursor,
        deadline=moment.now + workflow.timeout,
        budget_usd=min(budgets, default=None),
    )
    if workflow.title or workflow.workspace:
        scope = Draft(workflow, fold.initial(workflow.channels, record), moment).scope()
        try:
            record = replace(
                record,
                title=workflow.title(scope)[:_TITLE_CHARS] if workflow.title else None,
                workspace=workflow.workspace(scope) if workflow.workspace else None,
            )
        except EvaluationError as error:
            raise Invalid(str(error)) from None
    decision = decide(workflow, fold.initial(workflow.channels, record), stimuli.Due(), moment)
    decision.records.insert(0, record)
    return decision


def decide(workflow: Workflow, run: Run, stimulus: stimuli.Stimulus, moment: Moment) -> Decision:
    draft = Draft(workflow, run, moment)
    unmatched: dict[str, str] = {}
    try:
        _take(draft, stimulus, unmatched)
        _advance(draft)
    except Exception as error:
        # Only a person can be refused. Other news is never sent again, and shares its batch with other runs'.
        if isinstance(stimulus, _REQUESTS) and isinstance(error, _REFUSALS):
            raise
        _abort(draft, error)
    return Decision(draft.run, draft.records, unmatched, draft.begun)


def _take(draft: Draft, stimulus: stimuli.Stimulus, unmatched: dict[str, str]) -> None:
    match stimulus:
        case stimuli.Heard(event, only):
            # What ran out before this event was recorded comes first, however late its alarm is.
            draft.cursor -= not only and event.seq == draft.cursor
            if _expire(draft, draft.now - 1):
                _advance(draft)
            draft.cursor = draft.moment.cursor
            waits.hear(draft, event, only, unmatched)
        case stimuli.Due():
            _expire(draft, draft.now)
        case stimuli.Granted(name, boot, executor):
            if draft.now >= draft.run.deadline:
                _expire(draft, draft.now)
            else:
                timeout = draft.workflow.steps[name].timeout
                deadline = None if timeout is None or executor != LOCAL else draft.now + timeout
                draft.add(
                    records.Launched(at=draft.now, step=name, boot=boot, deadline=deadline, executor=executor)
                )
        case stimuli.Reported():
            _report(draft, stimulus)
        case stimuli.Answered():
            _expire(draft, draft.now - 1)
            waits.answer(draft, stimulus)
        case stimuli.Judged():
            _expire(draft, draft.now - 1)
            if _is_current(draft.run, stimulus):
                waits.judge(draft, stimulus)
        case stimuli.Progressed():
            if _is_current(draft.run, stimulus):
                _note(draft, stimulus)
        case stimuli.ChildFinished():
            _child_finished(draft, stimulus)
        case stimuli.ChildCharged(step=name, child=child, cost_usd=cost_usd):
            draft.add(records.ChildSpent(at=draft.now, step=name, child=child, cost_usd=cost_usd))
        case stimuli.Cancel() | stimuli.Pause() | stimuli.Resume() | stimuli.Retry():
            requests.carry_out(draft, stimulus)
        case _:
            assert_never(stimulus)


def _is_current(run: Run, news: stimuli.Judged | stimuli.Progressed) -> bool:
    state = run.step(news.step)
    same = (state.visit, state.attempt) == (news.visit, news.attempt)
    return same and news.step in run.active and state.deferred_until is None


def _note(draft: Draft, news: stimuli.Progressed) -> None:
    """Records only a change. An attempt leaves the queue once, so a restart can't renew its timeout."""
    state = draft.run.steps[news.step]
    if state.node or (state.note == news.note and not news.node):
        return
    record = records.Noted(at=draft.now, step=news.step, note=news.note)
    if news.node:
        # By another machine's clock, which may be ahead or behind.
        since = min(max(news.since or draft.now, state.began.at), draft.now)
        timeout = draft.workflow.steps[news.step].timeout
        deadline = None if timeout is None else since + timeout
        record = replace(record, node=news.node, since=since, deadline=deadline)
    draft.add(record)


def _advance(draft: Draft) -> None:
    """Begins whatever may begin, and ends the run if nothing is left."""
    workflow = draft.workflow
    while not (run := draft.run).ended:
        if overspent := flow.overspending(run):
            flow.end_run(draft, "failed", overspent)
        elif not run.active and not run.ready:
            flow.conclude(draft)
        elif run.log_size > limits.LOG:
            why = "The run's log grew past the limit of 256 MiB. Loop less, or keep large data in files."
            flow.end_run(draft, "failed", why)
        elif draft.now >= run.deadline:
            return  # its alarm ends it, once results that were waiting have been read
        elif run.ready and not run.paused and draft.may_begin():
            visits.begin_visit(draft, workflow.steps[next(iter(run.ready))])
        elif not _tend(draft):
            return


def _tend(draft: Draft) -> bool:
    """Begins deferred attempts and child runs. Says whether that may have changed what is ready."""
    run = draft.run
    for name in list(run.active):
        state, step = run.steps[name], draft.workflow.steps[name]
        if state.deferred_until is not None:
            if state.deferred_until <= draft.now and not run.paused and draft.may_begin():
                visits.begin_attempt(draft, step)
                return True
        elif state.children:
            visits.tend_children(draft, step)
            if draft.run.steps[name].status != "running":
                return True
    return False


def _expire(draft: Draft, until: int) -> bool:
    """Ends, oldest first, what has run out of time. Says whether anything had."""
    length = len(draft.records)
    alarms = [(alarm, name) for name in draft.run.active if (alarm := step_alarm(draft.run.steps[name]))]
    for alarm, name in sorted(alarms, key=lambda each: each[0][0]):
        due, entry = alarm
        if due > min(until, draft.run.deadline):
            break
        if step_alarm(draft.run.steps[name]) != alarm:
            continue  # an earlier one has ended this attempt too
        step = draft.workflow.steps[name]
        if entry is None:
            flow.end_attempt(
                draft, step, "timeout", error=f"Gave up after {format_duration(step.timeout or 0)}"
            )
        else:
            waits.decide_by(draft, step, entry, "success")
    if not draft.run.ended and draft.run.deadline <= until and (draft.run.active or draft.run.ready):
        allowed = format_duration(draft.workflow.timeout)
        flow.end_run(draft, "failed", f"The run reached its deadline of {allowed}")
    return len(draft.records) > length


def _report(draft: Draft, news: stimuli.Reported) -> None:
    alive, report = draft.run.alive.get(news.step), news.report
    if alive is None or (alive.visit, alive.attempt) != (news.visit, news.attempt):
        return
    outcome, result, updates, error = report.outcome, report.result, None, report.error
    if alive.stopping:
        draft.add(records.Exited(at=draft.now, step=news.step, outcome="stopped", cost_usd=report.cost_usd))
        return
    step = draft.workflow.steps[news.step]
    draft.at_step = step.name
    try:
        if outcome == "success":
            result, updates = _read_updates(draft.workflow, step, result, report.updates)
    except Invalid as problem:
        outcome, error = "failure", f"Its updates were refused: {problem}"
    finally:  # the slot is free even if the check crashes
        draft.add(records.Exited(at=draft.now, step=step.name, outcome=outcome, cost_usd=report.cost_usd))
    if report.not_before is not None:
        flow.defer(
            draft, step, "usage_limit", outcome, max(report.not_before, draft.now + limits.SECOND), error
        )
    elif outcome == "lost" and report.resumable and draft.run.steps[step.name].resumes < limits.RESUMES:
        flow.defer(draft, step, "resume", outcome, draft.now, error)
    else:
        flow.end_attempt(draft, step, outcome, result=result, updates=updates, error=error)


def _read_updates(workflow: Workflow, step: Step, result: Json, given: Json) -> tuple[Json, dict[str, Json]]:
    if isinstance(step.action, Agent) and step.team:
        request = given.get(PASS) if isinstance(given, dict) else None
        result = (result or {}) | {PASS: check_pass(step.action, request)}
        if isinstance(given, dict):
            given = {name: value for name, value in given.items() if name != PASS}
    return result, check_updates(workflow, given, step.writes, step.writes)


def _child_finished(draft: Draft, news: stimuli.ChildFinished) -> None:
    children, index = draft.run.step(news.step).children, news.index
    if (
        children
        and children.runs.get(index) == news.child
        and index not in children.outputs
        and (index not in children.errors or news.status == "succeeded")  # after a retry of its own
    ):
        ended = records.ChildEnded(
            at=draft.now,
            step=news.step,
            index=index,
            status=news.status,
            output=news.output,
            error=news.error,
            cost_usd=news.cost_usd,
        )
        if news.status != "succeeded" or children.size + len(encode(news.output)) <= limits.STATE:
            draft.add(ended)
            return
        why = "The children's outputs are over the limit of 16 MiB in all. Keep large data in files."
        draft.add(replace(ended, status="failed", output=None, error=why))
        if news.step in draft.run.active:  # not tried again: the same outputs would come
            flow.end_visit(draft, draft.workflow.steps[news.step], "failure", error=why)
    elif news.cost_usd:
        draft.add(records.ChildSpent(at=draft.now, step=news.step, child=news.child, cost_usd=news.cost_usd))


def _abort(draft: Draft, error: Exception) -> None:
    foreseen = isinstance(error, EvaluationError | flow.ReducerFailed)
    why = str(error) if foreseen else f"{type(error).__name__}: {error}"
    name = draft.at_step
    if name and name in draft.run.active and not draft.run.steps[name].children:
        draft.add(
            records.VisitEnded(
                at=draft.now,
                step=name,
                status="failed",
                outcome="failure",
                cursor=draft.cursor,
                error=why,
                **draft.given,
            )
        )
    flow.end_run(
        draft,
        "failed",
        f"Step {name}: {why}" if name else why,
        step=name,
        traceback=None if foreseen else "".join(traceback.format_exception(error)),
    )
