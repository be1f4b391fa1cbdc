"""`steps`: what every step has, around its action."""

from dataclasses import replace

from rouse.authoring import results, teams
from rouse.authoring.context import Context
from rouse.authoring.document import Path
from rouse.authoring.expressions.checker import Names
from rouse.authoring.models import Attempted, RouteSpec, StepSpec, TeamSpec
from rouse.authoring.results import Ending
from rouse.authoring.sections.calls import compile_child, compile_uses
from rouse.authoring.sections.channels import compile_update
from rouse.authoring.sections.processes import compile_agent, compile_command
from rouse.authoring.sections.waits import compile_sleep, compile_wait, wait_ending
from rouse.authoring.types import show
from rouse.core.errors import did_you_mean
from rouse.core.limits import HOUR, MINUTE
from rouse.core.workflow import CONTINUE, Action, Approval, Retry, Router, Scope, Step, Wait

_ACTIONS = ("agent", "team", "run", "wait", "sleep", "uses", "workflow")
_TIMEOUTS = {"agent": HOUR, "run": HOUR, "uses": 15 * MINUTE}


def ending_of(spec: StepSpec) -> Ending:
    """Known before any step is compiled, since each may read any other."""
    if spec.agent is not None:
        return results.agent()
    if spec.team:
        return results.agent(spec.team.agents)
    if spec.run is not None:
        return results.COMMAND
    if spec.wait:
        return wait_ending(spec.wait)
    if spec.sleep is not None:
        return results.SLEEP
    if spec.uses is not None:
        return results.BUILT_INS[spec.uses].ending if spec.uses in results.BUILT_INS else results.UNCHECKED
    if spec.workflow is not None:
        return results.child(many=spec.for_each is not None)
    return results.NO_ACTION


def never_releases(spec: StepSpec) -> bool:
    routes = spec.next or []
    targets = [*(route.to for route in routes), *spec.catch.values()]
    return any(route.if_ is True for route in routes) and CONTINUE not in targets


def compile_step(context: Context, name: str, spec: StepSpec, ending: Ending) -> list[Step]:
    """The step, and for a team its members too."""
    path = ("steps", name)
    context.check_name(path, name, "step")
    kinds = [key for key in _ACTIONS if getattr(spec, key) is not None]
    kind = context.one_of(path, kinds, _ACTIONS) if kinds else None
    action = _action(context, path, spec)
    _check_keys(context, path, spec, kind, action)
    _check_catch(context, (*path, "catch"), spec, ending)
    after = context.names.including(result=ending.result)
    step = replace(
        _attempted(context, path, spec, _TIMEOUTS.get(kind or "")),
        name=name,
        action=action,
        needs=tuple(dict.fromkeys(spec.needs)),
        sets={
            channel: compile_update(context, (*path, "set", channel), channel, value, after).value()
            for channel, value in spec.set.items()
            if _is_writable(context, (*path, "set", channel), channel)
        },
        next=_router(context, (*path, "next"), spec.next, after),
        catch=spec.catch,
        max_visits=spec.max_visits,
    )
    if spec.if_ is not None:
        gate = context.condition((*path, "if"), spec.if_, context.names, gate=True)
        step = replace(step, condition=gate.value())
    if kind == "wait" and step.timeout:
        context.check_within_deadline((*path, "timeout"), step.timeout)
    return _team(context, (*path, "team"), spec.team, step, after) if spec.team else [step]


def _action(context: Context, path: Path, spec: StepSpec) -> Action | None:
    if spec.agent is not None:
        return compile_agent(context, path, spec.agent, spec.prompt or "", spec)
    if spec.run is not None:
        return compile_command(context, path, spec.run, spec)
    if spec.wait:
        return compile_wait(context, (*path, "wait"), spec.wait)
    if spec.sleep is not None:
        return Wait({"": compile_sleep(context, (*path, "sleep"), spec.sleep)})
    if spec.uses is not None:
        return compile_uses(context, path, spec.uses, spec)
    if spec.workflow is not None:
        return compile_child(context, path, spec.workflow, spec)
    return None


