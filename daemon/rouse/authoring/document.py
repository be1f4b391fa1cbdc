"""YAML 1.2 or JSON text as plain data, with the line that each part came from.

libyaml does the parsing. It yields events only, so nothing of YAML 1.1's typing or of Python's tags applies.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import yaml

from rouse.core import limits
from rouse.core.errors import Invalid
from rouse.core.values import Json

type Path = tuple[str | int, ...]

_MAX_VALUES = 200_000
_MAX_EXPANDED = 4 * limits.BODY
_WORDS: dict[str, Json] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]++)|(?P<based>0o[0-7]++|0x[0-9a-fA-F]++)"
    r"|(?P<float>[-+]?(?:\.[0-9]++|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]++)?)"
    r"|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)"
)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}\[\]\n]|[^\s,:{}\[\]"]++')
_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"nested more than {limits.NESTING} levels deep. Flatten it."
_HINTS = {
    "\t": "Indent with spaces, not tabs.",
    "\xa0": "There is a no-break space on this line or the one before. Type an ordinary space.",
    "```": "Remove the Markdown fence.",
}
_QUOTE_IT = 'Check the indentation, and put quotes around text that holds ": ", "{" or "${{ }}".'

# A "plain" scalar still needs its type; a "block" is text that starts on the next line.
type _Token = tuple[Literal["{", "[", "end", "plain", "text", "block"], str, int]


@dataclass(slots=True)
class Document:
    filename: str
    data: Json = None
    _lines: dict[Path, int] = field(default_factory=dict)
    _blocks: dict[Path, int] = field(default_factory=dict)
    _spellings: dict[Path, str] = field(default_factory=dict)

    def line(self, path: Path, within: int = 0) -> int:
        """The line of `path`, or of the nearest part that holds it. `within` is a line of its text."""
        if within and path in self._blocks:
            return self._blocks[path] + within
        while path and path not in self._lines:
            path = path[:-1]
        return self._lines.get(path, 1)

    def note(self, path: Path, line: int) -> None:
        self._lines[path] = line

    def spelling(self, path: Path) -> str:
        """A number or boolean as it was typed: `3.10`, not `3.1`."""
        return self._spellings[path]

    def locate(self, path: Path, message: str) -> str:
        return place(self.filename, self.line(path), path, message)


def place(filename: str, line: int, path: Path, message: str) -> str:
    """A problem as users see it: `file:line: path: message`."""
    return f"{filename}:{line}: {format_path(path)}: {message}" if path else f"{filename}:{line}: {message}"


def format_path(path: Path) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part[:80]}" for part in path).lstrip(".")


def read_document(text: str, format: Literal["yaml", "json"], filename: str) -> Document:
    """Raises `Invalid` with every problem up to the first that stops the parser."""
    builder = _Builder(Document(filename))
    text = text.removeprefix("\ufeff")
    try:
        if len(text) > limits.BODY:
            raise _Stop(1, f"the file is over {limits.BODY // limits.MIB} MiB. Split it up.")
        if broken := _SURROGATE.search(text):
            raise _Stop(
                text.count("\n", 0, broken.start()) + 1, "this is not Unicode text. Save it as UTF-8."
            )
        builder.build(_json_tokens(text) if format == "json" else _yaml_tokens(text))
    except _Stop as stop:
        builder.problems.append(place(filename, stop.args[0], (), stop.args[1]))
    if builder.problems:
        raise Invalid(*builder.problems[:100])
    return builder.document


class _Stop(Exception):
    """A line and a message, after which reading can't go on."""


def _json_tokens(text: str) -> Iterator[_Token]:
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        raise _Stop(error.lineno, f"not valid JSON: {error.msg} (column {error.colno}).") from None
    except RecursionError:
        raise _Stop(1, _TOO_DEEP) from None
    line = 1
    for match in _JSON_TOKEN.finditer(text):
        match match[0]:
            case "\n":
                line += 1
            case "{":
                yield "{", "", line
            case "[":
                yield "[", "", line
            case "}" | "]":
                yield "end", "", line
            case "NaN" | "Infinity" | "-Infinity" as word:
                raise _Stop(line, f"{word} is not a finite number. Write one, or put it in quotes.")
            case token if token[0] == '"':
                value = json.loads(token) if "\\" in token else token[1:-1]
                if _SURROGATE.search(value):
                    raise _Stop(line, "a \\u escape is half of a surrogate pair. Write the whole character.")
                yield "text", value, line
            case token:
                yield "plain", token, line


