"""`rouse approve`, `reject`, `cancel`, `pause`, `resume` and `retry`."""

import getpass

import click

from rouse.cli.client import Answer, connect, run_path
from rouse.cli.options import json_option
from rouse.cli.text import line, print_json, say
from rouse.cli.values import read_values
from rouse.core.errors import Conflict, NotFound, did_you_mean


def _tell(run: Answer, as_json: bool, done: str = "") -> None:
    if as_json:
        print_json(run)
        return
    state = run["status"] if run["ended_at"] else f"is {run['status']}"
    state = "is cancelled" if state == "cancelled" else state
    silent = run["status"] in ("succeeded", "cancelled", "paused")
    say(f"{done}Run {run['id']} {state}." + ("" if silent else f" {line(run['activity'])}"))


def _control(verb: str, summary: str) -> click.Command:
    @click.command(verb, help=summary)
    @click.argument("run")
    @json_option
    def control(run: str, as_json: bool) -> None:
        _tell(connect().post(run_path(run, verb)), as_json)

    return control


cancel = _control("cancel", "End a run, with its processes and its child runs.")
pause = _control("pause", "Start nothing more in a run. It still hears events, and what is running goes on.")
resume = _control("resume", "Let a paused run go on.")


@click.command()
@click.argument("run")
@click.argument("step", required=False)
@json_option
def retry(run: str, step: str | None, as_json: bool) -> None:
    """Go back to a run's failed steps, or to STEP, with a new deadline, budget and allowance of visits."""
    _tell(connect().post(run_path(run, "retry"), step=step), as_json)


def _answer(verb: str, done: str, summary: str) -> click.Command:
    @click.command(verb, help=f"{summary} STEP is needed only if several wait. NAME=VALUE updates a channel.")
    @click.argument("run")
    @click.argument("words", metavar="[STEP] [NAME=VALUE]...", nargs=-1)
    @click.option("--visit", type=int, metavar="N", help="Refuse unless the step is on this visit.")
    @click.option("-m", "--comment", help="Kept in the step's result.")
    @click.option("--updates", metavar="JSON", help="The channel updates as one object, or @FILE.")
    @json_option
    def answer(
        run: str,
        words: tuple[str, ...],
        visit: int | None,
        comment: str | None,
        updates: str | None,
        as_json: bool,
    ) -> None:
        client = connect()
        shown = client.get(run_path(run))
        named, pairs = (words[0], words[1:]) if words and "=" not in words[0] else (None, words)
        name = _asking_step(shown, named)
        step = shown["steps"][name]
        answered = client.post(
            run_path(run, "steps", name, verb),
            visit=step["visit"] if visit is None else visit,
            by=getpass.getuser(),
            comment=comment,
            updates=read_values(pairs, updates, "--updates", step["updates_schema"]) or None,
        )
        _tell(answered, as_json, f"{done} {name} (visit {step['visit']}): {step['approval']}\n")

    return answer


def _asking_step(run: Answer, named: str | None) -> str:
    steps: Answer = run["steps"]
    asking = [name for name, step in steps.items() if "approval" in step]
    if named is not None and named not in steps:
        raise NotFound(f'The run has no step "{named[:80]}".{did_you_mean(named, asking or steps)}')
    if not asking:
        raise Conflict(f"Nothing in run {run['id']} waits for approval. `rouse show` says what it is doing.")
    if named in asking or (named is None and len(asking) == 1):
        return named or asking[0]
    cause = f"Step {named} does not wait for approval" if named else "Several steps wait for approval"
    choices = "".join(f"\n  {name}: {line(steps[name]['approval'], 200)}" for name in asking)
    raise Conflict(f"{cause}. Name one of these after the run:{choices}")


approve = _answer("approve", "Approved", "Approve what a run waits for.")
reject = _answer("reject", "Rejected", "Refuse what a run waits for.")
