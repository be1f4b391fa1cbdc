"""Between Python's values, which a workflow's functions see, and JSON, which the log holds."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from string.templatelib import Template
from typing import Any, TypeAliasType, get_args, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, to_jsonable_python

from rouse.authoring.document import format_path
from rouse.authoring.python.text import PLAIN, Secret, Untrusted, render
from rouse.authoring.shapes import TypeShape
from rouse.authoring.types import ANY, BOOLEAN, INTEGER, NUMBER, OUTSIDE, STRING, list_of, marked
from rouse.core.errors import Invalid
from rouse.core.values import Json, encode

_TYPES = {"string": STRING, "integer": INTEGER, "number": NUMBER, "boolean": BOOLEAN, "array": list_of(ANY)}


class Codec(TypeShape):
    """The shape of a Python annotation."""

    def __init__(self, annotation: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
            schema = self._adapter.json_schema()
        except PydanticUserError:
            raise Invalid(
                f"{inspect.formatannotation(annotation)} can't be held as JSON. Use str, int, float, bool, "
                "Literal, list, dict, or a dataclass, TypedDict or pydantic model of those."
            ) from None
        self._schema: dict[str, Json] = _inlined(schema, schema.get("$defs", {}), ())
        self._has_sets = b'"uniqueItems"' in encode(self._schema)
        # Enough for a YAML parent's `with` to be checked against. The rest is checked when it runs.
        outline = _TYPES.get(self._schema.get("type", ""), ANY)
        super().__init__(marked(outline, frozenset({OUTSIDE})) if _holds_untrusted(annotation) else outline)

    def schema(self) -> dict[str, Json]:
        return self._schema

    def load(self, value: Json) -> Any:
        """A new object, which shares nothing with the run."""
        return self._adapter.validate_json(encode(value), by_name=True)

    def parse(self, value: Json, path: str) -> Any:
        """As `load`, for a value that was never checked."""
        with self._explained(path):
            return self.load(value)

    def dump(self, value: object, path: str) -> Json:
        with self._explained(path):
            # Twice, since the first look doesn't go into an object that is already of its class.
            return self._validate(self._dumped(self._adapter.validate_python(value, by_name=True)))

    @contextmanager
    def _explained(self, path: str) -> Iterator[None]:
        try:
            yield
        except ValidationError as error:
            raise Invalid(*(self._explain(each, path) for each in error.errors()[:20])) from None

    def check(self, value: Json, path: str) -> Json:
        try:
            return super().check(value, path)
        except Invalid:
            raise
        except BaseException as error:  # from a model's own validator
            raise Invalid(f"{path}: checking it raised {type(error).__name__}: {error}") from None

    def _validate(self, value: Json) -> Json:
        text = encode(value)
        return self._dumped(self._adapter.validate_json(text, strict=True, extra="forbid", by_name=True))

    def _dumped(self, value: object) -> Json:
        with PLAIN.set(True):
            dumped = self._adapter.dump_python(
                value, mode="json", by_alias=True, round_trip=True, warnings=False
            )
        return _in_order(dumped, self._schema) if self._has_sets else dumped

    def _explain(self, error: ErrorDetails, path: str) -> str:
        where = path + format_path(("_", *error["loc"]))[1:]
        if isinstance(error["input"], Untrusted):
            return f"{where}: this is outsiders' text. Declare it as Untrusted, so that prompts mark it."
        return f"{where}: {error['msg'].replace('Input should', 'must').removesuffix('.')}."


def _inlined(schema: Json, definitions: dict[str, Json], within: tuple[str, ...]) -> Json:
    """Without references, so that it can be placed inside another schema."""
    if isinstance(schema, list):
        return [_inlined(part, definitions, within) for part in schema]
    if not isinstance(schema, dict):
        return schema
    skipped = ("$defs", "$ref", "discriminator")
    inlined = {
        key: {name: _inlined(field, definitions, within) for name, field in part.items()}
        if key == "properties"
        else _inlined(part, definitions, within)
        for key, part in schema.items()
        if key not in skipped
    }
    if "properties" in inlined:
        inlined["additionalProperties"] = False
    if "$ref" not in schema:
        return inlined
    if (name := schema["$ref"].rpartition("/")[2]) in within:
        raise Invalid(f"the type {name} holds itself. Flatten it, or use pydantic's JsonValue.")
    return _inlined(definitions[name], definitions, (*within, name)) | inlined


def _in_order(value: Json, schema: Json) -> Json:
    """A set's order differs between processes, but a log must always fold to the same state."""
    if not isinstance(schema, dict):
        return value
    for choice in schema.get("anyOf") or schema.get("oneOf") or ():
        value = _in_order(value, choice)
    if isinstance(value, dict):
        fields, rest = schema.get("properties", {}), schema.get("additionalProperties")
        return {key: _in_order(inner, fields.get(key, rest)) for key, inner in value.items()}
    if isinstance(value, list):
        items = [_in_order(item, schema.get("items")) for item in value]
        return sorted(items, key=encode) if schema.get("uniqueItems") else items
    return value


def _holds_untrusted(annotation: Any) -> bool:
    seen: list[object] = []
    stack = [annotation]
    while stack:
        if (part := stack.pop()) is Untrusted:
            return True
        if not any(part is other for other in seen):
            seen.append(part)
            stack += get_args(part)
            if isinstance(part, TypeAliasType):
                stack.append(part.__value__)
            elif isinstance(part, type):
                stack += get_type_hints(part).values()
    return False


def to_json(value: object) -> Json:
    """A value of no declared type."""

    def otherwise(part: object) -> Json:
        if isinstance(part, Template):
            return render(part)
        if isinstance(part, Untrusted | Secret):
            return str(part)
        if hasattr(part, "__json__"):
            return part.__json__()
        if isinstance(part, Sequence):
            return list(part)
        raise TypeError(f"a value of type {type(part).__name__} can't be held as JSON")

    return to_jsonable_python(value, fallback=otherwise)
