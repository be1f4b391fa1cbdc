"""Checks what enters a run's channels: its input, and its steps' updates."""

from collections.abc import Collection, Mapping

from rouse.core import limits
from rouse.core.errors import Invalid, did_you_mean
from rouse.core.values import Json, check_nesting, detached, encode
from rouse.core.workflow import Agent, Step, Workflow

PASS = "pass"


def check_input(workflow: Workflow, given: Mapping[str, Json]) -> dict[str, Json]:
    inputs = {name: channel for name, channel in workflow.channels.items() if channel.kind == "input"}
    required = [name for name, channel in inputs.items() if channel.required]
    # An input with a default may be given as null, which asks for that default.
    given = {name: value for name, value in given.items() if value is not None or name in required}
    return _check(workflow, given, "input", inputs, required)


def check_updates(
    workflow: Workflow, given: Json, allowed: Collection[str], required: Collection[str]
) -> dict[str, Json]:
    if given is None:
        given = {}
    if not isinstance(given, dict):
        raise Invalid("The updates must be one JSON object, with a key for each channel in `writes`.")
    return _check(workflow, given, "updates", allowed, required)


def check_pass(agent: Agent, request: Json) -> Json:
    match request:
        case None:
            return None
        case {"to": str(to), **rest} if rest.keys() <= {"message"}:
            if to not in agent.pass_to:
                raise Invalid(
                    f'pass.to: this agent can\'t pass to "{to[:80]}".{did_you_mean(to, agent.pass_to)}'
                )
            if isinstance(message := rest.get("message") or "", str):
                return {"to": to, "message": message[: limits.SUMMARY_CHARS]}
    raise Invalid('pass: give {"to": NAME, "message": TEXT}, or leave it out.')


def output_schema(workflow: Workflow, step: Step) -> dict[str, Json] | None:
    """The JSON Schema of the updates that a step's process or approver gives."""
    properties = {name: workflow.channels[name].update.schema() for name in step.writes}
    if isinstance(step.action, Agent) and step.action.pass_to:
        request = {"to": {"type": "string", "enum": list(step.action.pass_to)}, "message": {"type": "string"}}
        properties[PASS] = _object(request, request)
    return _object(properties, step.writes) if properties else None


def input_schema(workflow: Workflow) -> dict[str, Json]:
    inputs = {name: channel for name, channel in workflow.channels.items() if channel.kind == "input"}
    properties = {
        name: channel.update.schema() | ({} if channel.required else {"default": channel.initial})
        for name, channel in inputs.items()
    }
    return _object(properties, [name for name, channel in inputs.items() if channel.required])


def _object(properties: dict[str, Json], required: Collection[str]) -> dict[str, Json]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def _check(
    workflow: Workflow,
    given: Mapping[str, Json],
    what: str,
    allowed: Collection[str],
    required: Collection[str],
) -> dict[str, Json]:
    problems = [f"{what}.{name} is missing. Give it a value." for name in required if name not in given]
    checked = {}
    for name, value in given.items():
        if name not in allowed:
            problems.append(f'{what}: "{name[:80]}" is not expected here.{did_you_mean(name, allowed)}')
            if len(problems) > 20:
                break
            continue
        try:
            checked[name] = workflow.channels[name].update.check(value, f"{what}.{name}")
        except Invalid as error:
            problems += error.problems
    if problems:
        raise Invalid(*problems)
    if not checked:
        return checked
    check_nesting(checked, what)
    if (size := len(encode(checked))) > limits.UPDATES:
        raise Invalid(f"{what}: {size:,} bytes is over the limit of 1 MiB. Keep large data in files.")
    result: dict[str, Json] = detached(checked)
    return result