def _yaml_events(text: str) -> Iterator[yaml.Event]:
    try:
        yield from iter(yaml.CBaseLoader(text).get_event, None)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting" in (error.problem or ""):
            raise _Stop(line, _TOO_DEEP) from None
        begun = error.context_mark.line + 1 if error.context_mark else line
        context = f" {error.context} from line {begun}" if begun != line else ""
        near = "".join(text.split("\n", line)[max(line - 2, 0) : line])
        remedy = next((hint for sign, hint in _HINTS.items() if sign in near), _QUOTE_IT)
        raise _Stop(line, f"not valid YAML: {error.problem}{context}. {remedy}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise _Stop(line, f"not valid YAML: {error.reason}. Remove it, and save as UTF-8.") from None


def _yaml_tokens(text: str) -> Iterator[_Token]:
    """An alias repeats its anchor's tokens, so that the builder's limits count what it expands to."""
    seen: list[_Token] = []
    anchors: dict[str | None, slice] = {}
    opened: list[tuple[str | None, int]] = []
    for event in _yaml_events(text):
        line = event.start_mark.line + 1 if event.start_mark else 1
        start = len(seen)
        if (tag := getattr(event, "tag", None)) not in (None, "tag:yaml.org,2002:str"):
            raise _Stop(
                line, f'"{str(tag)[:40]}" reads as a YAML tag. Quote the text; to negate, write "not".'
            )
        if isinstance(event, yaml.ScalarEvent):
            plain = not event.style and not tag
            seen.append(("plain" if plain else "block" if event.style == "|" else "text", event.value, line))
            anchors[event.anchor] = slice(start, start + 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, start))
            seen.append(("{" if isinstance(event, yaml.MappingStartEvent) else "[", "", line))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, first = opened.pop()
            seen.append(("end", "", line))
            anchors[anchor] = slice(first, start + 1)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _Stop(line, f"*{event.anchor} names no finished anchor. Define it above, or quote it.")
            seen += seen[anchors[event.anchor]]
        elif isinstance(event, yaml.DocumentStartEvent) and seen:
            raise _Stop(line, 'a second document starts here. Remove the "---", or give it its own file.')
        yield from seen[start:]


class _Builder:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.problems: list[str] = []

    def build(self, tokens: Iterator[_Token]) -> None:
        self._tokens = self._counted(tokens)
        for token in self._tokens:
            self.document._lines[()] = token[2]
            self.document.data = self._value(token, ())

    def _counted(self, tokens: Iterator[_Token]) -> Iterator[_Token]:
        size = 0
        for count, token in enumerate(tokens):
            size += len(token[1])
            if count > _MAX_VALUES or size > _MAX_EXPANDED:
                raise _Stop(
                    token[2],
                    f"with its aliases expanded, the file has over {_MAX_VALUES:,} values or "
                    f"{_MAX_EXPANDED // limits.MIB} MiB of text. Repeat less, or split it up.",
                )
            yield token

    def _refuse(self, line: int, path: Path, message: str) -> None:
        self.problems.append(place(self.document.filename, line, path, message))

    def _value(self, token: _Token, path: Path) -> Json:
        kind, text, line = token
        if len(path) > limits.NESTING:
            raise _Stop(line, _TOO_DEEP)
        if kind == "{":
            return self._mapping(path)
        if kind == "[":
            items: list[Json] = []
            while (token := next(self._tokens))[0] != "end":
                inner = (*path, len(items))
                self.document._lines[inner] = token[2]
                items.append(self._value(token, inner))
            return items
        if kind == "block":
            self.document._blocks[path] = line
        if kind != "plain" or isinstance(value := _typed(text), str):
            return text
        if isinstance(value, int | float) and not (abs(value) < 2**63 or _is_finite_float(value)):
            self._refuse(line, path, f"{text[:40]} is not a finite 64-bit number. If it is text, quote it.")
        self.document._spellings[path] = text
        return value

    def _mapping(self, path: Path) -> dict[str, Json]:
        mapping: dict[str, Json] = {}
        lines = self.document._lines
        while (token := next(self._tokens))[0] != "end":
            kind, key, line = token
            inner = (*path, key)
            if kind in ("{", "["):
                raise _Stop(
                    line, 'a key must be text. If this is a template, write it as "${{ … }}", in quotes.'
                )
            if kind == "plain" and key == "<<":
                self._refuse(line, path, "YAML 1.2 has no merge key (<<). Write the keys out.")
            elif kind == "plain" and not isinstance(_typed(key), str):
                self._refuse(line, path, f'the key {key[:40]} is not text. Write it as "{key[:40]}".')
            elif key in mapping:
                self._refuse(line, inner, f"given twice, first on line {lines[inner]}. Keep one.")
            lines[inner] = line
            mapping[key] = self._value(next(self._tokens), inner)
        return mapping


def _is_finite_float(value: float) -> bool:
    return isinstance(value, float) and math.isfinite(value)


def _typed(text: str) -> Json:
    """YAML 1.2's core schema, of which JSON's literals are a part."""
    if text in _WORDS:
        return _WORDS[text]
    if not (number := _NUMBER.fullmatch(text)):
        return text
    if number.lastgroup is None or len(text) > 400:
        return math.inf
    if number.lastgroup == "float":
        return float(text)
    return int(text, 0 if number.lastgroup == "based" else 10)
