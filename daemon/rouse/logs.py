"""The daemon's log: JSON lines when piped, readable on a terminal."""

import asyncio
import logging
import os
import select
import sys
import threading
import time
from collections import Counter, deque
from contextlib import suppress

import msgspec
import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from rouse.core.limits import MIB
from rouse.core.times import format_instant
from rouse.engine.clock import wall_clock

_encode = msgspec.json.Encoder(enc_hook=str).encode
_BACKLOG_BYTES = 4 * MIB
_A_MINUTE = 10
_RATIONED = (
    *("webhook.refused", "connection.closed", "library.warned", "request.crashed"),
    *("store.unreadable", "scheduler.failed", "attempt.held"),
)
_PRIORITIES = {"critical": 2, "error": 3, "warning": 4, "info": 6, "debug": 7}


def _stamp(_logger: WrappedLogger, level: str, line: EventDict) -> EventDict:
    """Every line has the same first keys, so that `jq` can count on them."""
    head: dict[str, object] = {
        "time": format_instant(wall_clock()),
        "level": level,
        "event": None,
        "run": None,
        "step": None,
    }
    return {**head, **line}


class _Ration:
    """For lines that an outsider or a failing disk can cause without end. The next counts those left out."""

    def __init__(self) -> None:
        self._written = {event: deque[float](maxlen=_A_MINUTE) for event in _RATIONED}
        self._omitted = Counter[str]()

    def __call__(self, _logger: WrappedLogger, _level: str, line: EventDict) -> EventDict:
        if (written := self._written.get(event := line["event"])) is None:
            return line
        now = time.monotonic()
        if len(written) == _A_MINUTE and now - written[0] < 60:
            self._omitted[event] += 1
            raise structlog.DropEvent
        written.append(now)
        if omitted := self._omitted.pop(event, 0):
            line["omitted"] = omitted
        return line


def _as_json(_logger: WrappedLogger, _level: str, line: EventDict) -> str:
    return _encode(line).decode()


def _for_journal(logger: WrappedLogger, level: str, line: EventDict) -> str:
    """journald takes the prefix off, and keeps it as the line's priority (sd-daemon(3))."""
    return f"<{_PRIORITIES[level]}>{_as_json(logger, level, line)}"


def _is_journal(descriptor: int) -> bool:
    """The variable alone proves nothing, since a program that redirects its child's output passes it on."""
    found = os.fstat(descriptor)
    return os.environ.get("JOURNAL_STREAM") == f"{found.st_dev}:{found.st_ino}"


def _without_nulls(_logger: WrappedLogger, _level: str, line: EventDict) -> EventDict:
    return {key: value for key, value in line.items() if value is not None}


class Output:
    """Neither a full disk, a closed pipe nor a reader that has stalled may stop the daemon.

    The lines of one turn of the loop are written together, at once where that can't block. Else they join a
    bounded backlog, which a thread writes.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._room = select.poll()
        self._room.register(descriptor, select.POLLOUT)
        self._gathered = bytearray()  # only the loop's thread touches it
        self._lock = threading.Lock()
        self._backlog: deque[bytes] = deque()
        self._size = self._dropped = 0
        self._thread: threading.Thread | None = None

    def write(self, line: str) -> None:
        data = f"{line}\n".encode(errors="replace")
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            self._send(data)
            return
        if len(self._gathered) + len(data) > select.PIPE_BUF:
            self._flush()
        if not self._gathered:
            loop.call_soon(self._flush)
        self._gathered += data

    debug = info = warning = error = critical = write

    def _flush(self) -> None:
        if self._gathered:
            self._send(bytes(self._gathered))
            self._gathered.clear()

    def _send(self, data: bytes) -> None:
        with self._lock:
            if not self._backlog and len(data) <= select.PIPE_BUF and self._room.poll(0):
                self._put(data)
            elif self._size > _BACKLOG_BYTES:
                self._dropped += data.count(b"\n")
            else:
                self._backlog.append(data)
                self._size += len(data)
                if len(self._backlog) == 1:
                    self._thread = threading.Thread(target=self._catch_up, name="log", daemon=True)
                    self._thread.start()

    def close(self) -> None:
        """Gives the reader a moment to take the last lines."""
        self._flush()
        if self._thread:
            self._thread.join(2)

    def _put(self, data: bytes) -> None:
        with suppress(OSError):
            while data:
                data = data[os.write(self._descriptor, data) :]

    def _catch_up(self) -> None:
        while True:
            self._put(self._backlog[0])
            with self._lock:
                self._size -= len(self._backlog.popleft())
                if not self._backlog:
                    dropped, self._dropped = self._dropped, 0
                    break
        if dropped:
            structlog.get_logger().error("log.dropped", lines=dropped)


class _Libraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Only the kind of an exception: aiohttp's quote the request that caused them.
        error = record.exc_info[0].__name__ if record.exc_info and record.exc_info[0] else None
        message = record.getMessage().partition("\n")[0]
        structlog.get_logger().warning("library.warned", logger=record.name, message=message, error=error)


def configure_logging(level: str) -> Output:
    descriptor = sys.stderr.fileno()
    processors: list[Processor] = [_Ration(), _stamp, structlog.processors.format_exc_info]
    if os.isatty(descriptor):
        processors += [
            _without_nulls,
            structlog.dev.ConsoleRenderer(
                timestamp_key="time", sort_keys=False, exception_formatter=structlog.dev.plain_traceback
            ),
        ]
    else:
        processors.append(_for_journal if _is_journal(descriptor) else _as_json)
    output = Output(descriptor)
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: output,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_Libraries()], level=logging.WARNING, force=True)
    return output
