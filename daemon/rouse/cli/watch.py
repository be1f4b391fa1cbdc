"""Follows a run to its end."""

import sys
import time
from collections.abc import Iterator
from typing import Never

import click

from rouse.cli.client import Answer, Client, run_path
from rouse.cli.hints import command, next_commands
from rouse.cli.history import in_brief, records_after
from rouse.cli.text import console, line, print_json, say, to_json

OUTAGE = "The daemon is not answering. Waiting for it to come back."


def watch(client: Client, run: Answer, *, as_json: bool) -> Never:
    """Exits with 0 only if the run succeeded."""
    client.on_outage = lambda: say(OUTAGE, err=True)
    try:
        if as_json:
            for latest in _changes(client, run):
                run = latest
            print_json(run)
        else:
            run = _draw(client, run) if sys.stdout.isatty() else _narrate(client, run)
    except KeyboardInterrupt:
        say(f"\nThe run goes on. To follow it again: {command('show', run['id'], '--watch')}", err=True)
        sys.exit(130)
    sys.exit(0 if run["status"] == "succeeded" else 1)


def _changes(client: Client, run: Answer) -> Iterator[Answer]:
    yield run
    while not run["ended_at"]:
        time.sleep(0.05)  # a busy run would otherwise be sent whole for each record
        yield (run := client.get(run_path(run["id"]), after=run["records"]))


def _draw(client: Client, run: Answer) -> Answer:
    from rich.console import Group
    from rich.live import Live
    from rich.text import Text

    from rouse.cli.report import print_report, progress

    screen = console()
    notices: list[Text] = []
    client.on_outage = lambda: notices.append(Text(f"\n{OUTAGE}", "yellow"))
    context = click.get_current_context()

    def draw() -> Group:
        """Live calls this on a thread of its own, so times move on while this one waits for the daemon."""
        with context.scope(cleanup=False):
            return Group(progress(run, screen.height), *notices)

    try:
        with Live(console=screen, get_renderable=draw, transient=True):
            for latest in _changes(client, run):
                run = latest
                notices.clear()
    finally:
        print_report(run)
    return run


def _narrate(client: Client, first: Answer) -> Answer:
    """Tells from the log, which has also what came and went between two looks at the run."""
    seen, run = 0, first
    offered: list[str] = []
    for run in _changes(client, first):
        for record in records_after(client, run["id"], seen):
            if record["n"] > run["records"]:
                break
            seen = record["n"]
            if text := in_brief(record):
                step = run["steps"].get(record.get("step"), {})
                if record["type"] == "wait.started" and "wait" in step and record["at"] >= step["started_at"]:
                    text += f" for {line(step['waits_for'])}"
                say(text)
        commands = next_commands(run) if run["needs_person"] or run["ended_at"] else []
        for each in commands:
            if each not in offered:
                say(f"  {each}")
        offered = commands
    if run["output"] is not None:
        say(f"output: {to_json(run['output'])}")
    return run
