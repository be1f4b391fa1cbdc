"""The daemon's log: JSON lines when piped, readable on a terminal."""

import logging
import sys
from typing import TextIO

import msgspec
import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from rouse.core.times import format_instant
from rouse.engine.clock import wall_clock

_encode = msgspec.json.Encoder(enc_hook=str).encode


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


def _as_json(_logger: WrappedLogger, _level: str, line: EventDict) -> str:
    return _encode(line).decode()


def _without_nulls(_logger: WrappedLogger, _level: str, line: EventDict) -> EventDict:
    return {key: value for key, value in line.items() if value is not None}


class _Output:
    """Losing a line to a full disk or a closed pipe must not stop the daemon."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, line: str) -> None:
        try:
            self._stream.write(line + "\n")
            self._stream.flush()
        except OSError:
            pass

    debug = info = warning = error = critical = write


class _Libraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Only the kind of an exception: aiohttp's quote the request that caused them.
        error = record.exc_info[0].__name__ if record.exc_info and record.exc_info[0] else None
        message = record.getMessage().partition("\n")[0]
        structlog.get_logger().warning("library.warned", logger=record.name, message=message, error=error)


def configure_logging(level: str, stream: TextIO = sys.stderr) -> None:
    processors: list[Processor] = [_stamp, structlog.processors.format_exc_info]
    if stream.isatty():
        processors += [
            _without_nulls,
            structlog.dev.ConsoleRenderer(
                timestamp_key="time", sort_keys=False, exception_formatter=structlog.dev.plain_traceback
            ),
        ]
    else:
        processors.append(_as_json)
    output = _Output(stream)
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: output,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_Libraries()], level=logging.WARNING, force=True)
