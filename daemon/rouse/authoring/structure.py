"""Reads a document into the file's models. Wrong parts are reported and cut out, so that checking goes on."""

from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rouse.authoring.context import Context
from rouse.authoring.document import Path
from rouse.authoring.models import Spec, WorkflowSpec
from rouse.authoring.types import show
from rouse.core import limits
from rouse.core.errors import did_you_mean
from rouse.core.values import Json

_MOST = {"steps": ("steps", limits.STEPS), "state": ("channels", 1000), "on": ("triggers", 1000)}
_EXPECTED = {
    "string_type": "text",
    "int_type": "an integer",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a mapping",
    "model_type": "a mapping",
}


def read_structure(context: Context) -> WorkflowSpec | None:
    data = context.document.data
    if not isinstance(data, dict):
        found = "the file is empty" if data is None else f"the file holds {show(data)}"
        context.refuse((), f'{found}. A workflow is a mapping with "name" and "steps".')
        return None
    for key, (noun, limit) in _MOST.items():
        if isinstance(section := data.get(key), dict | list) and len(section) > limit:
            context.refuse((key,), f"{len(section)} {noun}, but the limit is {limit}. Split the workflow up.")
            return None
    first = True
    while True:
        try:
            return WorkflowSpec.model_validate(data)
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
        for error in errors if first else ():  # later rounds only find what the cutting caused
            context.refuse(*_explain(error))
        first = False
        for error in errors:
            if not (path := _cut(data, error["loc"][:-1] if error["type"] == "missing" else error["loc"])):
                return None
            context.damage(path)


def _cut(data: Json, path: Path) -> Path:
    """Removes the part at `path`, or the whole list that it is in, since indexes must keep their lines."""
    keys = path[: next((i for i, part in enumerate(path) if isinstance(part, int)), len(path))]
    for key in keys[:-1]:
        data = data.get(key) if isinstance(data, dict) else None
    if keys and isinstance(data, dict):
        if len(keys) == 2 and keys[0] in ("steps", "state"):
            data[keys[-1]] = {}  # its name stays known
        else:
            data.pop(keys[-1], None)
    return keys


def _explain(error: ErrorDetails) -> tuple[Path, str]:
    path, found = error["loc"], error["input"]
    match error["type"]:
        case "missing":
            return path[:-1], f'"{path[-1]}" is missing. Add it.'
        case "extra_forbidden":
            return path, f"unknown key {show(path[-1])}.{did_you_mean(str(path[-1]), _keys_at(path[:-1]))}"
        case "value_error":
            return path, str(error["ctx"]["error"])
        case "literal_error":
            return path, f"must be {error['ctx']['expected'].replace("'", '"')}, not {show(found)}."
        case "model_type":
            return path, f"must be a mapping, not {show(found)}. Its keys are: {', '.join(_keys_at(path))}."
        case kind if kind in _EXPECTED:
            remedy = (
                "Put it in quotes."
                if kind == "string_type" and found is not None
                else "Correct or remove it."
            )
            return path, f"must be {_EXPECTED[kind]}, not {show(found)}. {remedy}"
        case _:
            return path, f"{error['msg'].replace('Input should', 'must')}, not {show(found)}."


def _keys_at(path: Path) -> list[str]:
    """The keys of the model that `path` leads to."""
    model: type[Spec] = WorkflowSpec
    parts = iter(path)
    for part in parts:
        if isinstance(part, str):
            annotation = {f.alias or name: f for name, f in model.model_fields.items()}[part].annotation
            model = _model_in(annotation) or model
            if part in ("steps", "state", "agents", "any"):
                next(parts, None)  # a name of the user's
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> type[Spec] | None:
    if isinstance(annotation, type) and issubclass(annotation, Spec):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
