"""How visits and attempts begin: each kind of action becomes a record of what to do or listen for."""

from typing import assert_never

from rouse.core import flow, limits, records
from rouse.core import workflow as defined
from rouse.core.draft import Draft
from rouse.core.errors import EvaluationError, Invalid
from rouse.core.handoff import handoff
from rouse.core.jobs import ActionJob, AgentJob, CommandJob, Job
from rouse.core.run import Mark
from rouse.core.schedule import has_room_for_child
from rouse.core.subscriptions import ForApproval, ForChecks, ForEvent, ForTime, Subscription
from rouse.core.values import Json, detached, encode
from rouse.core.workflow import Scope, Step


def begin_visit(draft: Draft, step: Step) -> None:
    state = draft.run.steps[step.name]
    visit = state.visit + 1
    draft.at_step = step.name
    draft.add(
        records.VisitStarted(at=draft.now, step=step.name, visit=visit, cursor=draft.cursor, team=step.team)
    )
    if visit - state.renewed > step.max_visits and not step.team:
        error = f"It has used its {step.max_visits} visits. Raise max_visits, or catch `exhausted`."
        flow.end_visit(draft, step, "exhausted", error=error)
        return
    try:
        wanted = step.condition is None or step.condition(draft.scope())
    except EvaluationError as problem:
        flow.end_visit(draft, step, "failure", error=str(problem))
        return
    if not wanted:
        flow.end_visit(draft, step, "skipped")
    elif step.action is None:
        flow.end_visit(draft, step, "success")
    else:
        begin_attempt(draft, step)


def begin_attempt(draft: Draft, step: Step) -> None:
    draft.at_step = step.name
    try:
        record = _attempt(draft, step)
        if not isinstance(record, records.Delegated) and (size := len(encode(record))) > limits.ORDER:
            raise Invalid(
                f"Its prompt, arguments, env or wait come to {size:,} bytes, over the limit of 4 MiB. "
                "Shorten them with truncate or a slice."
            )
    except (EvaluationError, Invalid) as problem:
        # Not retried: the same state would give the same error.
        flow.end_visit(draft, step, "failure", error=str(problem))
        return
    draft.add(record)
    if isinstance(step.action, defined.Team):
        flow.go(draft, step.name, step.action.entry)


def _attempt(draft: Draft, step: Step) -> records.Record:
    action, scope = step.action, draft.scope()
    deadline = None if step.timeout is None else draft.now + step.timeout
    job: Job
    match action:
        case defined.Wait(entries):
            marks = {name: _listening_from(draft, step, entry) for name, entry in entries.items()}
            return records.Subscribed(
                at=draft.now,
                step=step.name,
                subscriptions={
                    name: _bind(draft, entry, scope, marks[name]) for name, entry in entries.items()
                },
                since=min(marks.values()).at,
                deadline=deadline,
            )
        case defined.Team():
            return records.Delegated(at=draft.now, step=step.name, deadline=deadline)
        case defined.Child():
            inputs = None if draft.run.steps[step.name].children else _child_inputs(draft, action)
            return records.Delegated(at=draft.now, step=step.name, deadline=deadline, inputs=inputs)
        case defined.Command(env=env):
            job = CommandJob(
                list(action.argv(scope)), env(scope) if env else {}, step.readonly, action.placement
            )
        case defined.Agent(env=env):
            prompt = action.prompt(scope) + handoff(draft.workflow, draft.run, step)
            job = AgentJob(action.profile, prompt, env(scope) if env else {}, step.readonly)
        case defined.Uses():
            job = ActionJob(action.name, detached(action.arguments(scope)), not action.writes_workspace)
        case None:
            raise ValueError("a step with no action has no attempts")
        case _:
            assert_never(action)
    return records.Queued(at=draft.now, step=step.name, job=job)


