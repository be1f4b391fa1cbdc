"""`rouse demo`."""

import click


@click.command()
def demo() -> None:
    """Watch an issue become a merged pull request, through a crash. Needs no account or network.

    It runs a real daemon in a scratch folder, with a stand-in GitHub and scripted agents.
    """
    from rouse.rehearsal.demo.main import run_demo

    if not run_demo():
        raise KeyboardInterrupt
