"""Values as people read them: bounded in size, and linked only where that is safe."""

import json
import re
import shlex
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import quote

from markupsafe import Markup, escape

from rouse.core.events import GITHUB
from rouse.core.times import format_duration, format_instant, parse_instant
from rouse.core.values import Json

_ADDRESS = re.compile(r"https?://[^\s<>\"'`]*[^\s<>\"'`.,;:!?)\]”]", re.IGNORECASE)
_SUBJECT = re.compile(r"(\w[\w.-]*/[\w.-]+)(?:([#@:])(\S+))?")
_GITHUB_PAGES = {
    "#": "issues",
    "@": "commit",
    ":": "tree",
}  # GitHub forwards an issue's page to its pull request


class Excerpt(NamedTuple):
    text: str
    cut: bool


def excerpt(value: Json, room: int = 2000) -> Excerpt:
    """Text as it is and anything else as JSON, at a cost that follows `room` and not the value's size."""
    if isinstance(value, str):
        return Excerpt(clip(value, room), len(value) > room)
    left, cut = room, False

    def prune(inner: Json, depth: int) -> Json:
        nonlocal left, cut
        left -= 6 + 2 * depth
        if isinstance(inner, str):
            cut |= len(inner) > max(left, 40)
            inner = clip(inner, max(left, 40))
            left -= len(inner)
        elif isinstance(inner, list | tuple | dict):
            kept: dict[object, Json] = {}
            for key, item in inner.items() if isinstance(inner, dict) else enumerate(inner):
                if left <= 0:
                    cut, kept["…"] = True, f"… {len(inner) - len(kept):,} more"
                    break
                name = prune(key, 0) if isinstance(key, str) else key
                kept[name] = prune(item, depth + 1)
            return kept if isinstance(inner, dict) else list(kept.values())
        return inner

    pruned = prune(value, 0)
    short = json.dumps(pruned, ensure_ascii=False)
    return Excerpt(short if len(short) <= 72 else json.dumps(pruned, ensure_ascii=False, indent=2), cut)


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def shorten(subject: str) -> str:
    return clip(re.sub(r"(?<=@[0-9a-f]{7})[0-9a-f]{33}$", "", subject), 120)


def command(argv: list[str]) -> str:
    return argv[2] if argv[:2] == ["sh", "-ec"] and len(argv) == 3 else shlex.join(argv)


def web_address(value: Json) -> str | None:
    return value if isinstance(value, str) and _ADDRESS.fullmatch(value.rstrip(").")) else None


def linked(text: str) -> Markup:
    """Escaped, with its http and https addresses as links that show where they go."""
    pieces, end = [], 0
    for found in islice(_ADDRESS.finditer(text), 50):
        pieces += [escape(text[end : found.start()]), Markup('<a href="{0}">{0}</a>').format(found[0])]
        end = found.end()
    return Markup().join((*pieces, escape(text[end:])))


def ticked(message: str) -> Markup:
    """One of Rouse's own messages, with its `commands` set as code."""
    parts = message.split("`")
    if len(parts) % 2 == 0:
        return escape(message)
    return Markup().join(
        Markup("<code>{}</code>").format(part) if i % 2 else part for i, part in enumerate(parts)
    )


def github_site(api_url: str) -> str:
    return api_url.removesuffix("/api/v3").replace("://api.", "://", 1)


def subject_address(subject: str, source: str | None, site: str) -> str | None:
    if source != GITHUB or not (found := _SUBJECT.fullmatch(subject)):
        return web_address(subject)
    repo, sign, rest = found.groups()
    return f"{site}/{repo}" + (f"/{_GITHUB_PAGES[sign]}/{quote(rest)}" if sign else "")


def _instant(at: int | str) -> int:
    return parse_instant(at) if isinstance(at, str) else at


def clock(at: int | str) -> Markup:
    """In UTC, until the page's script puts it into the reader's zone."""
    stamp = format_instant(_instant(at))
    return Markup(f'<time datetime="{stamp}" data-as="clock">{stamp[:10]} {stamp[11:19]} UTC</time>')


def span(at: int | str, now: int, kind: str) -> Markup:
    """The time `ago`, `since` or `left`. The script keeps it ticking."""
    at = _instant(at)
    words = format_duration(max(at - now if kind == "left" else now - at, 1000))
    if kind == "ago":
        words = f"{words.split()[0]} ago"
    return Markup(f'<time datetime="{format_instant(at)}" data-as="{kind}">{words}</time>')


def money(dollars: float) -> str:
    return "<$0.01" if 0 < dollars < 0.005 else f"${dollars:,.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


FILTERS: dict[str, Callable[..., Any]] = {
    "duration": format_duration,
    "number": "{:,}".format,
    **{
        each.__name__: each
        for each in (
            excerpt,
            clip,
            shorten,
            command,
            web_address,
            linked,
            ticked,
            subject_address,
            clock,
            span,
            money,
            counted,
        )
    },
}
