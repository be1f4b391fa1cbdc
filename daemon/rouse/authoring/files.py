"""Workflow files on disk."""

from pathlib import Path
from typing import Literal

from rouse.core import limits
from rouse.core.errors import Invalid
from rouse.core.workflow import Definition

FORMATS: dict[str, Literal["yaml", "json", "python"]] = {
    ".yaml": "yaml",
    ".yml": "yaml",
    ".json": "json",
    ".py": "python",
}


def read_text(path: Path) -> str:
    """A file that a person wrote, or `Invalid` with the cause."""
    try:
        with path.open("rb") as file:
            data = file.read(limits.BODY + 1)
    except OSError as error:
        raise Invalid(
            f"{path}: can't be read: {error.strerror}. Check the path and its permissions."
        ) from None
    if len(data) > limits.BODY:
        raise Invalid(f"{path}: the file is over {limits.BODY // limits.MIB} MiB. Split it up.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Invalid(f"{path.name}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def read_definition(path: Path) -> Definition:
    if (format := FORMATS.get(path.suffix.lower())) is None:
        raise Invalid(f"{path}: not a workflow file. Its name must end in one of: {', '.join(FORMATS)}.")
    return Definition(format, read_text(path), path.name)


def workflow_files(folder: Path) -> list[Path]:
    """In order of name, without scenarios and what editors leave behind. A missing folder has none."""
    return sorted(
        path
        for path in (folder.iterdir() if folder.is_dir() else ())
        if path.suffix.lower() in FORMATS
        and not path.name.startswith((".", "#", "~"))
        and not path.stem.lower().endswith((".test", ".schema"))
        and path.is_file()
    )
