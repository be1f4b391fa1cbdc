"""Reads an attempt's kept output, in bounded pieces and with secrets masked."""

import codecs
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from rouse.core import limits
from rouse.core.errors import Invalid
from rouse.core.values import Json, decode
from rouse.processes.masking import Masker
from rouse.processes.wrapper import Files, open_regular, read_bytes, size

CHUNK = 128 * limits.KIB
_LINE = 4 * limits.MIB  # room for a preset's last event, which holds its updates twice
_BASE = limits.OUTPUT + 1  # an offset holds the places in both files, and stays below 2**53
# It begins with one class of characters, which `re` scans for four times as fast as for alternatives.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f](?:(?<=\x1b)\[[0-?]{0,40}[ -/]?[@-~])?")


def read_output(
    files: Files, offset: int, masker: Masker, describe: Callable[[Json], str] | None, *, final: bool
) -> tuple[str, int]:
    """The next piece and the next offset, which stays the same only if there is no more for now.

    `describe` words one event of a preset's JSON stream. With `final`, nothing more will be written.
    """
    if not 0 <= offset < _BASE**2:
        raise Invalid("That is not an offset of this output. Give 0, or the last one that you got.")
    err, out = divmod(offset, _BASE)
    if describe:
        data = _whole_lines(files.stdout, out, masker.for_json(), final=final)
        text = "".join(_describe(line, describe) for line in data.split(b"\n") if line)
        out += len(data)
    else:
        text, out = _text(files.stdout, out, masker, final=final)
    if len(text) < CHUNK // 2 and size(files.stdout) - out < CHUNK:
        more, err = _text(files.stderr, err, masker, final=final)
        text += more
    return readable(text, masker), err * _BASE + out


def readable(text: str, masker: Masker) -> str:
    """Without terminal controls, which could also have split a secret."""
    return masker.text(_CONTROLS.sub("", text))


def tail(path: str, masker: Masker, characters: int = limits.SUMMARY_CHARS) -> str:
    if not (end := min(size(path), limits.OUTPUT)):
        return ""
    start = max(end - 4 * characters - 4, 0)
    data = _masked(path, start, end - start, masker, final=True)
    return readable(data.decode(errors="replace"), masker).strip()[-characters:]


def events(path: str) -> Iterator[dict[str, Json]]:
    """The events of a JSON stream. Anything else in it is passed over."""
    offset = 0
    while data := _whole_lines(path, offset, Masker(), final=True):
        offset += len(data)
        for line in re.findall(rb'(?m)^\{.*"type".*', data):
            if (event := _event(line)) is not None:
                yield event


def settle(files: Files, masker: Masker) -> None:
    """Once the process is dead: cuts its output to the limit, and blots out the secrets that it printed."""
    out, err = size(files.stdout), size(files.stderr)
    room = limits.OUTPUT + 1  # the extra byte shows the next daemon too that the limit was passed
    kept = min(out, max(room - err, room // 2))
    for path, had, length in ((files.stdout, out, kept), (files.stderr, err, min(err, room - kept))):
        if length < had or (had and masker.longest):
            with suppress(OSError), os.fdopen(open_regular(path, os.O_RDWR), "r+b", buffering=0) as file:
                if length < had:
                    file.truncate(length)
                for offset in range(0, length if masker.longest else 0, limits.MIB):
                    data = os.pread(file.fileno(), limits.MIB + masker.longest, offset)
                    if (masked := masker.padded(data)) != data:
                        os.pwrite(file.fileno(), masked, offset)


def _masked(path: str, offset: int, count: int, masker: Masker, *, final: bool) -> bytes:
    """Looks past both ends, so that no choice of offset shows half a secret."""
    count = min(count, limits.OUTPUT - offset)
    before = min(offset, masker.longest)
    try:
        data = read_bytes(path, offset - before, before + count + masker.longest)
    except OSError:
        return b""
    data = masker.padded(data)
    end = len(data) if final else len(data) - masker.unfinished(data)
    return data[before : min(before + count, end)]


def _text(path: str, offset: int, masker: Masker, *, final: bool) -> tuple[str, int]:
    data = _masked(path, offset, CHUNK, masker, final=final)
    text, used = codecs.utf_8_decode(data, "replace", final and len(data) < CHUNK)
    return text, offset + used


def _whole_lines(path: str, offset: int, masker: Masker, *, final: bool) -> bytes:
    """At most a few thousand lines. A line that is too long comes in pieces."""
    for count in (CHUNK, _LINE):
        data = _masked(path, offset, count, masker, final=final)
        if b"\n" in data:
            return data[: len(data) - len(data.split(b"\n", 2000 if count == CHUNK else 1)[-1])]
        if len(data) < count:
            return data if final else b""
    return data


def _event(line: bytes) -> dict[str, Json] | None:
    try:
        event = decode(line.replace(b"\0", b""), "The line")
    except Invalid:
        return None
    return event if isinstance(event, dict) else None


def _describe(line: bytes, describe: Callable[[Json], str]) -> str:
    if (event := _event(line)) is None:
        return line[:1000].decode(errors="replace") + "\n"
    return f"{text[:CHUNK]}\n" if (text := describe(event).rstrip()) else ""
