"""Compiles a workflow's text into the core's objects, or refuses it with every problem at once."""

import difflib
from dataclasses import dataclass
from pathlib import PurePath

from rouse.authoring import results, teams
from rouse.authoring.context import Context, Surroundings, bounded_duration, in_order
from rouse.authoring.document import Path, read_document
from rouse.authoring.expressions.builders import constant, mapping_expr
from rouse.authoring.expressions.checker import Names
from rouse.authoring.graph import check_graph
from rouse.authoring.models import WorkflowSpec, WorkspaceSpec
from rouse.authoring.sections.channels import compile_channel
from rouse.authoring.sections.steps import compile_step, ending_of, never_releases
from rouse.authoring.sections.triggers import compile_trigger
from rouse.authoring.structure import read_structure
from rouse.authoring.types import ANY, INTEGER, STRING, Type, marked, nullable
from rouse.core import limits
from rouse.core.errors import EvaluationError, Invalid
from rouse.core.jobs import Workspace
from rouse.core.workflow import Channel, Definition, Step, Value, Workflow

__all__ = ["Compiled", "Surroundings", "compile_definition"]

_EDGES = ("needs", "next", "catch")


@dataclass(frozen=True, slots=True)
class Compiled:
    workflow: Workflow
    warnings: tuple[str, ...] = ()


def compile_definition(definition: Definition, surroundings: Surroundings | None = None) -> Compiled:
    """Without `surroundings`, nothing that depends on the configuration is checked."""
    functions = None
    if definition.format == "python":
        from rouse.authoring.python.loading import read_program  # only daemons with such files pay for it

        document, functions = read_program(definition)
    else:
        document = read_document(definition.text, definition.format, definition.filename)
    context = Context(document, surroundings, definition.posted, functions)
    spec = read_structure(context)
    workflow = None
    try:
        workflow = _workflow(context, spec) if spec else None
    except EvaluationError as error:  # from a literal, which is worked out while loading
        context.refuse((), str(error))
    if context.problems or workflow is None:
        raise Invalid(*in_order(context.problems))
    return Compiled(workflow, in_order(context.warnings))


def _workflow(context: Context, spec: WorkflowSpec) -> Workflow:
    unnamed = "plan" if context.posted else PurePath(context.document.filename).stem
    context.workflow_name = unnamed if spec.name is None else spec.name
    if not context.is_damaged("name"):
        context.check_name(("name",), context.workflow_name, "workflow")
    context.deadline = (
        context.attempt(("timeout",), lambda: bounded_duration(spec.timeout, 1)) or limits.DEADLINE
    )
    context.has_workspace = spec.workspace is not None or context.is_damaged("workspace")
    context.prompts = any(step.agent or step.team or step.workflow for step in spec.steps.values())
    channels, state = _channels(context, spec)
    steps = _steps(context, spec, state)
    graph = check_graph(
        steps,
        spec.start,
        never_release={name for name, step in spec.steps.items() if never_releases(step)},
        whole=not any(map(_may_hold_edges, context.cut)),
    )
    for path, message in graph.problems:
        context.refuse(path, message)
    for path, message in graph.warnings:
        context.warn(path, message)
    at_start = _names_at_start(channels, state)
    workflow = Workflow(
        name=context.workflow_name,
        steps=steps,
        start=graph.start,
        channels=channels,
        triggers=tuple(compile_trigger(context, ("on", index), on) for index, on in enumerate(spec.on)),
        description=spec.description.strip(),
        title=None if spec.title is None else context.text(("title",), spec.title, at_start).value(),
        workspace=_workspace(context, spec.workspace, at_start) if spec.workspace else None,
        output=None if spec.output is None else context.data(("output",), spec.output, context.names).value(),
        timeout=context.deadline,
        max_parallel=spec.max_parallel,
        budget_usd=spec.budget_usd,
    )
    for at, origins in context.handed_to_children:
        if context.flows.is_untrusted(origins):
            cause = "this holds outsiders' text, which the child's prompts won't mark as untrusted."
            remedy = 'Give the child\'s input "untrusted: true", or in Python the type Untrusted.'
            context.refuse(at, f"{cause} {remedy}")
    return workflow


def _may_hold_edges(path: Path) -> bool:
    """Whether a part that was refused may have connected steps, as a misspelt "needs" does."""
    match path:
        case ("steps", _, str(key), *_):
            return key in _EDGES or bool(difflib.get_close_matches(key[:80], _EDGES, cutoff=0.5))
        case _:
            return path[0] in ("steps", "start")


def _channels(context: Context, spec: WorkflowSpec) -> tuple[dict[str, Channel], dict[str, Type]]:
    """All channels, with a team's, and the type of each one's value."""
    state: dict[str, Type] = {}
    for name, channel in spec.state.items():
        context.channels[name], type = compile_channel(context, name, channel)
        state[name] = marked(type, frozenset({f"state.{name}"}))
    with_team = {name: step.team for name, step in spec.steps.items() if step.team}
    if not with_team:
        return context.channels, state
    for name in list(with_team)[1:]:
        context.refuse(
            ("steps", name, "team"), "a workflow has at most one team. Move this one to a child run."
        )
    automatic = teams.team_channels()
    for name in automatic.keys() & spec.state.keys():
        context.refuse(("state", name), "the team adds a channel of this name. Remove or rename this one.")
    members = tuple(member for team in with_team.values() for member in team.agents)
    return context.channels | automatic, state | teams.channel_types(members)


def _steps(context: Context, spec: WorkflowSpec, state: dict[str, Type]) -> dict[str, Step]:
    endings = {
        name: results.UNCHECKED if context.is_damaged("steps", name) else ending_of(step)
        for name, step in spec.steps.items()
    }
    visits = {name: ANY if ending is results.UNCHECKED else ending.visit for name, ending in endings.items()}
    context.names = Names(
        {"state": Type("object", fields=state), "steps": Type("object", fields=visits), "run": results.RUN}
    )
    steps = {
        step.name: step
        for name, written in spec.steps.items()
        for step in compile_step(context, name, written, endings[name])
    }
    if len(steps) > limits.STEPS:
        cause = f"{len(steps)} steps with the team's members, but the limit is {limits.STEPS}."
        context.refuse(("steps",), f"{cause} Move some to child runs.")
    return steps


def _names_at_start(channels: dict[str, Channel], state: dict[str, Type]) -> Names:
    why = "this is worked out when the run starts, and {} has no value then. Read an input."
    unset = {name for name, channel in channels.items() if channel.kind == "last" and channel.initial is None}
    known = Type("object", fields={name: type for name, type in state.items() if name not in unset})
    absent = {path: why.format(path) for path in ("steps", *(f"state.{name}" for name in unset))}
    return Names({"state": known, "run": results.RUN}, absent)


def _workspace(context: Context, spec: WorkspaceSpec, names: Names) -> Value[Workspace]:
    fields = {"repo": context.typed(("workspace", "repo"), spec.repo, names, STRING)}
    if spec.base is not None:
        path = ("workspace", "base")
        fields["base"] = context.typed(path, context.spelled(path, spec.base), names, nullable(STRING))
    if spec.pull_request is not None:
        path = ("workspace", "pull_request")
        fields["pull_request"] = context.typed(path, spec.pull_request, names, nullable(INTEGER))
    evaluate = mapping_expr(fields | {"allow_forks": constant(spec.allow_forks)}).value()
    return lambda scope: Workspace(**evaluate(scope))
