"""The rouse command."""

from pathlib import Path

import click


@click.group()
def main() -> None:
    """Durable workflows of coding agents."""


@main.command()
@click.option("--config", type=click.Path(path_type=Path))
def serve(config: Path | None) -> None:
    """Run the daemon."""
    from rouse import app
    from rouse.config import find_config, load_config

    app.serve(load_config(find_config(config)))
