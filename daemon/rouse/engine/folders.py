"""Removes the folders of runs and mirrors. Only a real daemon is given this: rehearsal deletes no file."""

import asyncio
import os
import re
import secrets
import subprocess
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import structlog

from rouse.config import Config
from rouse.engine.clock import RUN_ID
from rouse.processes.layout import run_folder
from rouse.processes.workspaces import Workspaces

log = structlog.get_logger()

# A mirror, or one that a crash left half made or half removed.
_MIRROR = re.compile(r"[0-9a-f]{32}\.git|new-[a-z0-9_]{8}|gone-[0-9a-f]{16}")


class Folders:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._workspaces = Workspaces(config)
        self._runs = config.files_dir / "runs"
        self._mirrors = config.files_dir / "mirrors"

    async def remove_runs(self, runs: Collection[str]) -> None:
        await asyncio.to_thread(_remove, (run_folder(self._config, run) for run in runs))

    async def old_runs(self, before: int) -> list[str]:
        """The names of run folders that have not changed since."""
        return await asyncio.to_thread(_unchanged, self._runs, RUN_ID, before)

    async def unused_mirrors(self, before: int) -> set[Path]:
        """Those that are old, and that no run's folder names. A run may begin to use one meanwhile."""

        def look() -> set[Path]:
            unused = {self._mirrors / name for name in _unchanged(self._mirrors, _MIRROR, before)}
            if unused and self._runs.exists():
                for folder in self._runs.iterdir():
                    unused -= {self.mirror_of(folder.name)}
            return unused

        return await asyncio.to_thread(look)

    def mirror_of(self, run: str) -> Path | None:
        with suppress(NotADirectoryError):
            if clone := self._workspaces.load(run):
                return self._workspaces.mirror(clone.url).path
        return None

    async def remove_mirrors(self, mirrors: Collection[Path]) -> None:
        # Renamed before anything else runs, so that no run finds half a mirror.
        gone = [path.rename(path.with_name(f"gone-{secrets.token_hex(8)}")) for path in mirrors]
        await asyncio.to_thread(_remove, gone)


def _unchanged(folder: Path, ours: re.Pattern[str], before: int) -> list[str]:
    """Only names that Rouse gives, since an operator may have had a `runs` or `mirrors` there before."""
    names = []
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                changed = entry.stat(follow_symlinks=False).st_mtime_ns
                if ours.fullmatch(entry.name) and changed < before * 1_000_000:
                    names.append(entry.name)
    return names


def _remove(paths: Iterable[Path]) -> None:
    """By `rm`, which follows no link, manages any depth, and doesn't compete with the loop for Python."""
    if not (present := [path for path in paths if os.path.lexists(path)]) or not _call("rm", "-rf", *present):
        return
    # Some tools, such as Go's, leave folders that their owner can't write.
    left = [path for path in present if path.is_dir(follow_symlinks=False)]
    _call("chmod", "-R", "u+rwX", *left)
    if complaint := _call("rm", "-rf", *present):
        log.warning("retention.not_removed", run=None, step=None, cause=complaint)


def _call(program: str, option: str, *arguments: str | Path) -> str:
    """Gives its first complaint, if it fails."""
    done = subprocess.run(
        [program, option, "--", *arguments], stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    said = done.stderr.decode(errors="replace").partition("\n")[0][:300]
    return said or f"{program} failed" if done.returncode else ""
