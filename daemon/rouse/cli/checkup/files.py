"""Checks of what lies on disk."""

import os
import shlex
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from rouse.cli.checkup.finding import Finding, Setup, ok, problem, warning
from rouse.config import load_secrets
from rouse.core.limits import MIB
from rouse.engine.catalog import Catalog

_TOO_LITTLE, _LITTLE = 100 * MIB, 2048 * MIB


def secrets(setup: Setup) -> Iterator[Finding]:
    config = setup.config
    present = {path for path in config.secret_files.values() if path.exists()}
    private = {*present, config.token_file, config.database}
    exposed = sorted(path for path in private if _anyone_may(stat.S_IROTH, path))
    for path in exposed:
        yield problem(f"Every user can read {path}.", f"Run `chmod o= {shlex.quote(str(path))}`.")
    if not all(path.is_absolute() for path in config.secret_files.values()):
        yield warning(
            "Some are systemd's credentials, which can be read only while the service runs.",
            "Start the service, or set CREDENTIALS_DIRECTORY to a folder that holds them.",
        )
        return
    load_secrets(config)
    if not exposed:
        yield ok(f"Files read: {len(present)}. None is open to every user.")


def _anyone_may(bit: int, path: Path) -> bool:
    path = path.resolve()
    reachable = path.exists() and all(folder.stat().st_mode & stat.S_IXOTH for folder in path.parents)
    return reachable and bool(path.stat().st_mode & bit)


def workflows(setup: Setup) -> Iterator[Finding]:
    folder = setup.config.workflows_dir
    for path in filter(None, (setup.config.path, folder, *sorted(folder.glob("*")))):
        if _anyone_may(stat.S_IWOTH, path):
            yield problem(
                f"Every user can write {path}, and so run commands as the daemon.",
                f"Run `chmod o-w {shlex.quote(str(path))}`.",
            )
    catalog = Catalog.load(setup.config)
    for problems in catalog.problems.values():
        yield from map(problem, problems)
    for entry in catalog.entries.values():
        yield from map(warning, entry.warnings)
    if catalog.entries:
        yield ok(", ".join(catalog.entries))
    elif not catalog.problems:
        yield warning(f"There is none in {folder}.", "Put a workflow file there, or correct workflows_dir.")


def disk(setup: Setup) -> Iterator[Finding]:
    config = setup.config
    yield from _room(config.state_dir, config.database)
    if config.shared_dir:
        yield from _room(config.shared_dir)


def _room(wanted: Path, *inside: Path) -> Iterator[Finding]:
    folder = next(each for each in (wanted, *wanted.parents) if each.exists())
    for path in (folder, *inside):
        if path.exists() and not os.access(path, os.R_OK | os.W_OK):
            yield problem(
                f"This user can't write {path}.",
                f"Run this as the daemon's user, who must own {wanted} and all that is in it.",
            )
            return
    free = shutil.disk_usage(folder).free
    said = f"{free // MIB:,} MiB free for {wanted}."
    if free >= _LITTLE:
        yield ok(said)
    else:
        remedy = "Free some space, or shorten [retention]. On a full disk, webhooks are refused."
        yield (problem if free < _TOO_LITTLE else warning)(said, remedy)
