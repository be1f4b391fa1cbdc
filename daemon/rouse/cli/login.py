"""`rouse login`."""

import os

import click

from rouse.cli.options import current_config
from rouse.processes.agents import login_command


@click.command()
@click.argument("profile")
def login(profile: str) -> None:
    """Sign an agent profile in to its subscription, through the agent's own CLI.

    Run it as the daemon's user. The login is kept in state_dir.
    """
    argv, env = login_command(current_config(), profile)
    os.execve(argv[0], argv, env)
