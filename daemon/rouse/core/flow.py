"""Control flow: how attempts, visits and runs end, and where the work goes next.

- An attempt that fails, times out or is lost is tried again while `retry` allows.
- A visit that succeeds folds its updates, then `set`, then asks its router.
- Any other outcome follows `catch`. Uncaught, the step stands failed and releases nobody.
- Going to a step resets it and all below it, unless it is active.
- With nothing active or ready, the run ends.
"""

from typing import Literal

from rouse.core import limits, records
from rouse.core.draft import Draft
from rouse.core.errors import EvaluationError, Invalid
from rouse.core.run import Run
from rouse.core.updates import check_updates
from rouse.core.values import Json, detached, encode
from rouse.core.workflow import CONTINUE, END, FAIL, SPECIAL_TARGETS, Step, Team, Workflow

type Heard = Literal["event", "checks"] | None

_RETRIED = ("failure", "timeout", "lost")
_ERROR_CHARS = 4_000


def end_attempt(
    draft: Draft,
    step: Step,
    outcome: str,
    *,
    result: Json = None,
    updates: dict[str, Json] | None = None,
    error: str | None = None,
    heard: Heard = None,
) -> None:
    if outcome in _RETRIED and draft.run.steps[step.name].retries + 1 < step.retry.attempts:
        defer(draft, step, "retry", outcome, draft.now + step.retry.delay, error)
    else:
        end_visit(draft, step, outcome, result=result, updates=updates, error=error, heard=heard)


def defer(
    draft: Draft,
    step: Step,
    reason: Literal["retry", "resume", "usage_limit"],
    outcome: str,
    until: int,
    error: str | None,
) -> None:
    _recall(draft, step)
    draft.add(
        records.Deferred(
            at=draft.now, step=step.name, reason=reason, outcome=outcome, until=until, error=_short(error)
        )
    )


def end_visit(
    draft: Draft,
    step: Step,
    outcome: str,
    *,
    result: Json = None,
    updates: dict[str, Json] | None = None,
    error: str | None = None,
    heard: Heard = None,
) -> None:
    draft.at_step = step.name
    _recall(draft, step)
    unfolded = None
    if updates or (step.sets and outcome == "success"):
        draft.given = {"result": result, "heard": heard, "unfolded": updates or None}
        try:
            _update(draft, step, updates, result, with_set=outcome == "success")
        except (EvaluationError, Invalid) as problem:
            outcome, error, unfolded = "failure", str(problem), updates or None
        draft.given = {}

    status: Literal["succeeded", "skipped", "caught", "failed"]
    target = None
    if outcome in ("success", "skipped"):
        status = "succeeded" if outcome == "success" else "skipped"
    else:
        target = _catcher(draft.run, step, outcome)
        status = "caught" if target else "failed"
    draft.add(
        records.VisitEnded(
            at=draft.now,
            step=step.name,
            status=status,
            outcome=outcome,
            cursor=draft.cursor,
            result=result,
            error=_short(error),
            heard=heard,
            unfolded=unfolded,
        )
    )
    if status in ("succeeded", "skipped"):
        target = (step.next.choose(draft.scope(result=result)) if step.next else None) or CONTINUE
    if step.team:
        _end_turn(draft, step, draft.workflow.steps[step.team], target)
    elif target:
        go(draft, step.name, target)


class ReducerFailed(Exception):
    """Unlike a bad update, this ends the run: the workflow itself is wrong."""


def _update(
    draft: Draft, step: Step, updates: dict[str, Json] | None, result: Json, *, with_set: bool
) -> None:
    """Folds all of a visit's updates, or none."""
    before, length = draft.run.successor(), len(draft.records)
    try:
        if updates:
            _fold(draft, records.Updated(at=draft.now, step=step.name, by="writes", updates=updates))
        if with_set and step.sets:
            scope = draft.scope(result=result)
            values = {name: value(scope) for name, value in step.sets.items()}
            checked = check_updates(draft.workflow, values, values, ())
            _fold(draft, records.Updated(at=draft.now, step=step.name, by="set", updates=checked))
        if (size := sum(draft.run.sizes.values())) > limits.STATE:
            raise Invalid(
                f"The state would be {size:,} bytes, over the limit of 16 MiB. Keep large data in files."
            )
    except Exception:
        draft.run = before
        del draft.records[length:]
        raise


def _fold(draft: Draft, record: records.Updated) -> None:
    try:
        draft.add(record)
    except (EvaluationError, Invalid) as error:
        raise ReducerFailed(f"a reducer failed: {error}") from None


def _catcher(run: Run, step: Step, outcome: str) -> str | None:
    if outcome != "exhausted":
        return step.catch.get(outcome) or step.catch.get("any")
    state = run.steps[step.name]
    return step.catch.get(outcome) if state.visit - state.renewed == step.max_visits + 1 else None


def _end_turn(draft: Draft, turn: Step, step: Step, target: str | None) -> None:
    team, last = step.action, draft.run.steps[turn.name].last
    assert isinstance(team, Team) and last
    if target in (CONTINUE, END):
        end_attempt(draft, step, "success", result=last.result)
    elif target is None or target == FAIL:
        error = f"{turn.name} went to fail" if target else f"{turn.name}: {last.error or last.outcome}"
        end_attempt(draft, step, "failure" if target else last.outcome, result=last.result, error=error)
    elif draft.run.steps[step.name].turns >= team.max_turns:
        error = f"The team needs more than its {team.max_turns} turns. Raise max_turns, or narrow the task."
        end_attempt(draft, step, "failure", result=last.result, error=error)
    else:
        go(draft, turn.name, target)


