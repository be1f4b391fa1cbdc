"""`rouse kill`."""

import asyncio
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import click

from rouse.cli.options import current_config, json_option
from rouse.cli.text import print_json, say
from rouse.config import Config
from rouse.core.errors import Conflict, Invalid
from rouse.processes.local import LocalExecutor
from rouse.processes.slurm.executor import end_jobs, unfinished
from rouse.processes.wrapper import Files
from rouse.statedir import lock_state_dir

_ATTEMPT = re.compile(r".+\.\d+\.\d+")


@click.command()
@json_option
def kill(as_json: bool) -> None:
    """End the agents and commands that a stopped daemon left running.

    Each gets SIGTERM, and SIGKILL 3 seconds later. To the next daemon they are lost, as after a reboot.
    Jobs on a Slurm cluster are cancelled.
    """
    config = current_config()
    if not config.state_dir.is_dir():
        raise Invalid(
            f"There is no {config.state_dir}. Name the daemon's config with --config or ROUSE_CONFIG."
        )
    try:
        with lock_state_dir(config):
            jobs = unfinished(config)
            here = _at_work(config) - {files.folder for files in jobs}  # this machine may be a node too
            asyncio.run(_end([Files(folder) for folder in here]))
            folders = sorted({*here, *(files.folder for files in asyncio.run(end_jobs(jobs)))})
    except Conflict:
        raise Conflict(
            "The daemon is running, and would start them again. Stop it first "
            "(`systemctl stop rouse.socket rouse`), or end one run with `rouse cancel`."
        ) from None
    if as_json:
        print_json({"ended": [{"run": folder.parent.name, "attempt": folder.name} for folder in folders]})
        return
    for folder in folders:
        say(f"Ended {folder.parent.name} {folder.name}")
    if not folders:
        say("Nothing was running.")


def _at_work(config: Config) -> set[Path]:
    """Asks the processes, since they are few, and since what a dead wrapper left behind holds no lock."""
    runs, found = config.files_dir / "runs", set()
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError, IndexError):  # gone, or another user's
            for variable in environment.read_bytes().split(b"\0"):
                if variable.startswith(b"ROUSE_OUTPUT="):
                    folder = Path(os.fsdecode(variable.partition(b"=")[2])).parents[1].resolve()
                    # A process can say anything, but it can't write in an attempt's own folder.
                    if folder.parent.parent == runs.resolve() and _ATTEMPT.fullmatch(folder.name):
                        found.add(runs / folder.parent.name / folder.name)
    return found


async def _end(attempts: Collection[Files]) -> None:
    (now := asyncio.Event()).set()
    executor = LocalExecutor()
    await asyncio.gather(*(executor.supervise(files, None, now) for files in attempts))
    for files in attempts:
        # Drops the result, or one that exits with 0 on SIGTERM would pass for finished work.
        if (status := files.status()) and status.cut:
            os.truncate(files.claim, Path(files.claim).read_bytes().index(b"\n") + 1)
