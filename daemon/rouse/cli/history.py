"""Reads a run's log from the daemon, and words its records."""

from collections.abc import Iterator

from rouse.cli.client import Answer, Client, run_path
from rouse.cli.text import clock, line, to_json


def records_after(client: Client, run: str, after: int | None) -> Iterator[Answer]:
    while after is not None:
        page = client.get(run_path(run, "log"), after=after)
        yield from page["records"]
        after = page["next"]


def in_full(record: Answer) -> str:
    """Every field, on one line."""
    fields = [
        f"{key}={line(to_json(value), 200)}"
        for key, value in record.items()
        if key not in ("n", "at", "type", "step", "cursor", "boot")
    ]
    about = [line(record["step"])] if record.get("step") else []
    return (
        f"{record['n']:>4}  {clock(record['at'])}  {record['type']:<16}  {' '.join(about + fields)}".rstrip()
    )


def in_brief(record: Answer) -> str | None:
    """For the records that someone who follows a run cares about."""
    text = _news(record)
    if text and record.get("error"):
        text += f": {record['error']}"
    return text and f"{clock(record['at'])} {line(text)}"


def _news(record: Answer) -> str | None:
    step = record.get("step")
    match record["type"]:
        case "run.started":
            return f"run {record['run']} of {record['workflow']} started"
        case "run.paused" | "run.resumed" | "run.retried":
            return f"run {record['type'].removeprefix('run.')}"
        case "run.ended":
            return f"run {record['status']}"
        case "attempt.started" if "executor" in record:
            return f"{step} sent to {record['executor']}"
        case "attempt.started" | "step.delegated":
            return f"{step} running"
        case "wait.started":
            return f"{step} waiting"
        case "attempt.deferred":
            return f"{step} will try again after {record['outcome']}"
        case "step.noted":
            return f"{step}: {record['note']}"
        case "child.ended":
            return f"{step} child {record['index'] + 1} {record['status']}"
        case "visit.stopped":
            return f"{step} stopped"
        case "visit.ended":
            usual = record["outcome"] in ("success", "failure", "skipped")
            return f"{step} {record['status']}" + ("" if usual else f" ({record['outcome']})")
        case "route.taken" if step and record["to"] != "continue":
            return f"{step} goes to {record['to']}"
    return None
