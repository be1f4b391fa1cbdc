"""Runs wrappers on this machine.

A wrapper's lock is a named pipe that it alone holds open, as its stdin. The kernel lets go however it dies,
and that wakes any daemon that listens, parent or not: no polling, and no pid to mistake.
"""

import asyncio
import errno
import os
import subprocess
import time
from contextlib import ExitStack

from rouse.core import limits
from rouse.core.errors import Invalid
from rouse.processes.executor import Tell, nobody
from rouse.processes.tree import Tree
from rouse.processes.wrapper import Files, Launch, make_fifo

GRACE_SECONDS = 3.0
_STARTING_SECONDS = 0.25
_SIZE_CHECK_SECONDS = 0.25

# Wrappers that were let go, kept so that they can be reaped. asyncio's own subprocesses would be killed.
_let_go: list[subprocess.Popen[bytes]] = []


class LocalExecutor:
    def __init__(self) -> None:
        self._sessions: set[int] = set()

    def is_alive(self, files: Files) -> bool:
        """Whether this attempt's wrapper has been started and has not ended, claimed yet or not."""
        if (lock := _listen(files)) is not None:
            os.close(lock)
        return lock is not None

    def has_begun(self, files: Files) -> bool:
        return os.access(files.folder, os.F_OK) and (self.is_alive(files) or files.status() is not None)

    def has_ended(self, files: Files) -> bool:
        return not self.is_alive(files) and files.status() is not None

    async def supervise(
        self, files: Files, launch: Launch | None, stop: asyncio.Event, tell: Tell = nobody
    ) -> None:
        if not launch:
            await self._adopt(files, stop)
            return
        since = time.monotonic()
        child, lock = _start(files, launch)
        self._sessions.add(child.pid)
        try:
            grace = await _watch(files, lock, stop)
            if stop.is_set() and time.monotonic() - since < _STARTING_SECONDS:
                grace = min(grace, _STARTING_SECONDS)  # its command may start just after the SIGTERM
            await Tree(files, child.pid, since).end(grace, self._sessions)
            child.wait()  # dead by now; unreaped, it kept its pid from being reused
        finally:
            self._sessions.discard(child.pid)
            _let_go[:] = [other for other in (*_let_go, child) if other.poll() is None]

    async def _adopt(self, files: Files, stop: asyncio.Event) -> None:
        grace, session = GRACE_SECONDS, None
        if (lock := _listen(files)) is not None:
            grace = await _watch(files, lock, stop)
            session = status.pid if (status := files.status()) else None
        await Tree(files, session or None).end(grace, self._sessions)


def _start(files: Files, launch: Launch) -> tuple[subprocess.Popen[bytes], int]:
    make_fifo(files.lock)
    with ExitStack() as passed, ExitStack() as kept:

        def opened(path: str, flags: int, stack: ExitStack = passed) -> int:
            descriptor = os.open(path, flags, 0o600)
            stack.callback(os.close, descriptor)
            return descriptor

        held = opened(files.lock, os.O_RDWR)
        listening = opened(files.lock, os.O_RDONLY | os.O_NONBLOCK, kept)
        try:
            child = subprocess.Popen(
                launch.argv,
                env=launch.env,
                cwd=launch.cwd,
                stdin=held,
                stdout=opened(files.stdout, os.O_WRONLY | os.O_CREAT | os.O_APPEND),
                stderr=opened(files.stderr, os.O_WRONLY | os.O_CREAT | os.O_APPEND),
                start_new_session=True,
            )
        except OSError as error:
            if error.errno != errno.E2BIG:
                raise
            raise Invalid(
                "An argument or variable is too long: Linux takes 128 KiB for one and about 2 MiB for all. "
                "Pass large values in a file or a prompt."
            ) from None
        kept.pop_all()
    return child, listening


def _listen(files: Files) -> int | None:
    """A descriptor that turns readable when the wrapper ends, or None if there is no wrapper."""
    try:
        lock = os.open(files.lock, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError, NotADirectoryError:
        return None
    try:
        os.read(lock, 1)
    except BlockingIOError:
        return lock
    os.close(lock)
    return None


async def _watch(files: Files, lock: int, stop: asyncio.Event) -> float:
    """Waits for a reason to end the attempt, closes `lock`, and says how much grace is due."""
    loop = asyncio.get_running_loop()
    reason: asyncio.Future[float] = loop.create_future()

    def end(grace: float = GRACE_SECONDS) -> None:
        if not reason.done():
            reason.set_result(grace)

    timer: asyncio.TimerHandle

    def check_size() -> None:
        nonlocal timer
        timer = loop.call_later(_SIZE_CHECK_SECONDS, check_size)
        if files.output_size() > limits.OUTPUT:
            end(0)

    timer = loop.call_later(_SIZE_CHECK_SECONDS / 5, check_size)
    stopping = loop.create_task(stop.wait())
    stopping.add_done_callback(lambda _: end())
    loop.add_reader(lock, end)
    try:
        return await reason
    finally:
        loop.remove_reader(lock)
        os.close(lock)
        timer.cancel()
        stopping.cancel()
