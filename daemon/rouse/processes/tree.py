"""Finds and ends every process of one attempt.

A remembered pid proves nothing, since pids are reused. A process belongs to the attempt if its environment
names the attempt's ROUSE_OUTPUT, or if it shares a session with one that belongs, or descends from one.
"""

import asyncio
import os
import signal
import time
from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rouse.processes.wrapper import Files

_RECENT_PIDS = 1000
_RECENT_SECONDS = 0.5  # too short for pids to come round again


class Process(NamedTuple):
    pid: int
    name: bytes
    parent: int
    session: int
    started: int


class Tree:
    def __init__(self, files: Files, session: int | None, since: float | None = None) -> None:
        """`session` is the wrapper's pid, if it was just seen alive. `since` is when we started it."""
        self._mark = b"\0ROUSE_OUTPUT=%s\0" % os.fsencode(files.updates)
        self._files = files
        self._session = session
        self._claimed = status.pid if not session and (status := files.status()) else None
        self._since = since
        self._known: set[tuple[int, int]] = set()

    async def end(self, grace: float, others: Container[int]) -> None:
        """SIGTERM, then after `grace` seconds SIGKILL. `others` are sessions known to be other attempts'."""
        deadline = time.monotonic() + grace
        asked: set[int] = set()
        pause = 0.001
        while members := await self._find(others):
            # The wrapper first, or it may see its command die and not know that it was told to.
            for process in sorted(members, key=lambda process: process.pid != self._session):
                # It may be gone, or be another user's. Ending bwrap would end the rest with no grace.
                with suppress(ProcessLookupError, PermissionError):
                    if time.monotonic() >= deadline:
                        os.kill(process.pid, signal.SIGKILL)
                    elif not asked and process.name != b"bwrap":
                        os.kill(process.pid, signal.SIGTERM)
            asked.update(process.pid for process in members)
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.1)

    async def _find(self, others: Container[int]) -> list[Process]:
        """After a short command, asking about the few pids given out since is cheaper than a full scan."""
        if self._session and self._since and time.monotonic() - self._since < _RECENT_SECONDS:
            newest = int(_read("loadavg").split()[-1])
            if 0 <= newest - self._session < _RECENT_PIDS:
                return self._members(range(self._session, newest + 1), others)
        return await asyncio.to_thread(
            lambda: self._members((int(e.name) for e in Path("/proc").iterdir() if e.name.isdigit()), others)
        )

    def _members(self, pids: Iterable[int], others: Container[int]) -> list[Process]:
        own = os.getsid(0)
        found: list[Process] = []
        kin: defaultdict[int, list[Process]] = defaultdict(list)  # by parent, and by minus the session
        for pid in pids:
            try:
                session = os.getsid(pid)
                if session == own or (session != self._session and session in others):
                    continue
                if not (process := _describe(pid)):
                    continue
                kin[process.parent].append(process)
                kin[-session].append(process)
                if (
                    session == self._session
                    or (pid, process.started) in self._known
                    or self._mark in b"\0" + _read(f"{pid}/environ")
                    or (session == self._claimed and self._writes_output(pid))
                ):
                    found.append(process)
            except OSError:
                continue
        for process in found:  # grows as it goes
            found += kin.pop(process.pid, [])
            # A session with another, living leader may be the terminal of someone who copied the variable.
            if process.session == process.pid or not _may_signal(process.session):
                found += kin.pop(-process.session, [])
        members = [process for process in set(found) if _may_signal(process.pid)]
        self._known.update((process.pid, process.started) for process in members)
        return members

    def _writes_output(self, pid: int) -> bool:
        """Tells a command that cleared its environment from a stranger that has its dead wrapper's pid."""
        return Path(f"/proc/{pid}/fd/2").samefile(self._files.stderr)


def _describe(pid: int) -> Process | None:
    """None for a zombie, unless some thread of it still runs."""
    head, _, tail = _read(f"{pid}/stat").rpartition(b") ")
    fields = tail.split()
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    return Process(pid, head.partition(b"(")[2], int(fields[1]), int(fields[3]), int(fields[19]))


def _may_signal(pid: int) -> bool:
    """What `sudo` started can't be ended, and waiting for it would hold the slot for ever."""
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _read(name: str) -> bytes:
    with open(f"/proc/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as the read)
        return file.readall()
