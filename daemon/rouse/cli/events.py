"""`rouse events` and `rouse emit`."""

from contextlib import suppress

import click

from rouse.cli.client import Answer, Unreachable, connect
from rouse.cli.options import json_option, limit_option
from rouse.cli.text import clock, line, print_json, say
from rouse.cli.values import read_json

_COLOURS = {"woke": "green", "started": "green", "queued": "cyan", "ignored": "yellow"}


@click.command()
@click.option("--source", help="Only this sender's, such as github.")
@click.option("--type", help="Only this type, such as issues.labeled.")
@click.option("--subject", help="Only those about this, such as acme/shop#42.")
@click.option("--before", type=int, metavar="N", help="Go on from where the last list stopped.")
@limit_option
@json_option
def events(as_json: bool, **query: str | int | None) -> None:
    """List events, newest first, each with why it did or did not start or wake a run."""
    page = connect().get("/api/events", **query)
    if as_json:
        print_json(page)
        return
    for event in page["events"]:
        when = click.style(clock(event["recorded_at"]), dim=True)
        what = click.style(line(f"{event['source']} {event['type']}"), bold=True)
        click.echo(f"{when}  {what}  {line(event['subject'] or '')}".rstrip())
        _print_effects(event)
    if not page["events"]:
        say("No events.", err=True)
    if page["next"]:
        say(f"For more, add --before {page['next']}", err=True)


def _print_effects(event: Answer) -> None:
    for effect in event["effects"]:
        click.secho(f"  {line(_worded(effect))}", fg=_COLOURS.get(effect["kind"]))
    # Rouse reports each step of its own, and mostly nobody listens.
    if not event["effects"] and event["source"] != "rouse":
        click.secho("  no wait or trigger was listening for it", dim=True)


def _worded(effect: Answer) -> str:
    verb = {"ignored": "did not wake" if "step" in effect else "did not start", "more": ""}
    words = [verb.get(effect["kind"], effect["kind"]), effect.get("workflow"), effect.get("run")]
    who = " ".join(filter(None, [*words, f"at {effect['step']}" if "step" in effect else None]))
    return ": ".join(filter(None, [who, effect.get("reason")]))


@click.command()
@click.argument("source")
@click.argument("type")
@click.option("-s", "--subject", multiple=True, help="What it is about. May be repeated.")
@click.option("-d", "--data", metavar="JSON", help="Its data, or @FILE.")
@click.option("--id", help="Sent again with this id, it is a repeat and changes nothing.")
@click.option("--time", help="When it happened, as in 2027-01-05T09:30:00Z.")
@json_option
def emit(subject: tuple[str, ...], data: str | None, as_json: bool, **fields: str | None) -> None:
    """Send an event, and say what it started or woke.

    \b
      rouse emit deploys finished --subject shop --data '{"ok": true}'
    """
    client = connect()
    content = None if data is None else read_json(data, "--data")
    receipt = client.post("/api/events", **fields, subject=subject or None, data=content)
    if as_json:
        print_json(receipt)
    elif receipt["repeat"]:
        say(f"Event {receipt['id']} was recorded before. Nothing changed.")
    else:
        say(f"Recorded event {receipt['id']}.")
        with suppress(Unreachable):  # it is stored, so this must not look like a failure
            for event in client.get("/api/events", source=fields["source"], type=fields["type"])["events"]:
                if event["id"] == receipt["id"]:
                    _print_effects(event)
