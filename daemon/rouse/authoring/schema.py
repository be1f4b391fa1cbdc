"""The JSON Schema of a workflow file, for editors and for models that write plans."""

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from rouse.authoring.models import WorkflowSpec
from rouse.authoring.results import BUILT_INS
from rouse.authoring.types import Type, describe
from rouse.core.values import Json

_TYPE_REF = {"$ref": "#/$defs/Type"}
_TYPE = {
    "description": "A type: a name, [T] for a list, {field: T, optional?: T}, or {one_of: [a, b]}.",
    "anyOf": [
        {"enum": ["string", "integer", "number", "boolean", "any"]},
        {"type": "array", "items": _TYPE_REF, "minItems": 1, "maxItems": 1},
        {
            "type": "object",
            "properties": {
                "one_of": {
                    "type": "array",
                    "items": {"type": ["string", "integer", "boolean"]},
                    "minItems": 1,
                }
            },
            "required": ["one_of"],
            "additionalProperties": False,
        },
        {"type": "object", "additionalProperties": _TYPE_REF, "minProperties": 1},
    ],
}


class _Generator(GenerateJsonSchema):
    """Leaves out what only adds length: titles, and null as a way to omit a key."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def workflow_schema() -> dict[str, Json]:
    """The structure alone. Expressions, types and the graph are checked by loading."""
    schema = WorkflowSpec.model_json_schema(schema_generator=_Generator)
    models = schema["$defs"]
    for model in (schema, *models.values()):
        del model["title"]
        for part in (model, *model["properties"].values()):
            if "description" in part:
                part["description"] = " ".join(part["description"].split())
            if part.get("default", ...) is None:
                del part["default"]
            if part.pop("x-declaration", False):
                part.update(_TYPE_REF)
    models["Type"] = _TYPE
    uses = models["StepSpec"]["properties"]["uses"]
    uses["enum"] = list(BUILT_INS)
    uses["description"] += " `repo` defaults to the workspace's. " + " ".join(map(_signature, BUILT_INS))
    return {"$schema": _Generator.schema_dialect, "title": "Rouse workflow", **schema}


def _signature(name: str) -> str:
    def listed(type: Type) -> str:
        fields = type.fields.items()
        return ", ".join(f"{key}{'?' * (key in type.optional)} ({describe(inner)})" for key, inner in fields)

    action = BUILT_INS[name]
    return (
        f"{name} takes {listed(action.arguments)}; gives {listed(action.ending.result) or 'nothing'}; "
        f"may end as {', '.join(action.ending.catchable)}."
    )
