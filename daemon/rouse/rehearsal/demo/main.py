"""Sets the demo's scene, and clears it away however the demo ends."""

import asyncio
import secrets
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import aiohttp

from rouse.rehearsal.demo import project
from rouse.rehearsal.demo.daemon import Daemon
from rouse.rehearsal.demo.screen import Screen
from rouse.rehearsal.demo.story import Story
from rouse.rehearsal.standin import StandIn

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_demo() -> bool:
    """False if it was interrupted."""
    return asyncio.run(_run())


async def _run() -> bool:
    loop, interrupted = asyncio.get_running_loop(), asyncio.Event()
    for number in _ENDING:
        loop.add_signal_handler(number, interrupted.set)
    with tempfile.TemporaryDirectory(prefix="rouse-demo-") as folder:
        try:
            return await _stage(Path(folder).resolve(), interrupted)
        finally:
            await loop.shutdown_default_executor()  # its threads' processes still write to the folder


async def _stage(folder: Path, interrupted: asyncio.Event) -> bool:
    screen = Screen()
    async with (
        StandIn(folder / "github", secrets.token_hex(), secrets.token_hex()) as github,
        aiohttp.ClientSession() as session,
    ):
        repo = await github.create_repo(project.NAME, project.FILES)
        await github.settled()
        ci = project.CI(repo, folder / "ci")
        repo.ci = ci
        daemon = Daemon(folder / "rouse", github, session)
        # A signal cancels only the story, so that a second one can't cut the clearing short.
        story = asyncio.create_task(Story(screen, github, repo, ci, daemon).play())
        watch = asyncio.create_task(interrupted.wait())
        watch.add_done_callback(lambda _: story.cancel())
        try:
            with suppress(asyncio.CancelledError):
                await story
        finally:
            watch.cancel()
            await daemon.close()
        return not story.cancelled()
