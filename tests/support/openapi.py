"""Holds requests, replies and webhooks to GitHub's own OpenAPI descriptions."""

import json
import os
from functools import cache
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

REST = "openapi@24.0.0"
WEBHOOKS = "openapi-webhooks@12.1.0"
# Any call may get these, and few operations list them.
_ALWAYS_POSSIBLE = {304, 401, 403, 404}


def _with_null(schema):
    """OpenAPI 3.0's `nullable`, in JSON Schema's words."""
    return {"anyOf": [schema, {"type": "null"}]} if schema.get("nullable") is True else schema


@cache
def description(name):
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = cache_home / "rouse" / "openapi" / f"{name}.json"
    if not path.exists():
        pytest.skip("GitHub's OpenAPI descriptions are missing: run .ci/install-openapi")
    return json.loads(path.read_bytes(), object_hook=_with_null)


def resolve(document, node):
    while "$ref" in node:
        _, _, section, name = node["$ref"].split("/")
        node = document["components"][section][name]
    return node


def _problems(document, schema, value):
    errors = Draft202012Validator(schema | {"components": document["components"]}).iter_errors(value)
    return [f"{error.json_path}: {(error.context or [error])[0].message[:200]}" for error in errors]


def _json_schema(document, node):
    return resolve(document, node).get("content", {}).get("application/json", {}).get("schema")


def exchange_problems(exchange):
    document = description(REST)
    operation = document["paths"][exchange.route][exchange.method.lower()]
    parameters = [resolve(document, each) for each in operation["parameters"]]
    query = {each["name"]: each["schema"] for each in parameters if each["in"] == "query"}
    problems = [f"no parameter {name}" for name in exchange.query if name not in query]
    for name in query.keys() & exchange.query.keys():
        value = exchange.query[name]
        problems += _problems(
            document, query[name], int(value) if query[name]["type"] == "integer" else value
        )
    if exchange.body is not None:
        schema = _json_schema(document, operation["requestBody"])
        problems += _problems(document, schema, exchange.body)
        forms = schema.get("oneOf") or schema.get("anyOf", [schema])
        known = {key for form in forms for key in form.get("properties", ())}
        problems += [f"no field {key}" for key in exchange.body if key not in known]
    if response := operation["responses"].get(str(exchange.status)):
        if schema := _json_schema(document, response):
            problems += _problems(document, schema, exchange.reply)
    elif exchange.status not in _ALWAYS_POSSIBLE:
        problems.append(f"no status {exchange.status}")
    return [f"{exchange.method} {exchange.route}: {problem}" for problem in problems]


def webhook_problems(event, payload):
    document = description(WEBHOOKS)
    name = "-".join(filter(None, (event, payload.get("action")))).replace("_", "-")
    schema = _json_schema(document, document["webhooks"][name]["post"]["requestBody"])
    return [f"{name}: {problem}" for problem in _problems(document, schema, payload)]