def _check_keys(
    context: Context, path: Path, spec: StepSpec, kind: str | None, action: Action | None
) -> None:
    for key in (*_ACTIONS, "if_", "next", "for_each"):
        # Taking a key that was left empty for absent would skip an action or a gate unnoticed.
        if spec.given(key) and getattr(spec, key) is None:
            context.refuse((*path, key.rstrip("_")), "it has no value. Give it one, or remove it.")
    process = kind in ("agent", "run")
    asks = isinstance(action, Wait) and any(isinstance(entry, Approval) for entry in action.entries.values())
    for key, allowed, partner in (
        ("prompt", kind == "agent", '"agent"'),
        ("env", process, '"agent" or "run"'),
        ("executor", kind == "run", '"run"; an agent\'s profile says where it runs'),
        ("slurm", kind == "run", '"run"; an agent\'s profile says what it asks for'),
        ("writes", process or asks, '"agent", "run" or an approval; other steps use "set"'),
        ("readonly", process or kind == "team", '"agent", "run" or "team"'),
        ("with", kind in ("uses", "workflow"), '"uses" or "workflow"'),
        ("for_each", kind == "workflow", '"workflow"'),
        ("timeout", kind is not None, "an action"),
        ("retry", kind is not None, "an action"),
    ):
        context.only_with(path, spec, key, allowed, partner)
    if kind == "wait" and spec.timeout is None and not context.is_damaged(*path):
        context.refuse(path, 'a wait must end. Add a timeout, as in "timeout: 2h".')


def _check_catch(context: Context, path: Path, spec: StepSpec, ending: Ending) -> None:
    for outcome in spec.catch:
        if outcome in ("success", "skipped"):
            context.refuse((*path, outcome), f'"{outcome}" can\'t be caught. Route it with "next".')
        elif ending is not results.UNCHECKED and outcome not in (known := (*ending.catchable, "any")):
            context.refuse(
                (*path, outcome), f"this step never ends as {show(outcome)}.{did_you_mean(outcome, known)}"
            )


def _attempted(context: Context, path: Path, spec: Attempted, timeout: int | None) -> Step:
    """What a step and a team's member have in common."""
    retry = Retry()
    if spec.retry:
        retry = Retry(
            spec.retry.attempts, context.duration((*path, "retry", "delay"), spec.retry.delay, least=0)
        )
    return Step(
        name=str(path[-1]),
        writes=tuple(
            name for name in dict.fromkeys(spec.writes) if _is_writable(context, (*path, "writes"), name)
        ),
        timeout=timeout if spec.timeout is None else context.duration((*path, "timeout"), spec.timeout),
        retry=retry,
        readonly=spec.readonly,
    )


def _is_writable(context: Context, path: Path, channel: str) -> bool:
    if channel not in context.channels and channel in context.names.types["state"].fields:
        context.refuse(path, f'the team fills "{channel}" itself. Write to another channel.')
        return False
    return context.is_known(path, channel, context.channels, "channel")


def _router(context: Context, path: Path, routes: list[RouteSpec] | None, names: Names) -> Router | None:
    if not routes:
        return None
    targets = tuple(dict.fromkeys(route.to for route in routes))
    if context.functions and path in context.functions.routers:
        return Router(context.functions.routers[path], targets)
    for index, route in enumerate(routes[:-1]):
        if route.if_ is True:
            context.refuse(
                (*path, index), 'this entry has no "if", so those after it never apply. Put it last.'
            )
    entries = [
        (context.condition((*path, index, "if"), route.if_, names).value(), route.to)
        for index, route in enumerate(routes)
    ]

    def choose(scope: Scope) -> str | None:
        for applies, target in entries:
            if applies(scope):
                return target
        return None

    return Router(choose, targets)


def _team(context: Context, path: Path, spec: TeamSpec, step: Step, after: Names) -> list[Step]:
    members: dict[str, Step] = {}
    for name, member in spec.agents.items():
        at = (*path, "agents", name)
        context.check_name(at, name, "member")
        agent = compile_agent(context, at, member.agent, member.prompt, member, member.pass_to)
        members[name] = replace(_attempted(context, at, member, _TIMEOUTS["agent"]), action=agent)
    router = _router(context, (*path, "next"), spec.next, after)
    if not context.is_damaged(*path):
        pass_to = {name: tuple(member.pass_to) for name, member in spec.agents.items()}
        for inner, message in teams.check_team(spec.entry, pass_to, router):
            context.refuse((*path, *inner), message)
    return teams.expand_team(step, spec.entry, members, router, spec.max_turns)
