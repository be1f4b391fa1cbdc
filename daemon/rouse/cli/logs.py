"""`rouse logs`."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import click

from rouse.cli.client import Answer, Client, connect, run_path
from rouse.cli.history import in_full, records_after
from rouse.cli.options import json_option
from rouse.cli.text import line, plain, print_json, say, to_json
from rouse.cli.watch import OUTAGE
from rouse.core.errors import NotFound, did_you_mean

_POLL_SECONDS = 0.2  # output makes no record, so there is nothing to long-poll for


class _Attempt(NamedTuple):
    step: str
    visit: int
    attempt: int


@click.command()
@click.argument("run")
@click.argument("step", required=False)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run ends.")
@click.option("--records", is_flag=True, help="Print the records of the run's log instead.")
@json_option
def logs(run: str, step: str | None, follow: bool, records: bool, as_json: bool) -> None:
    """Print what a run's agents and commands wrote, attempt by attempt."""
    client = connect()
    steps = client.get(run_path(run))["steps"]
    if step is not None and step not in steps:
        raise NotFound(f'The run has no step "{step[:80]}".{did_you_mean(step, steps)}')
    if follow:
        client.on_outage = lambda: say(OUTAGE, err=True)
    log = _Log(client, run, step)
    items = _records(log, follow) if records else _output(log, follow)
    if as_json and not follow:
        print_json({"records": list(items), "next": None} if records else {"output": list(items)})
    elif as_json or records:
        for item in items:
            click.echo(to_json(item) if as_json else in_full(item))
    else:
        _print_output(items)


class _Log:
    """A place in a run's log, of which only one step may be wanted."""

    def __init__(self, client: Client, run: str, step: str | None) -> None:
        self.client, self.run, self.step = client, run, step
        self.seen = 0
        self.ended = False

    def read_on(self) -> Iterator[Answer]:
        for record in records_after(self.client, self.run, self.seen):
            self.seen = record["n"]
            if record["type"] in ("run.ended", "run.retried"):
                self.ended = record["type"] == "run.ended"
            if self.step in (None, record.get("step")):
                yield record

    def wait(self) -> None:
        self.client.get(run_path(self.run), after=self.seen)


def _records(log: _Log, follow: bool) -> Iterator[Answer]:
    yield from log.read_on()
    while follow and not log.ended:
        log.wait()
        yield from log.read_on()


def _output(log: _Log, follow: bool) -> Iterator[Answer]:
    """Pieces of text, each with its attempt. An attempt's first piece may be empty."""
    visits: dict[str, int] = {}
    tries: Counter[str] = Counter()
    queued: dict[str, _Attempt] = {}
    offsets: dict[_Attempt, int | None] = {}  # of the attempts that may have more
    on_cluster: dict[str, _Attempt] = {}  # in its queue, so they have no output yet
    nodes: dict[_Attempt, Answer] = {}
    while True:
        for record in log.read_on():
            match record:
                case {"type": "visit.started", "step": step}:
                    visits[step], tries[step] = record["visit"], 0
                case {"type": "attempt.queued", "step": step} if record["job"]["kind"] != "action":
                    tries[step] += 1
                    queued[step] = _Attempt(step, visits[step], tries[step])
                case {"type": "attempt.started", "step": step, "executor": _} if step in queued:
                    on_cluster[step] = queued.pop(step)
                case {"type": "attempt.started", "step": step} if step in queued:
                    offsets[queued.pop(step)] = None
                case {"type": "step.noted", "step": step, "node": node} if step in on_cluster:
                    offsets[on_cluster[step]], nodes[on_cluster.pop(step)] = None, {"node": node}
                case {"type": "attempt.ended", "step": step} if step in on_cluster:
                    offsets[on_cluster.pop(step)] = None  # it may have run for a moment, unseen
        for attempt in list(offsets):
            yield from (piece | nodes.get(attempt, {}) for piece in _drain(log, attempt, offsets))
        if not follow or (log.ended and not offsets):
            return
        if offsets:
            time.sleep(_POLL_SECONDS)
        else:
            log.wait()


def _drain(log: _Log, attempt: _Attempt, offsets: dict[_Attempt, int | None]) -> Iterator[Answer]:
    path = run_path(log.run, "steps", attempt.step, "output")
    while True:
        offset = offsets[attempt]
        piece = log.client.get(path, visit=attempt.visit, attempt=attempt.attempt, offset=offset)
        offsets[attempt] = piece["offset"]
        if piece["text"] or offset is None:
            yield attempt._asdict() | {"text": piece["text"]}
        if piece["done"]:
            del offsets[attempt]
        if piece["offset"] == (offset or 0):
            return


def _print_output(pieces: Iterable[Answer]) -> None:
    current, mid_line = None, False
    for piece in pieces:
        node = f" · on {line(piece['node'])}" if "node" in piece else ""
        header = f"── {line(piece['step'])} · visit {piece['visit']} · attempt {piece['attempt']}{node} ──"
        if header != current:
            click.echo("\n" * mid_line + click.style(header, fg="cyan", bold=True))
            current, mid_line = header, False
        if text := plain(piece["text"]):
            click.echo(text, nl=False)
            mid_line = not text.endswith("\n")
    if mid_line:
        click.echo()
    if current is None:
        say("No agent or command has started. --records prints what did happen.", err=True)
