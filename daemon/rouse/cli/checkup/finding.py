"""What a check is given, and what it says."""

from typing import Literal, NamedTuple

from rouse.config import Config


class Setup(NamedTuple):
    config: Config
    repos: tuple[str, ...]


class Finding(NamedTuple):
    status: Literal["ok", "warning", "problem"]
    message: str
    remedy: str | None = None  # None where the message is an error's, which ends with its own


def ok(message: str) -> Finding:
    return Finding("ok", message)


def warning(message: str, remedy: str | None = None) -> Finding:
    return Finding("warning", message, remedy)


def problem(message: str, remedy: str | None = None) -> Finding:
    return Finding("problem", message, remedy)
