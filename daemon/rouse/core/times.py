"""Instants and durations. Both are whole milliseconds; instants count from the Unix epoch."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from rouse.core.errors import Invalid
from rouse.core.limits import DAY, HOUR, MINUTE, SECOND

_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1}
_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?(ms|[dhms]) ?")
_EPOCH = datetime.fromtimestamp(0, UTC)


def parse_duration(text: str) -> int:
    if not text or _PART.sub("", text):
        raise Invalid(f'"{text[:40]}" is not a duration. Write one such as 500ms, 90s, 1h30m or 2d.')
    return round(sum(float(count) * _UNITS[unit] for count, unit in _PART.findall(text)))


def format_duration(duration: int) -> str:
    """The two largest units, as in `1h 40m`."""
    if duration < SECOND:
        return f"{max(duration, 0)}ms"
    parts: list[tuple[int, str]] = []
    for unit in "dhms":
        count, duration = divmod(duration, _UNITS[unit])
        if count or parts:
            parts.append((count, unit))
    return " ".join(f"{count}{unit}" for count, unit in parts[:2] if count)


def format_instant(instant: int) -> str:
    """RFC 3339 in UTC, to the millisecond."""
    return f"{_format_second(instant // SECOND)}.{instant % SECOND:03}Z"


@lru_cache(maxsize=64)  # every answer and log line has a few, and they lie close together
def _format_second(second: int) -> str:
    return (_EPOCH + timedelta(seconds=second)).isoformat().removesuffix("+00:00")


def parse_instant(text: str) -> int:
    try:
        return (datetime.fromisoformat(text) - _EPOCH) // timedelta(milliseconds=1)
    except ValueError, TypeError:
        raise Invalid(
            f'"{text[:40]}" is not a time with a zone. Write one such as 2027-01-05T09:30:00Z.'
        ) from None
