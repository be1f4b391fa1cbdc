"""Printing. Whatever an event, an agent or a workflow wrote goes through `plain`, and so stays text."""

import json
import re
import sys
import time
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import click

from rouse.core.times import format_duration, parse_instant

if TYPE_CHECKING:
    from rich.console import Console

type Cell = str | tuple[str, str]  # text, or text and a rich style

# Terminal controls, and the marks that reorder or break a line.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_RETURNS = re.compile(r"\r\n?")
_PIPE_WIDTH = 10_000


def _escaped(text: str) -> str:
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def plain(text: str) -> str:
    """With controls spelled out, so that a terminal shows them and does not obey them."""
    return _escaped(_RETURNS.sub("\n", text))


def line(text: str, most: int = 1000) -> str:
    short = plain(" ".join(text.split()))
    return short if len(short) <= most else short[: most - 1] + "…"


def to_json(value: object, indent: int | None = None) -> str:
    return _escaped(json.dumps(value, indent=indent, ensure_ascii=False))


def print_json(value: object) -> None:
    click.echo(to_json(value, 2))


def say(text: str, *, err: bool = False) -> None:
    click.echo(plain(text), err=err)


def console() -> Console:
    """It reads no markup, and wraps lines only on a terminal."""
    from rich.console import Console

    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    return Console(markup=False, emoji=False, highlight=False, width=width)


def print_table(headers: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    """A line to a row. On a terminal the last column is cut to fit."""
    cells = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    cells = [[(header, "bold") for header in headers], *cells]
    cells = [[(line(text), style) for text, style in row] for row in cells]
    widths = [max(len(text) for text, _ in column) for column in zip(*cells, strict=True)]
    for row in cells:
        row[:-1] = [
            (text.ljust(width + 2), style) for (text, style), width in zip(row[:-1], widths, strict=False)
        ]
    if not sys.stdout.isatty():
        click.echo("\n".join("".join(text for text, _ in row).rstrip() for row in cells))
        return
    from rich.text import Text

    lines = Text("\n").join(Text.assemble(*row) for row in cells)
    console().print(lines, no_wrap=True, overflow="ellipsis")


def now() -> int:
    return time.time_ns() // 1_000_000


def clock(instant: str) -> str:
    """Local time, with the date unless it is today's."""
    at = datetime.fromisoformat(instant).astimezone()
    return f"{at:%H:%M:%S}" if at.date() == datetime.now().date() else f"{at:%Y-%m-%d %H:%M}"


def relative(instant: str, present: int | None = None) -> str:
    """As in `3m 5s ago` or `in 2d`."""
    ahead = parse_instant(instant) - (present or now())
    if abs(ahead) < 1000:
        return "just now"
    return f"in {format_duration(ahead)}" if ahead > 0 else f"{format_duration(-ahead)} ago"
