"""Reading GitHub's JSON. A field that is missing, null or of the wrong kind reads as None."""

import re

from rouse.core.errors import Invalid
from rouse.core.times import parse_instant
from rouse.core.values import Json

REPO = re.compile(r"(?!\.+/)[\w.-]{1,100}/(?!\.+$)[\w.-]{1,100}", re.ASCII)
SHA = re.compile(r"(?!0+$)(?:[0-9a-f]{40}|[0-9a-f]{64})")
WORD = re.compile(r"[\w.\[\]-]{1,100}", re.ASCII)
URL = re.compile(r"https?://[!#-\[\]-~]{1,1000}")

_CONTROLS = re.compile(r"[\x00-\x1f\x7f]")
_NAME_BYTES = 500


def at(value: Json, *path: str) -> Json:
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def text(value: Json, *path: str) -> str:
    found = at(value, *path)
    return found if isinstance(found, str) else ""


def name(value: Json, *path: str) -> str | None:
    """Free text, as one short line."""
    line = _CONTROLS.sub(" ", text(value, *path)[:_NAME_BYTES])
    return line.encode()[:_NAME_BYTES].decode(errors="ignore") or None


def shaped(pattern: re.Pattern[str], value: Json, *path: str) -> str | None:
    found = text(value, *path)
    return found if pattern.fullmatch(found) else None


def number(value: Json, *path: str) -> int | None:
    found = at(value, *path)
    return found if type(found) is int and 0 < found < 2**63 else None


def flag(value: Json, *path: str) -> bool | None:
    found = at(value, *path)
    return found if isinstance(found, bool) else None


def items(value: Json, *path: str) -> list[Json]:
    found = at(value, *path)
    return found if isinstance(found, list) else []


def instant(value: Json, *keys: str) -> int:
    """The first of these fields that holds a time, else 0."""
    for key in keys:
        if written := text(value, key):
            try:
                found = parse_instant(written)
            except Invalid:
                continue
            if 0 < found < 2**47:
                return found
    return 0


def check_sha(sha: str) -> str:
    """A commit that a workflow names, as GitHub writes it."""
    if not SHA.fullmatch(sha.lower()):
        raise Invalid(f'"{sha[:80]}" is not a commit. Give its full SHA: a branch or a short one can move.')
    return sha.lower()


def check_repo(repo: str) -> str:
    if not REPO.fullmatch(repo):
        raise Invalid(f'"{repo[:80]}" is not a repository on GitHub. Write it as owner/name.')
    return repo
