"""Gives an edited workflow all that happened to a run, and finds where it would first act otherwise."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from rouse.core import records, schedule, stimuli
from rouse.core.errors import RouseError
from rouse.core.fold import fold
from rouse.core.records import Record
from rouse.core.run import Run
from rouse.core.values import Json, detached
from rouse.core.workflow import Workflow
from rouse.rehearsal.history import ALLOWANCE, History, Turn, is_same

_PATH = ("at", "step", "visit", "to", "outcome", "status", "reason", "index")


class Divergence(NamedTuple):
    n: int  # the record's number, from 1
    recorded: Record | None
    now: Record | None
    why: str | None = None  # where no record can say it


class Replayed(NamedTuple):
    records: int
    divergence: Divergence | None
    unchecked: int  # records that the run's own workflow doesn't give again, taken as they are
    state: dict[str, tuple[Json, Json]]  # channels that would end otherwise, as recorded and as now


def replay(
    original: Workflow, log: Sequence[Record], edited: Workflow, *, path_only: bool = False, until: int = 0
) -> Replayed:
    """With `path_only`, prompts, arguments, filters, deadlines and values may differ.

    `until` is the present: a run that hasn't ended has been waiting since its last record.
    """
    history = History(original, log)
    edited = dataclasses.replace(edited, name=history.started.workflow)  # a copy may be named by its file
    run: Run | None = None
    unchecked = 0
    for turn in history.turns():
        recorded = log[turn.start : turn.start + turn.length]
        if turn.cause is None:
            run = history.adopt(edited, run, recorded[0])
            unchecked += 1
            continue
        try:
            turn = _as_it_would_come(original, edited, run, turn)
            run, now, *_ = history.decide(edited, run, turn)
        except RouseError as refusal:
            return Replayed(
                len(log), Divergence(turn.start + 1, recorded[0], None, str(refusal)), unchecked, {}
            )
        if divergence := _compare(log, turn, now, path_only):
            return Replayed(len(log), divergence, unchecked, {})
    assert run
    last = fold(original.channels, log)
    silence = turn._replace(cause=None, at=until, start=len(log), length=0, before=last)
    if (alarm := _as_it_would_come(original, edited, run, silence)).cause:
        now = history.decide(edited, run, alarm).records
        if divergence := _compare(log, alarm, now, path_only):
            return Replayed(len(log), divergence, unchecked, {})
    old, new = detached(dict(last.state)), detached(dict(run.state))
    changed = {name: (value, new[name]) for name, value in old.items() if name in new and value != new[name]}
    return Replayed(len(log), None, unchecked, changed)


def _as_it_would_come(original: Workflow, edited: Workflow, run: Run | None, turn: Turn) -> Turn:
    """A shorter timeout would ring before the turn, and a lower limit would refuse its slot."""
    if run is None or turn.before is None:
        return turn
    alarm, was = schedule.next_alarm(edited, run), schedule.next_alarm(original, turn.before)
    if alarm is not None and was is not None and run.updated_at < alarm < min(was, turn.at):
        return turn._replace(cause=stimuli.Due(), at=alarm, allowance=ALLOWANCE)
    if isinstance(turn.cause, stimuli.Granted) and turn.cause.step not in dict(
        schedule.launchable(edited, run)
    ):
        raise RouseError(f"Step {turn.cause.step} would stay queued.")
    return turn


def _compare(log: Sequence[Record], turn: Turn, now: Sequence[Record], path_only: bool) -> Divergence | None:
    recorded = enumerate(log[turn.start : turn.start + turn.length], turn.start + 1)
    kept = [(n, each) for n, each in recorded if not (path_only and isinstance(each, records.Updated))]
    now = [each for each in now if not (path_only and isinstance(each, records.Updated))]
    for (n, old), new in zip(kept, [*now, None], strict=False):
        if new is None or not (_on_path(old) == _on_path(new) if path_only else is_same(old, new)):
            return Divergence(n, old, new)
    if len(now) > len(kept):
        end = turn.start + turn.length
        return Divergence(end + 1, log[end] if end < len(log) else None, now[len(kept)])
    return None


def _on_path(record: Record) -> list[object]:
    return [type(record), *(getattr(record, field, None) for field in _PATH)]
