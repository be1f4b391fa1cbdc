"""Reads the config file, and words its problems."""

import json
import tomllib
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rouse.config.model import (
    Config,
    GitHub,
    NamedSecret,
    Profile,
    Resources,
    Retention,
    Slurm,
    Source,
    Table,
)
from rouse.core.errors import Invalid, did_you_mean

_TABLES: dict[str | int, type[Table]] = {
    "github": GitHub,
    "agents": Profile,
    "sources": Source,
    "secrets": NamedSecret,
    "retention": Retention,
    "slurm": Slurm,
}
_REMEDIES = {
    "string_type": "Write text in quotes.",
    "int_type": "Write a whole number, without quotes.",
    "list_type": 'Write a list, as in ["one", "two"].',
    "dict_type": "Write a table, as in [{key}].",
    "model_type": "Write a table, as in [{key}].",
    "greater_than_equal": "Write {ge} or more.",
    "literal_error": "Write {expected}.",
    "value_error": "{error}",
}


def load_config(path: Path | None) -> Config:
    """Reads no secret. With no file, the defaults are relative to the current folder."""
    file = path.absolute() if path else None
    try:
        config = Config.model_validate(
            _read(path) if path else {}, context={"folder": file.parent if file else Path.cwd()}
        )
    except ValidationError as error:
        raise Invalid(*(f"{path}: {_describe(problem)}" for problem in error.errors())) from None
    config._path = file
    return config


def _read(path: Path) -> dict[str, object]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}. Check --config and ROUSE_CONFIG.") from None
    except UnicodeError:
        raise Invalid(f"{path}: the file is not UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise Invalid(f"{path}: a value is nested too deeply. Flatten it.") from None
    except tomllib.TOMLDecodeError as error:
        twice = error.msg.startswith(("Cannot overwrite", "Cannot declare", "Duplicate"))
        remedy = "Give each key and table once." if twice else "Correct that line: text goes in quotes."
        if not (found := error.doc[error.pos : error.pos + 1]).isascii():
            remedy = f"Type it again without the {unicodedata.name(found, 'odd character').lower()}."
        raise Invalid(f"{path}:{error.lineno}: not valid TOML ({error.msg}). {remedy}") from None


def _describe(problem: ErrorDetails) -> str:
    where = problem["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in where if part != "[key]")[
        1:
    ]
    if problem["type"] == "extra_forbidden":  # no value: it may be a secret, pasted in by mistake
        return f"{key}: there is no such key.{_suggest(where)}"
    if problem["type"] == "missing":
        return f"{key}: this key is missing. Add it."
    remedy = _REMEDIES.get(problem["type"], "{msg}.").format(
        key=key, msg=problem["msg"], **problem.get("ctx", {})
    )
    value = problem["input"]
    private = problem["type"] == "model_type" or "env" in where or ("@" in str(value) and key.endswith("url"))
    if private or isinstance(value, dict) or where[-1] == "[key]":
        return f"{key}: {remedy}"
    return f"{key}: {json.dumps(value, default=str, ensure_ascii=False)[:80]} is not allowed. {remedy}"


def _suggest(where: Sequence[str | int]) -> str:
    name = str(where[-1])
    if len(where) == 1:
        return did_you_mean(name, Config.model_fields)
    if name in Config.model_fields:
        return " Move it above the first [table]."
    table = Resources if len(where) == 4 else _TABLES[where[0]]  # only agents.NAME.slurm lies so deep
    return did_you_mean(name, table.model_fields)
