"""Fits a JSON Schema to OpenAI's strict mode, and the answer back to the schema.

Strict mode wants every field required and every value typed. So an optional field may be null, which stands
for absent, and a value of any shape travels as a string of JSON.
"""

from rouse.core.errors import Invalid
from rouse.core.values import Json, decode

type Schema = dict[str, Json]

_KINDS = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_AS_TEXT = {"type": "string", "description": "Any JSON value, written out as JSON text."}


def tighten(schema: Schema) -> Schema:
    return _tighten(_plain(schema, schema))


def restore(answer: Json, schema: Schema) -> Json:
    return _restore(answer, _plain(schema, schema))


def _plain(node: Json, root: Schema, within: tuple[str, ...] = ()) -> Schema:
    """Without references, and with {} for whatever strict mode can't describe."""
    if not isinstance(node, dict):
        return {}
    if reference := node.get("$ref"):
        target = None if reference in within else root.get("$defs", {}).get(reference.rpartition("/")[2])
        return _plain(target, root, (*within, reference))
    plain = {key: node[key] for key in ("type", "description") if key in node}
    if choices := node.get("anyOf") or node.get("oneOf"):
        choices = [_plain(choice, root, within) for choice in choices]
        return plain | {"anyOf": choices} if all(choices) else {}
    if values := [node["const"]] if "const" in node else node.get("enum"):
        kinds = list(dict.fromkeys(_KINDS[type(value)] for value in values))
        return plain | {"type": kinds[0] if len(kinds) == 1 else kinds, "enum": values}
    if node.get("type") == "array":
        return plain | {"items": _plain(node.get("items"), root, within)}
    if "properties" in node:
        fields = {name: _plain(field, root, within) for name, field in node["properties"].items()}
        return plain | {"type": "object", "properties": fields, "required": node.get("required", [])}
    return plain if node.get("type") not in (None, "object") else {}


def _tighten(node: Schema) -> Schema:
    if "anyOf" in node:
        return node | {"anyOf": [_tighten(choice) for choice in node["anyOf"]]}
    if "items" in node:
        return node | {"items": _tighten(node["items"])}
    if "properties" in node:
        fields = {
            name: _tighten(field)
            if name in node["required"]
            else {"anyOf": [_tighten(field), {"type": "null"}]}
            for name, field in node["properties"].items()
        }
        return node | {"properties": fields, "required": list(fields), "additionalProperties": False}
    return node or _AS_TEXT


def _restore(value: Json, node: Schema) -> Json:
    if not node and isinstance(value, str):
        try:
            return decode(value, "The value")
        except Invalid:  # plain words are a value too
            return value
    choices = _choices(node)
    if isinstance(value, list) and (array := next((c for c in choices if "items" in c), None)):
        return [_restore(item, array["items"]) for item in value]
    objects = [choice for choice in choices if "properties" in choice]
    if isinstance(value, dict) and objects:
        shape = next((c for c in objects if c["properties"].keys() == value.keys()), objects[0])
        fields = shape["properties"]
        return {
            name: _restore(item, fields[name]) if name in fields else item
            for name, item in value.items()
            if item is not None or name in shape["required"]
        }
    return value


def _choices(node: Schema) -> list[Schema]:
    return [inner for choice in node["anyOf"] for inner in _choices(choice)] if "anyOf" in node else [node]
