"""`rouse ls` and `rouse show`."""

import sys

import click

from rouse.cli.client import Answer, connect, run_path
from rouse.cli.options import json_option, limit_option
from rouse.cli.statuses import styled
from rouse.cli.text import Cell, line, print_json, print_table, relative, say
from rouse.cli.watch import watch


@click.command()
@click.option("-s", "--status", help="Only running, waiting, paused, succeeded, failed or cancelled runs.")
@click.option("--workflow", metavar="NAME", help="Only this workflow's runs.")
@click.option("--search", metavar="TEXT", help="Only runs that mention this, such as a pull request.")
@click.option("--before", metavar="RUN", help="Only runs older than this one.")
@limit_option
@json_option
def ls(as_json: bool, **query: str | int | None) -> None:
    """List runs, newest first."""
    page = connect().get("/api/runs", **query)
    if as_json:
        print_json(page)
    elif not page["runs"]:
        filtered = any(value for key, value in query.items() if key != "limit")
        say("No run matches." if filtered else "No runs yet. Start one with `rouse run`.", err=True)
    else:
        print_table(("RUN", "WORKFLOW", "STATUS", "AGE", "ACTIVITY"), [_row(run) for run in page["runs"]])
        if page["next"]:
            say(f"{len(page['runs'])} of {page['total']:,}. For more, add --before {page['next']}", err=True)


def _row(run: Answer) -> list[Cell]:
    told = [run["title"], run["status"] != "succeeded" and run["activity"]]
    return [
        run["id"],
        line(run["workflow"], 24 if sys.stdout.isatty() else 1000),
        styled(run["status"]),
        (relative(run["started_at"]).replace("just now", "0s").split()[0], "dim"),
        (" · ".join(filter(None, told)), "bold" if run["needs_person"] else ""),
    ]


@click.command()
@click.argument("run")
@click.option("--at", type=int, metavar="N", help="As of record N. `rouse logs --records` numbers them.")
@click.option("-w", "--watch", "watching", is_flag=True, help="Follow the run, and exit by its result.")
@json_option
def show(run: str, at: int | None, watching: bool, as_json: bool) -> None:
    """Show a run: its steps, what it waits for or why it failed, its state, and what to type next."""
    if watching and at is not None:
        raise click.UsageError("--at shows the past and --watch the present. Give one of them.")
    client = connect()
    shown = client.get(run_path(run), at=at)
    if watching:
        watch(client, shown, as_json=as_json)
    if as_json:
        print_json(shown)
        return
    from rouse.cli.report import print_report

    print_report(shown, past=at is not None)
