"""`rouse serve`."""

import click

from rouse.cli.options import current_config


@click.command()
def serve() -> None:
    """Run the daemon until SIGTERM or Ctrl-C. SIGHUP reloads the config and the workflows."""
    from rouse import app

    app.serve(current_config())
