"""Reads values from the command line: JSON, and NAME=VALUE by the type that NAME is declared with."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Never

from rouse.cli.client import Answer
from rouse.core.errors import Invalid


def read_json(given: str, option: str) -> Any:
    """`@PATH` stands for that file."""
    if given.startswith("@"):
        from rouse.authoring.files import read_text

        given = read_text(Path(given[1:]))
    try:
        return _parse(given)
    except (ValueError, RecursionError) as error:
        raise Invalid(
            f'{option} is not valid JSON ({error}). Write it as in \'{{"name": "value"}}\', or give @FILE.'
        ) from None


def read_values(pairs: Iterable[str], whole: str | None, option: str, schema: Answer | None) -> Answer:
    """The object in `whole`, which came with `option`, and the pairs on top. The daemon checks them."""
    values = {} if whole is None else read_json(whole, option)
    if not isinstance(values, dict):
        raise Invalid(f'{option} must be one JSON object, as in \'{{"name": "value"}}\'.')
    declared = schema["properties"] if schema else {}
    named: Answer = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise Invalid(f'"{pair[:80]}" has no value. Write NAME=VALUE, in quotes if it has spaces.')
        if name in named:
            raise Invalid(f"{name} is given twice. Give it once; a list is written as '{name}=[1, 2]'.")
        named[name] = _typed(name, text, declared.get(name, {}))
    return values | named


def _typed(name: str, text: str, schema: Answer) -> Any:
    choices = schema.get("anyOf", [schema])
    if any(text in each["enum"] if "enum" in each else each.get("type") == "string" for each in choices):
        return text
    kinds = [each.get("type") for each in choices]
    if "integer" in kinds or "number" in kinds:
        with suppress(ValueError):
            return int(text)
    try:
        return _parse(text)
    except (ValueError, RecursionError) as error:
        if kinds in (["array"], ["object"]):
            example = '["a", "b"]' if kinds == ["array"] else '{"field": "value"}'
            raise Invalid(f"{name} is not valid JSON ({error}). Write it as in '{name}={example}'.") from None
        return text


def _parse(text: str) -> Any:
    return json.loads(text, object_pairs_hook=_without_repeats, parse_constant=_refuse)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Answer:
    found: Answer = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f'the key "{key[:80]}" is given twice')
        found[key] = value
    return found


def _refuse(constant: str) -> Never:
    raise ValueError(f"it has no {constant}")
