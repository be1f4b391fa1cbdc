"""`rouse triggers`."""

import shlex

import click

from rouse.cli.client import Answer, connect
from rouse.cli.options import config_option, json_option
from rouse.cli.text import clock, line, print_json, say


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def triggers(ctx: click.Context, as_json: bool) -> None:
    """List triggers, with each schedule's next time, and what is queued or paused and why."""
    if ctx.invoked_subcommand:
        return
    page = connect().get("/api/triggers")
    if as_json:
        print_json(page)
        return
    shown: dict[str, list[str]] = {}
    for trigger in page["triggers"]:
        shown.setdefault(trigger["workflow"], []).extend(map(line, _described(trigger)))
    for queued in page["queued"]:
        shown.setdefault(queued["workflow"], []).append(click.style(line(f"queued: {queued['key']}"), "cyan"))
    for pause in page["paused"]:
        when = f"until {clock(pause['until'])}" if pause["until"] else f"since {clock(pause['since'])}"
        shown.setdefault(pause["workflow"], []).append(
            click.style(line(f"paused {when}: {pause['reason']}"), "yellow")
        )
    for workflow, lines in shown.items():
        click.secho(line(workflow), bold=True)
        click.echo("\n".join(f"  {each}" for each in lines))
    if not shown:
        say("No workflow has a trigger. Add one under `on`.", err=True)
    if page["paused"]:
        example = shlex.quote(page["paused"][0]["workflow"])
        say(f"To lift a workflow's pauses: rouse triggers resume {example}", err=True)


def _described(trigger: Answer) -> list[str]:
    if event := trigger.get("event"):
        words = [
            f"on {event['source']} {' or '.join(event['type'])}",
            event["subject"] and f"about {event['subject']}",
            event["where"] and f"where {event['where']}",
            event["from"] == "anyone" and "from anyone",
        ]
        return [" ".join(filter(None, words))]
    when = clock(trigger["next"]) if trigger["next"] else "never"
    last = [f"its last tick: {trigger['last']}"] if trigger["last"] else []
    return [f"cron {trigger['cron']} ({trigger['timezone']}), next {when}", *last]


@triggers.command()
@click.argument("workflow")
@click.argument("key", required=False)
@json_option
@config_option
def resume(workflow: str, key: str | None, as_json: bool) -> None:
    """Lift all of a workflow's pauses, or that of one key or subject."""
    answer = connect().post("/api/triggers/resume", workflow=workflow, key=key)
    if as_json:
        print_json(answer)
        return
    for pause in answer["resumed"]:
        say(f"Resumed {workflow}, which was paused because {pause['reason']}.")
    if not answer["resumed"]:
        say(f"Nothing of {workflow} is paused.")