def _listening_from(draft: Draft, step: Step, entry: object) -> Mark:
    if not isinstance(entry, defined.EventFilter):
        return Mark(draft.cursor, draft.now)
    state = draft.run.steps[step.name]
    # From when it became eligible, which a pause may have left well behind.
    mark = state.eligible
    if entry.since and (cause := draft.run.step(entry.since)).visit:
        mark = min(mark, cause.began)
    return max(mark, state.ended)


def _bind(
    draft: Draft,
    entry: defined.EventFilter | defined.Approval | defined.Sleep | defined.Checks,
    scope: Scope,
    mark: Mark,
) -> Subscription:
    match entry:
        case defined.EventFilter(where=where):
            subject = entry.subject(scope) if entry.subject else None
            if subject == "":
                raise EvaluationError("The wait's subject is empty. Give it one, or leave `subject` out.")
            return ForEvent(
                source=entry.source,
                types=entry.types,
                after=mark.cursor,
                subject=subject,
                where=where.text if where else None,
                captured=detached(where.capture(scope)) if where else None,
                anyone=entry.anyone,
            )
        case defined.Approval():
            return ForApproval(text=entry.text(scope))
        case defined.Sleep():
            return ForTime(until=draft.now + entry.duration(scope))
        case defined.Checks():
            workspace = draft.run.workspace
            repo = entry.repo(scope) if entry.repo else workspace and workspace.repo
            if not repo:
                raise EvaluationError("The checks wait has no repository. Give it `repo`.")
            return ForChecks(
                repo=repo,
                sha=entry.sha(scope) if entry.sha else None,
                pull_request=entry.pull_request(scope) if entry.pull_request else None,
                require=tuple(entry.require(scope)) if entry.require else (),
                ignore=tuple(entry.ignore(scope)) if entry.ignore else (),
                settle=entry.settle,
            )


def _child_inputs(draft: Draft, action: defined.Child) -> list[dict[str, Json]]:
    parent = draft.run.origin.parent
    if parent and parent.depth >= limits.CHILD_DEPTH:
        raise Invalid(f"Child runs may nest {limits.CHILD_DEPTH} deep. Flatten the workflows, or use a loop.")
    if action.for_each is None:
        return [detached(action.input(draft.scope()))]
    items = action.for_each(draft.scope())
    if len(items) > limits.FOR_EACH_ITEMS:
        raise Invalid(
            f"for_each has {len(items):,} items, over the limit of {limits.FOR_EACH_ITEMS:,}. Split it."
        )
    inputs, size, before, scope = [], 0, draft.work, draft.scope()
    for item in items:
        inputs.append(action.input({**scope, "item": item}))
        if (size := size + len(encode(inputs[-1]))) > limits.STATE:
            raise Invalid("The children's inputs are over 16 MiB in all. Pass less in `with`.")
        if draft.work - before > limits.FOR_EACH_WORK:
            raise Invalid(
                "`with` takes too much work over all the items. Work it out once, in an earlier `set`."
            )
    copies: list[dict[str, Json]] = detached(inputs)
    return copies


def tend_children(draft: Draft, step: Step) -> None:
    """Starts as many children as may start, and ends the attempt once all have ended."""
    action = step.action
    assert isinstance(action, defined.Child)
    while (children := draft.run.steps[step.name].children) and not draft.run.paused:
        index = children.unstarted
        if index is None or not has_room_for_child(draft.workflow, draft.run) or not draft.may_begin():
            break
        draft.add(
            records.ChildStarted(at=draft.now, step=step.name, index=index, child=draft.moment.new_id())
        )
    assert children
    total = len(children.inputs)
    if len(children.outputs) + len(children.errors) < total:
        return
    outputs = [children.outputs.get(index) for index in range(total)]
    result = {"output": outputs if action.for_each else outputs[0]}
    if children.errors:
        index, why = min(children.errors.items())
        count = f"{len(children.errors)} of {total} child runs did not succeed. " if action.for_each else ""
        flow.end_attempt(
            draft, step, "failure", result=result, error=f"{count}Run {children.runs[index]}: {why}"
        )
    else:
        flow.end_attempt(draft, step, "success", result=result)
