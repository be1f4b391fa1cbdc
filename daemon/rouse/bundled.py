"""Files that ship with Rouse, but live beside the package in a checkout."""

from pathlib import Path
from typing import Literal


def bundled(name: Literal["config", "systemd"]) -> Path:
    """In a wheel, pyproject.toml puts the folder inside the package.

    A checkout's `config` may also hold its owner's state and secrets, so take files from it by name.
    """
    package = Path(__file__).resolve().parent
    packed = package / "_bundled" / name
    return packed if packed.is_dir() else package.parents[1] / name
