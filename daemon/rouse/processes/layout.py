"""Where the files of runs, attempts and agents live: under `shared_dir`, or else `state_dir`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

from rouse.config import Config


@dataclass(frozen=True)
class Workdir:
    """Where a process works. In the sandbox, nothing else of `state_dir` shows but `readable`."""

    path: Path
    readable: tuple[Path, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)


def run_folder(config: Config, run: str) -> Path:
    """Holds everything of one run, so removing it removes the run's files."""
    return _run_folder(config.files_dir, run)


@lru_cache(maxsize=64)  # a launch asks several times
def _run_folder(files_dir: Path, run: str) -> Path:
    return Path(f"{files_dir}/runs/{_file_name(run)}")


def make_folder(path: Path | str) -> None:
    try:
        os.mkdir(path, 0o700)  # noqa: PTH102
    except FileExistsError:
        pass
    except FileNotFoundError:
        Path(path).mkdir(0o700, parents=True, exist_ok=True)


def scratch_folder(config: Config, run: str) -> Path:
    return run_folder(config, run) / "scratch"


def attempt_folder(config: Config, run: str, step: str, visit: int, attempt: int) -> Path:
    return run_folder(config, run) / _file_name(f"{step}.{visit}.{attempt}")


def home_folder(config: Config, run: str) -> Path:
    """The home that a run's sandboxed commands share."""
    return run_folder(config, run) / "home"


def conversation_folder(config: Config, run: str, step: str, visit: int) -> Path:
    """An agent's home for one visit, which its attempts share so that they can resume."""
    return run_folder(config, run) / _file_name(f"{step}.{visit}.home")


def profile_folder(config: Config, profile: str) -> Path:
    """The lasting home of a preset agent: its login and the operator's own settings."""
    return config.files_dir / "agents" / _file_name(profile)


def _file_name(name: str) -> str:
    """Names can come from a request, and must stay one part of a path."""
    quoted = quote(name, safe="")
    return f"%2E{quoted[1:]}" if quoted.startswith(".") else quoted
