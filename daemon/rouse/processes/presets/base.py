"""What a preset must say about its CLI. The events that it reads come from an untrusted process."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rouse.config import Profile
from rouse.core import limits
from rouse.core.values import Json

type Event = dict[str, Json]

LOGIN = "login"  # in the profile's folder: the one part that an agent can write, to renew its login
UNKNOWN_RESET = 30 * limits.MINUTE  # how long to wait out a usage limit that names no time


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One launch of a CLI."""

    profile: Profile
    credential: str | None
    inputs: Path  # a folder for files that the CLI is to read
    schema: dict[str, Json] | None
    conversation: str | None  # the one to resume
    budget_usd: float | None
    readonly: bool
    confined: bool


@dataclass
class Ending:
    """What a stream says of its turn. Cost and tokens are as the CLI counts them, over all resumes."""

    finished: bool = False
    summary: str = ""
    updates: Json = None
    error: str | None = None
    refused_login: bool = False
    forgotten: bool = False  # the conversation to resume was not there
    not_before: int | None = None
    cost_usd: float | None = None
    tokens: int | None = None


class Preset(Protocol):
    name: str  # also the program's
    package: str
    login_arguments: tuple[str, ...]
    login_file: str
    settings: tuple[str, ...]  # in the profile's folder: what the operator may put there for every run
    transcripts: str  # a glob in the CLI's folder, with {} for the conversation
    tokens_accumulate: bool

    def environment(self, settings: Path, login: Path) -> dict[str, str]:
        """Points the CLI at its own folder, and at the one that holds its login."""

    def furnish(self, settings: Path, lasting: Path, workdir: Path) -> None:
        """Prepares the CLI's folder, which is new and empty."""

    def command(self, turn: Turn) -> tuple[list[str], dict[str, str]]:
        """Arguments, and variables besides `environment`. The prompt comes on stdin."""

    def conversation(self, event: Event) -> str | None: ...

    def conclude(self, events: Iterable[Event], schema: dict[str, Json] | None, now: int) -> Ending: ...

    def describe(self, event: Event) -> str:
        """The event's part of a readable transcript."""


def count_tokens(usage: Event, *names: str) -> int:
    return sum(count for name in names if isinstance(count := usage.get(name), int) and 0 <= count < 2**40)


def excerpt(text: str, lines: int = 12) -> str:
    """The start of a tool's output, indented."""
    shown = text[:2000].rstrip().split("\n")[:lines]
    cut = ["…"] if len("\n".join(shown)) < len(text.rstrip()) else []
    return "\n".join(f"    {line}" for line in (*shown, *cut))
