"""The commands that a person may want to type next."""

import shlex

from rouse.cli.client import Answer
from rouse.cli.options import named_config


def command(*words: str) -> str:
    config = named_config()
    return shlex.join(["rouse", *words, *(("--config", str(config)) if config else ())])


def answers(run: str, name: str, step: Answer) -> list[str]:
    """They name the visit, so that one copied from an old screen can't approve newer work."""
    which = (run, name, "--visit", str(step["visit"]))
    updates = [f"{channel}=VALUE" for channel in (step["updates_schema"] or {}).get("required", ())]
    return [command("approve", *which, *updates), command("reject", *which)]


def next_commands(run: Answer) -> list[str]:
    commands = []
    for name, step in run["steps"].items():
        if "approval" in step:
            commands += answers(run["id"], name, step)
        elif step["status"] == "failed" and step["action"] in ("run", "agent"):
            commands.append(command("logs", run["id"], name))
    statuses = {step["status"] for step in run["steps"].values()}
    if "running" in statuses:
        commands.append(command("logs", run["id"], "-f"))
    if run["status"] == "paused":
        commands.append(command("resume", run["id"]))
    if run["status"] in ("failed", "cancelled") or "failed" in statuses:
        commands.append(command("retry", run["id"]))
    return commands
