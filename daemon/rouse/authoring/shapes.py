"""Declared types at run time: pydantic's validators check values, and JSON Schema tells agents."""

import json
from functools import cached_property

from pydantic_core import ErrorDetails, SchemaValidator, ValidationError
from pydantic_core import core_schema as core

from rouse.authoring.document import format_path
from rouse.authoring.types import NOUNS, Type, describe, list_of, show
from rouse.core.errors import Invalid, did_you_mean
from rouse.core.values import Json, check_nesting

_MAX_PROBLEMS = 20
_INTEGER = core.int_schema(strict=True, ge=-(2**63), lt=2**63)


class TypeShape:
    """The core's `Shape` for a `Type`. Its validator is built when it is first used."""

    def __init__(self, type: Type) -> None:
        self.type = type

    @cached_property
    def _validator(self) -> SchemaValidator:
        return SchemaValidator(_core_schema(self.type))

    def check(self, value: Json, path: str) -> Json:
        try:
            return self._validate(value)
        except ValidationError as error:
            errors = error.errors(include_url=False)
        problems = [self._explain(error, path) for error in errors[:_MAX_PROBLEMS]]
        if len(errors) > _MAX_PROBLEMS:
            problems.append(f"{path}: and {len(errors) - _MAX_PROBLEMS} more problems.")
        raise Invalid(*problems)

    def schema(self) -> dict[str, Json]:
        return _json_schema(self.type)

    def _validate(self, value: Json) -> Json:
        return self._validator.validate_python(value)

    def _explain(self, error: ErrorDetails, path: str) -> str:
        holder = wanted = self.type
        for part in error["loc"]:
            holder, wanted = wanted, wanted.item or wanted.fields.get(str(part), wanted)
        where = path + format_path(("_", *error["loc"]))[1:]
        match error["type"]:
            case "missing":
                return f"{where}: is missing. Give {describe(wanted)}."
            case "extra_forbidden":
                return f"{where}: no such field.{did_you_mean(str(error['loc'][-1]), holder.fields)}"
            case "value_error" if not wanted.options:
                return f"{where}: {error['ctx']['error']}"
            case "less_than" | "greater_than_equal":
                return f"{where}: does not fit in 64 bits. Give a smaller integer."
            case _:
                return f"{where}: must be {describe(wanted)}, not {_shown(error['input'])}."


class BatchShape:
    """A list channel's update: one item or a batch of them, always given back as a batch."""

    def __init__(self, item: TypeShape, batch: TypeShape) -> None:
        self.item = item
        self.batch = batch

    @classmethod
    def of(cls, item: Type) -> BatchShape:
        return cls(TypeShape(item), TypeShape(list_of(item)))

    def check(self, value: Json, path: str) -> Json:
        if isinstance(value, list) or self.item.type.kind == "list":
            return self.batch.check(value, path)
        return [self.item.check(value, path)]

    def schema(self) -> dict[str, Json]:
        if self.item.type.kind == "list":
            return self.batch.schema()
        return {"anyOf": [self.batch.schema(), self.item.schema()]}


def _shown(value: object) -> str:
    return show(value) if isinstance(value, str | int | float | list | dict | None) else type(value).__name__


def _plain(value: Json) -> Json:
    try:
        check_nesting(value, "the value")
        return json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
    except Invalid as error:
        raise ValueError(str(error)) from None
    except TypeError, ValueError:
        raise ValueError(f"must be JSON data with finite numbers, not {_shown(value)}.") from None


def _core_schema(type: Type) -> core.CoreSchema:
    schema = _bare_schema(type)
    return core.nullable_schema(schema) if type.nullable else schema


def _bare_schema(type: Type) -> core.CoreSchema:
    def chosen(value: Json) -> Json:
        # Python's 1 == True must not let one stand for the other.
        if not any(value == option and value.__class__ is option.__class__ for option in type.options):
            raise ValueError
        return value

    match type.kind:
        case _ if type.options:
            return core.no_info_plain_validator_function(chosen)
        case "string":
            return core.str_schema(strict=True, min_length=0)  # the constraint makes it refuse surrogates
        case "integer":
            return _INTEGER
        case "number":
            return core.union_schema(
                [_INTEGER, core.float_schema(strict=True, allow_inf_nan=False)],
                custom_error_type="number",
                custom_error_message=NOUNS["number"],
            )
        case "boolean":
            return core.bool_schema(strict=True)
        case "null":
            return core.none_schema()
        case "list" if type.item:
            return core.list_schema(_core_schema(type.item), strict=True)
        case "object":
            fields = {
                name: core.typed_dict_field(_core_schema(inner), required=name not in type.optional)
                for name, inner in type.fields.items()
            }
            return core.typed_dict_schema(fields, strict=True, extra_behavior="forbid")
        case _:
            return core.no_info_plain_validator_function(_plain)


def _json_schema(type: Type) -> dict[str, Json]:
    schema: dict[str, Json] = {}
    if type.kind != "any":
        schema["type"] = "array" if type.kind == "list" else type.kind
    if type.options:
        schema["enum"] = list(type.options)
    if type.item:
        schema["items"] = _json_schema(type.item)
    if type.kind == "object":
        schema["properties"] = {name: _json_schema(inner) for name, inner in type.fields.items()}
        schema["required"] = [name for name in type.fields if name not in type.optional]
        schema["additionalProperties"] = False
    return {"anyOf": [schema, {"type": "null"}]} if type.nullable and schema else schema
