"""Forms: reading one that was sent, and making one from the JSON Schema of channels."""

import json
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl

from aiohttp import web

from rouse.core import limits
from rouse.core.errors import Invalid
from rouse.core.values import Json, decode
from rouse.web.bodies import Malformed, read_bytes
from rouse.web.pages.session import check_form, check_origin, session_of

type Form = Mapping[str, str]
type Schema = Mapping[str, Json]

_MOST_FIELDS = 5000
_NULL = {"type": "null"}


async def read_form(request: web.Request, *, signed_in: bool = True) -> Form:
    """Refuses a form that is not from one of these pages."""
    check_origin(request)
    body = await read_bytes(request, limits.BODY)
    try:
        pairs = parse_qsl(body.decode(), errors="strict", max_num_fields=_MOST_FIELDS)
    except ValueError:
        raise Malformed("The form can't be read. Reload the page, and send it again.") from None
    form = {name: value.replace("\r\n", "\n") for name, value in pairs}
    # With no session, the guard has seen the API's token, which a browser never sends unasked.
    if signed_in and (session := session_of(request)):
        check_form(request, session, form.get("token", ""), form.get("key", ""))
    return form


class Field(NamedTuple):
    path: tuple[str, ...]
    kind: Literal["string", "integer", "number", "choice", "lines", "json"]
    required: bool
    choices: Mapping[str, Json]  # by their labels
    hint: str

    @property
    def name(self) -> str:
        return ".".join(("value", *self.path))


def fields_of(schema: Schema | None, path: tuple[str, ...] = ()) -> Iterator[Field]:
    for name, declared in schema["properties"].items() if schema else ():
        assert schema
        # A list channel offers a batch first, and a nullable type its own kind.
        inner, *others = declared.get("anyOf", [declared])
        required = name in schema.get("required", ()) and _NULL not in others
        if inner.get("type") != "array" and any(each != _NULL for each in others):
            inner = {"anyOf": [inner]}  # only JSON can say which of several kinds is meant
        kind, here = inner.get("type"), (*path, name)
        default = declared.get("default")
        hint = "" if default is None else f"Default: {_label(default)}"
        if kind == "object" and required and inner.get("properties"):
            yield from fields_of(inner, here)
        elif "enum" in inner or kind == "boolean":
            choices = {_label(each): each for each in inner.get("enum", (True, False))}
            yield Field(here, "choice", required, choices, hint)
        elif kind in ("string", "integer", "number"):
            yield Field(here, kind, required, {}, hint)
        elif inner.get("items") == {"type": "string"}:
            usual = f". Default: {', '.join(default)}" if default else ""
            yield Field(here, "lines", required, {}, f"One on each line{usual}")
        else:
            yield Field(here, "json", required, {}, hint or f"JSON: {json.dumps(_example(inner))}")


def _label(value: Json) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _example(schema: Schema) -> Json:
    schema = (schema.get("anyOf") or schema.get("oneOf") or [schema])[0]
    if "properties" in schema:
        return {name: _example(inner) for name, inner in schema["properties"].items()}
    if isinstance(values := schema.get("additionalProperties"), dict):
        return {"name": _example(values)}
    if schema.get("type") == "array":
        return [_example(each) for each in schema.get("prefixItems") or [schema.get("items", {})]]
    plain: dict[str, Json] = {"integer": 0, "number": 0.5, "boolean": True, "object": {}}
    return schema["enum"][0] if "enum" in schema else plain.get(schema.get("type", ""), "text")


def values_of(schema: Schema | None, form: Form, *, partial: bool = False) -> dict[str, Json]:
    """What was typed, by channel; the channels check it. With `partial`, those left blank are left out."""
    fields = list(fields_of(schema))
    filled = {field.path[0] for field in fields if form.get(field.name, "").strip()}
    values: dict[str, Json] = {}
    problems: list[str] = []
    for field in fields:
        if partial and field.path[0] not in filled:
            continue
        holder, within = values, schema or {}
        for name in field.path[:-1]:
            holder, within = holder.setdefault(name, {}), within["properties"][name]
        name, typed = field.path[-1], form.get(field.name, "")
        if typed.strip():
            try:
                holder[name] = _parse(field, typed)
            except Invalid as error:
                problems += error.problems
        elif not field.required:
            if name in within.get("required", ()):
                holder[name] = None
        elif field.kind == "lines":
            holder[name] = []
        elif field.kind == "string" and len(field.path) > 1:
            holder[name] = ""
    if problems:
        raise Invalid(*problems)
    return values


def _parse(field: Field, typed: str) -> Json:
    label = ".".join(field.path)
    match field.kind:
        case "string":
            return typed
        case "lines":
            return [line for line in typed.split("\n") if line.strip()]
        case "choice":
            return field.choices.get(typed, typed)
        case "json":
            return decode(typed, label)
    for number in (int, float)[: 1 if field.kind == "integer" else 2]:
        try:
            return number(typed)
        except ValueError:
            continue
    wanted = "a whole number, such as 12" if field.kind == "integer" else "a number, such as 1.5"
    raise Invalid(f'{label}: "{typed[:40]}" is not {wanted}.')
