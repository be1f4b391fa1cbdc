"""`rouse run`."""

import sys
from pathlib import Path

import click

from rouse.cli.client import Answer, connect
from rouse.cli.hints import command
from rouse.cli.options import json_option
from rouse.cli.text import line, print_json, say
from rouse.cli.values import read_values
from rouse.cli.watch import watch
from rouse.core.errors import Invalid


@click.command()
@click.argument("workflow", metavar="WORKFLOW|FILE")
@click.argument("pairs", metavar="[NAME=VALUE]...", nargs=-1)
@click.option("-i", "more", metavar="NAME=VALUE", multiple=True, help="An input, read by its declared type.")
@click.option("--input", "whole", metavar="JSON", help="The inputs as one object, or @FILE.")
@click.option("--key", help="Asked again with this key, Rouse gives the same run and starts no other.")
@click.option("-w", "--watch", "watching", is_flag=True, help="Follow the run, and exit by its result.")
@json_option
def run(
    workflow: str,
    pairs: tuple[str, ...],
    more: tuple[str, ...],
    whole: str | None,
    key: str | None,
    watching: bool,
    as_json: bool,
) -> None:
    """Start a workflow that the daemon has loaded, or post a file as a one-off plan. Prints the run's id.

    \b
      rouse run fix-issue repo=acme/shop issue=42 --watch
      rouse run ./tidy.yaml --input '{"paths": ["src", "docs"]}'
    """
    client, pairs = connect(), pairs + more
    what: Answer = {"workflow": workflow}
    schema = None
    if "/" in workflow or Path(workflow).suffix.lower() in (".yaml", ".yml", ".json", ".py"):
        what = _plan(Path(workflow))
        checked = client.post("/api/plans/check", **what)
        schema = checked["input"]
        for warning in checked["warnings"]:
            say(f"Warning: {warning}", err=True)
    elif pairs:
        loaded = client.get("/api/workflows")["workflows"]
        schema = next((each["input"] for each in loaded if each["name"] == workflow), None)
    started = client.post("/api/runs", **what, input=read_values(pairs, whole, "--input", schema), key=key)
    if watching:
        watch(client, started, as_json=as_json)
    if as_json:
        print_json(started)
        return
    say(started["id"])
    if sys.stdout.isatty():
        follow = command("show", started["id"], "--watch")
        say(f"{line(started['activity'])}\nTo follow it: {follow}", err=True)


def _plan(path: Path) -> Answer:
    from rouse.authoring.files import read_definition

    if path.suffix.lower() == ".py":
        raise Invalid(
            f"{path}: Python can't be posted as a plan. Put it in workflows_dir and run it by name."
        )
    return {"plan": read_definition(path).text, "file": line(path.name)}