def go(draft: Draft, origin: str | None, target: str) -> None:
    workflow, run = draft.workflow, draft.run
    reset: tuple[str, ...] = ()
    ready: tuple[str, ...] = ()
    joined = target in run.active
    if target == CONTINUE:
        assert origin
        ready = tuple(name for name in workflow.dependents[origin] if _may_begin(workflow, run, name, origin))
    elif target not in SPECIAL_TARGETS and not joined:
        reset = tuple(
            name
            for name in (target, *workflow.below(target))
            if run.step(name).status != "pending" or name in run.ready
        )
        for name in reset:
            if name in run.active:
                _stop(draft, name)
        ready = (target,) if _may_begin(workflow, run, target) else ()
    cursor = _eligible_from(draft, origin, ready)
    draft.add(
        records.Routed(
            at=draft.now, step=origin, to=target, cursor=cursor, joined=joined, reset=reset, ready=ready
        )
    )
    if target == END:
        _finish(draft, _failure(workflow, run))
    elif target == FAIL:
        assert origin
        cause = _caught_before(run, origin)
        why = f", because {'it' if cause == origin else cause} {_how(run, cause)}" if cause else ""
        end_run(draft, "failed", f"Step {origin} went to fail{why}", step=cause or origin)


def _caught_before(run: Run, name: str | None) -> str | None:
    """The nearest step whose caught outcome led here by routes, which may be this one."""
    seen = set()
    while name and name not in seen:
        if run.step(name).status == "caught":
            return name
        seen.add(name)
        name = run.step(name).led_by
    return None


def _eligible_from(draft: Draft, origin: str | None, ready: tuple[str, ...]) -> int:
    """What a past event makes eligible hears the events after it, but none from before another need ended."""
    behind = draft.behind
    if origin not in behind:
        return draft.cursor
    causes = (origin, *(need for name in ready for need in draft.workflow.steps[name].needs))
    cursor = max(behind.get(cause, draft.run.step(cause).ended.cursor) for cause in causes)
    behind |= dict.fromkeys(ready, cursor)
    return cursor


def _may_begin(workflow: Workflow, run: Run, name: str, releasing: str | None = None) -> bool:
    # Reversed, since needs tend to end in their order: a wide join then finds its unmet need at once.
    return all(need == releasing or run.step(need).released for need in reversed(workflow.steps[name].needs))


def _stop(draft: Draft, name: str) -> None:
    if step := draft.workflow.steps.get(name):
        _recall(draft, step)
    draft.add(records.Stopped(at=draft.now, step=name, cursor=draft.cursor))


def _recall(draft: Draft, step: Step) -> None:
    """Stops whatever works on a step's behalf."""
    run = draft.run
    if isinstance(step.action, Team):
        for member in step.action.members:
            if member in run.active or member in run.ready:
                _stop(draft, member)
    elif (children := run.step(step.name).children) and children.running:
        draft.add(records.ChildrenStopped(at=draft.now, step=step.name, children=children.unfinished))


def failed_steps(workflow: Workflow, run: Run) -> list[str]:
    """Those that stand failed. A failed turn counts through its team's step."""
    return [
        name
        for name, state in run.steps.items()
        if state.status == "failed" and name in workflow.steps and not workflow.steps[name].team
    ]


def _failure(workflow: Workflow, run: Run) -> str | None:
    return next((f"Step {name} {_how(run, name)}" for name in failed_steps(workflow, run)), None)


def _how(run: Run, name: str) -> str:
    last = run.steps[name].last
    assert last
    how = "failed" if last.outcome == "failure" else f"ended as {last.outcome}"
    return f"{how}: {last.error}" if last.error else how


def conclude(draft: Draft) -> None:
    """Ends a run in which nothing is active or ready."""
    workflow, run = draft.workflow, draft.run
    error = _failure(workflow, run)
    if not error:
        visited = [name for name, state in run.steps.items() if state.visit]
        called = [name for name, state in run.steps.items() if state.called and not workflow.steps[name].team]
        owed = dict.fromkeys((*called, *workflow.below(*visited)))
        if undone := [name for name in owed if run.step(name).status == "pending"]:
            error = (
                f"Work was left undone: {', '.join(undone[:10])} never got all that it needs. "
                "To finish early on purpose, route to `end`."
            )
    _finish(draft, error)


def overspending(run: Run) -> str | None:
    if run.budget_left is None or run.budget_left >= -1e-9:
        return None
    return f"The run spent ${run.cost_usd - run.forgiven_usd:.2f}, over its budget_usd of {run.budget_usd:g}"


def _finish(draft: Draft, error: str | None) -> None:
    output = None
    error = error or overspending(draft.run)
    if not error and draft.workflow.output:
        draft.at_step = None
        try:
            output = detached(draft.workflow.output(draft.scope()))
        except EvaluationError as problem:
            error = f"output: {problem}"
        if len(encode(output)) > limits.STATE:
            output, error = None, "output: it is over the limit of 16 MiB. Keep large data in files."
    end_run(draft, "failed" if error else "succeeded", error, output=output)


def end_run(
    draft: Draft,
    status: records.Ending,
    error: str | None,
    *,
    output: Json = None,
    step: str | None = None,
    traceback: str | None = None,
) -> None:
    while draft.run.active:
        _stop(draft, next(iter(draft.run.active)))
    draft.add(
        records.RunEnded(
            at=draft.now, status=status, output=output, error=_short(error), step=step, traceback=traceback
        )
    )


def _short(error: str | None) -> str | None:
    return error if error is None or len(error) <= _ERROR_CHARS else error[: _ERROR_CHARS - 1] + "…"
