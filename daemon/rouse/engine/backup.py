"""Backup and restore: the database, and the few files of `state_dir` that keep its runs from going wrong."""

import asyncio
import errno
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rouse.config import Config
from rouse.core.errors import Conflict, Invalid, NotFound
from rouse.engine.loader import Loader
from rouse.processes import layout, sandbox
from rouse.processes.local import LocalExecutor
from rouse.processes.slurm.executor import end_jobs, unfinished
from rouse.processes.workspaces import ABSENT, Workspaces, write_durably
from rouse.processes.wrapper import Files, read_bytes
from rouse.store import runs as stored_runs
from rouse.store.copies import Copy, copying
from rouse.store.database import Reader, open_writer

_SALT = "comment-salt"
_BESIDE = ("", "-wal", "-shm", "-journal")  # the database first: without its log it would open, and be stale


class Saved(NamedTuple):
    path: str
    bytes: int
    runs: int


class Restored(NamedTuple):
    path: str
    runs: int
    interrupted: list[str]  # runs that had an attempt alive
    without_workspace: list[str]
    set_aside: str | None


def back_up(config: Config, target: Path) -> Saved:
    if not (config.database.exists() and config.database.stat().st_size):
        raise NotFound(f"There is no database at {config.database}. Name the daemon's config with --config.")
    if os.path.lexists(target):
        raise _taken(target)
    if not target.parent.is_dir():
        raise NotFound(f"There is no folder {target.parent}. Make it, or choose another path.")
    with _draft_in(target.parent) as draft:
        with copying(config.database, draft) as copy:
            runs = copy.count_runs()
            copy.carry(
                {_name(config, path): path.read_bytes() for path in _carried(config, copy) if path.exists()}
            )
        sandbox.keep_hidden(config, target)
        _publish(draft, target)
    return Saved(str(target), target.stat().st_size, runs)


def restore(config: Config, source: Path, *, replace: bool) -> Restored:
    """The caller holds `state_dir`. Nothing in it changes until the backup has proved sound."""
    database = config.database
    old = [path for end in _BESIDE if (path := Path(f"{database}{end}")).exists() and path.stat().st_size]
    if database in old and not replace:
        raise Conflict(f"{database} exists. To set it aside and restore over it, add --replace.")
    with _draft_in(config.state_dir) as draft:
        with copying(source, draft) as copy:
            runs, files = copy.count_runs(), copy.take_files()
            carried = {
                path: files[name] for path in _carried(config, copy) if (name := _name(config, path)) in files
            }
        alive = asyncio.run(_alive_attempts(config, draft))
        asyncio.run(_retire_attempts(config, set(alive)))
        for path, content in carried.items():
            if not path.exists():  # one that is there is the same or newer
                write_durably(path, content)
        absent = [path for path in carried if path.name != _SALT and not path.with_suffix("").exists()]
        for notes in absent:
            write_durably(notes.with_suffix(ABSENT), b"")
        aside = _set_aside(config.state_dir, old) if old else None
        for end in _BESIDE:
            Path(f"{database}{end}").unlink(missing_ok=True)  # those that are empty
        _publish(draft, database)
    return Restored(
        str(database),
        runs,
        sorted(set(alive.values())),
        [notes.parent.name for notes in absent],
        str(aside) if aside else None,
    )


def check_restorable(config: Config, source: Path) -> None:
    if not source.is_file():
        raise NotFound(f"There is no file {source}. Name one that `rouse backup` wrote.")
    if config.state_dir.exists() and config.state_dir.stat().st_uid != os.geteuid():
        raise Invalid(f"{config.state_dir} belongs to another user. Run this as the daemon's user.")


def _carried(config: Config, copy: Copy) -> list[Path]:
    """The salt keeps a comment from being posted twice. A clone's notes keep its run from starting afresh."""
    workspaces = Workspaces(config)
    notes = (workspaces.path(run).with_suffix(".json") for run in copy.unfinished_runs())
    return [config.state_dir / _SALT, *notes]


def _name(config: Config, path: Path) -> str:
    return str(path.relative_to(config.state_dir if path.name == _SALT else config.files_dir))


async def _alive_attempts(config: Config, draft: Path) -> dict[Path, str]:
    """Their folders and runs. Opening the draft also upgrades it."""
    async with open_writer(draft) as connection:
        db = Reader(connection)
        held = await Loader().many(db, [run for run, _, alive in await stored_runs.busy(db) if alive])
    return {
        layout.attempt_folder(config, run, step, alive.visit, alive.attempt): run
        for run, each in held.items()
        for step, alive in each.run.alive.items()
    }


async def _retire_attempts(config: Config, awaited: set[Path]) -> None:
    """Ends what the replaced database launched, and drops the results that the backup doesn't wait for.

    A later attempt may get the name of one of these. Its claim stays, so it counts as lost: it neither starts
    again nor passes off the result of other input as its own.
    """
    await end_jobs(unfinished(config))
    executor, at_once = LocalExecutor(), asyncio.Event()
    at_once.set()
    attempts = [
        Files(claim.parent)
        for claim in (config.files_dir / "runs").glob("*/*.*.*/status")
        if claim.parent.suffix[1:].isdecimal()
    ]
    await asyncio.gather(
        *(executor.supervise(each, None, at_once) for each in attempts if executor.is_alive(each))
    )
    for each in attempts:
        if each.folder not in awaited and (status := each.status()) and status.exit_code is not None:
            os.truncate(each.claim, read_bytes(each.claim, 0, 200).index(b"\n") + 1)
    if attempts:
        os.sync()


def _set_aside(folder: Path, files: list[Path]) -> Path:
    aside = Path(tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-"), dir=folder))
    for path in files:
        path.rename(aside / path.name)
    _flush(aside)
    _flush(folder)
    return aside


@contextmanager
def _draft_in(folder: Path) -> Iterator[Path]:
    """In a private folder, which also takes whatever SQLite puts beside it."""
    with tempfile.TemporaryDirectory(prefix=".rouse-partial-", dir=folder) as scratch:
        yield Path(scratch) / "rouse.db"


def _publish(draft: Path, target: Path) -> None:
    _flush(draft)
    try:
        try:
            target.hardlink_to(draft)  # unlike a rename, it never replaces
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                raise
            target.touch(0o600, exist_ok=False)  # FAT and some network mounts have no links
            draft.replace(target)
    except FileExistsError:
        raise _taken(target) from None
    with suppress(PermissionError):  # a drop folder may be written but not read
        _flush(target.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _taken(target: Path) -> Conflict:
    return Conflict(f"{target} exists, and a backup overwrites nothing. Name a new file.")
