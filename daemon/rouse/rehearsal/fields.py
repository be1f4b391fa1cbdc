"""Reads a document's mappings key by key, and keeps every problem with its line."""

from collections.abc import Collection, Mapping

from rouse.authoring.context import bounded_duration
from rouse.authoring.document import Document, Path
from rouse.authoring.types import NOUNS, Kind, kind_of, show
from rouse.core.errors import Invalid, did_you_mean
from rouse.core.times import parse_instant
from rouse.core.values import Json

type Keys = Mapping[str, str]
"""Each key's kinds of value, joined by `|`: those of `Kind`, or count, duration and instant."""


def fits(value: Json, kind: str) -> bool:
    return kind in ("any", kind_of(value)) or (kind, kind_of(value)) == ("number", "integer")


class Fields:
    def __init__(self, document: Document) -> None:
        self.document = document
        self._problems: dict[str, int] = {}

    @property
    def problems(self) -> list[str]:
        return sorted(self._problems, key=self._problems.__getitem__)[:100]

    def refuse(self, path: Path, message: str) -> None:
        self._problems[self.document.locate(path, message)] = self.document.line(path)

    def is_known(self, path: Path, name: Json, known: Collection[str], noun: str) -> bool:
        if isinstance(name, str) and name in known:
            return True
        self.refuse(path, f"there is no {noun} {show(name)}.{did_you_mean(str(name), known)}")
        return False

    def read(self, path: Path, value: Json, keys: Keys) -> dict[str, Json]:
        """The keys that are right, with durations and instants as numbers."""
        if not isinstance(value, dict):
            self.refuse(path, f"must be a mapping, not {show(value)}. Its keys are: {', '.join(keys)}.")
            return {}
        right = {}
        for key, inner in value.items():
            if key not in keys:
                self.refuse((*path, key), f"unknown key {show(key)}.{did_you_mean(key, keys)}")
                continue
            try:
                right[key] = _checked(inner, keys[key])
            except Invalid as error:
                self.refuse((*path, key), str(error))
        return right


def _checked(value: Json, kinds: str) -> Json:
    match kinds:
        case "duration":
            return bounded_duration(str(value))
        case "instant":
            return parse_instant(str(value))
        case "count":
            if fits(value, "integer") and value >= 1:
                return value
            raise Invalid(f"must be a whole number from 1, not {show(value)}.")
    if any(fits(value, kind) for kind in kinds.split("|")):
        return value
    nouns: Mapping[Kind, str] = NOUNS
    wanted = " or ".join(noun for kind, noun in nouns.items() if kind in kinds.split("|"))
    remedy = "Put it in quotes." if kinds == "string" and value is not None else "Correct or remove it."
    raise Invalid(f"must be {wanted}, not {show(value)}. {remedy}")
