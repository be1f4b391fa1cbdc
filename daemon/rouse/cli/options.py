"""The options that commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rouse.cli import places

if TYPE_CHECKING:
    from rouse.config import Config

_CONFIG = "rouse.config"


def _keep_config(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path:
        ctx.meta[_CONFIG] = path


# The group gives this to every command, so none declares it.
config_option = click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),
    expose_value=False,
    callback=_keep_config,
    help="The config file. Default: $ROUSE_CONFIG, else rouse.toml in ., ~/.config/rouse or /etc/rouse.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
limit_option = click.option(
    "-n", "--limit", type=click.IntRange(1, 1000), default=20, show_default=True, help="How many to list."
)


def named_config() -> Path | None:
    """What `--config` gave, before or after the command's name."""
    path: Path | None = click.get_current_context().meta.get(_CONFIG)
    return path


def config_path() -> Path | None:
    """The named file, else a standard one. It imports no pydantic, which takes time."""
    if named := named_config() or os.environ.get("ROUSE_CONFIG"):
        return Path(named)
    return standard_config()


def standard_config() -> Path | None:
    """This folder's, else that of the user's service, else that of the system's."""
    # Empty, it keeps tests away from an installed service, and a script whose own variable was not set.
    services = () if os.environ.get("ROUSE_CONFIG") == "" else (places.of_user(), places.SYSTEM)
    return next(filter(Path.exists, (Path("rouse.toml"), *(each.config for each in services))), None)


def current_config() -> Config:
    from rouse.config import load_config

    return load_config(config_path())
