"""`rouse serve`."""

import sys

import click

from rouse.cli.options import current_config


@click.command()
def serve() -> None:
    """Run the daemon until SIGTERM or Ctrl-C. SIGHUP reloads the config and the workflows."""
    # structlog imports rich and Pygments wherever it finds them: 4 MiB that the daemon never uses.
    sys.modules["rich"] = None  # type: ignore[assignment]
    from rouse import app

    del sys.modules["rich"]

    app.serve(current_config())
