"""`uses` and `workflow`: the actions that take `with`."""

from dataclasses import replace

from rouse.authoring.context import Context
from rouse.authoring.document import Path
from rouse.authoring.expressions.builders import mapping_expr
from rouse.authoring.expressions.runtime import Expr
from rouse.authoring.models import StepSpec
from rouse.authoring.results import BUILT_INS
from rouse.authoring.sections.channels import check_input_names, expects_outsiders, update_type
from rouse.authoring.types import ANY, item_of, list_of, origins_of
from rouse.core.workflow import Agent, Child, Uses

# Left out when null. For any other argument, a null must not pass for its default.
_DISPENSABLE = ("comment_id", "body")


def compile_uses(context: Context, path: Path, name: str, spec: StepSpec) -> Uses | None:
    if not context.is_known((*path, "uses"), name, BUILT_INS, "action"):
        return None
    action, given = BUILT_INS[name], spec.with_ or {}
    wanted, at = action.arguments, (*path, "with")
    if action.writes_workspace and not context.has_workspace:
        context.refuse(
            (*path, "uses"), f'{name} pushes the run\'s own clone. Give the workflow a "workspace".'
        )
    elif not context.is_damaged(*path):
        for key in wanted.fields:
            if key not in given and key not in wanted.optional:
                context.refuse(at, f'{name} needs "{key}". Add it.')
        if "repo" not in given and not context.has_workspace:
            context.refuse(at, f'{name} needs "repo". Add it, or give the workflow a workspace.')
        if name == "github/label" and not given.keys() & {"add", "remove"}:
            context.refuse(at, f'{name} needs "add", "remove" or both. Add one.')
    arguments: dict[str, Expr] = {}
    for key, value in given.items():
        if context.is_known((*at, key), key, wanted.fields, "argument"):
            type = wanted.fields[key] if key in _DISPENSABLE else replace(wanted.fields[key], nullable=False)
            arguments[key] = context.typed((*at, key), value, context.names, type)
    evaluate = mapping_expr(arguments).value()
    return Uses(
        name=name,
        arguments=lambda scope: {key: value for key, value in evaluate(scope).items() if value is not None},
        writes_workspace=action.writes_workspace,
    )


def compile_child(context: Context, path: Path, name: str, spec: StepSpec) -> Child:
    context.check_name((*path, "workflow"), name, "workflow")
    names, items, at = context.names, None, (*path, "with")
    if spec.for_each is not None:
        items = context.typed((*path, "for_each"), spec.for_each, names, list_of(ANY))
    if items or context.is_damaged(*path):
        names = names.including(item=item_of(items.type) if items else ANY)
    given = {key: context.data((*at, key), value, names) for key, value in (spec.with_ or {}).items()}
    _check_child(context, path, name, given)
    return Child(workflow=name, input=mapping_expr(given).value(), for_each=items.value() if items else None)


def _check_child(context: Context, path: Path, name: str, given: dict[str, Expr]) -> None:
    others = context.surroundings.workflows if context.surroundings else None
    if name == context.workflow_name and not context.posted:
        channels, prompts = context.channels, context.prompts
    elif others is not None and context.is_known((*path, "workflow"), name, others, "workflow"):
        channels = dict(others[name].channels)
        prompts = any(isinstance(step.action, Agent | Child) for step in others[name].steps.values())
    else:
        return
    for key in check_input_names(context, (*path, "with"), given, channels):
        at, value = (*path, "with", key), given[key]
        context.fit(at, value, update_type(channels[key], value.type, as_input=True))
        if prompts and not expects_outsiders(channels[key]):
            context.handed_to_children.append((at, origins_of(value.type)))
