"""`rouse open`."""

import os
import sys
import webbrowser

import click

from rouse.cli.client import connect
from rouse.cli.options import json_option
from rouse.cli.text import print_json, say


@click.command()
@click.argument("run", required=False)
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@json_option
def open(run: str | None, no_browser: bool, as_json: bool) -> None:
    """Print a link that signs one browser in to the pages, and open it. With RUN, it leads to that run."""
    link = connect().post("/api/sign-in-links", run=run)
    if as_json:
        print_json(link)
        return
    say(link["url"])
    if sys.stdout.isatty():
        say("It works once, within 10 minutes.", err=True)
        if not no_browser:
            browse(link["url"])


def browse(url: str) -> None:
    """Without a desktop, Python would start a text browser in this terminal."""
    if sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        webbrowser.open(url)
