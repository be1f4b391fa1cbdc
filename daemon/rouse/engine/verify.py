"""Folds every log again from its first record, and compares the result with the rows cached from it."""

from collections import Counter, defaultdict
from typing import NamedTuple

from rouse.core import fold
from rouse.core.values import detached
from rouse.engine.checks import waits_of
from rouse.engine.loader import Loader, row_of
from rouse.store import checks as stored_checks
from rouse.store import runs as stored_runs
from rouse.store import subscriptions
from rouse.store import triggers as stored_triggers
from rouse.store.database import Reader, StoreError
from rouse.store.runs import RunFilter, RunRow
from rouse.store.subscriptions import SubscriptionRow

type _Watched = tuple[str, int, int, str]  # step, visit, attempt, entry


class Verified(NamedTuple):
    runs: int
    records: int
    differences: list[str]


async def verify(db: Reader) -> Verified:
    await db.rows("BEGIN")  # one view of the database, while the daemon goes on writing
    try:
        return await _verify(db)
    finally:
        await db.rows("ROLLBACK")


async def _verify(db: Reader) -> Verified:
    loader, length = Loader(), 0
    differences: list[str] = []
    counts: Counter[tuple[str, str]] = Counter()
    subscribed: defaultdict[str, set[SubscriptionRow]] = defaultdict(set)
    for subscription in await subscriptions.all_rows(db):
        subscribed[subscription.run].add(subscription)
    watched: defaultdict[str, set[_Watched]] = defaultdict(set)
    for watch in await stored_checks.all_watches(db):
        watched[watch.run].add((watch.step, watch.visit, watch.attempt, watch.entry))
    keys = await stored_triggers.holders(db)
    before = None
    while rows := await stored_runs.newest(db, RunFilter(), before, 500):
        before = rows[-1].id
        for row in rows:
            counts[row.workflow, row.status] += 1
            length += row.length
            cached = subscribed.pop(row.id, set()), watched.pop(row.id, set()), keys.pop(row.id, None)
            try:
                found = await _compare(db, loader, row, *cached)
            except StoreError:
                raise
            except Exception as error:
                found = [f"its log can't be folded: {type(error).__name__}: {error}"]
            differences += (f"run {row.id}: {difference}" for difference in found)
    differences += (f"run {run}: it has subscriptions but no row" for run in subscribed)
    differences += (f"run {run}: it watches CI but has no row" for run in watched)
    differences += (f"run {run}: it holds a trigger's key but has no row" for run in keys)
    if await stored_runs.counts(db) != counts:
        differences.append("the counts of runs by workflow and status differ from the runs")
    return Verified(counts.total(), length, differences)


async def _compare(
    db: Reader,
    loader: Loader,
    row: RunRow,
    subscribed: set[SubscriptionRow],
    watched: set[_Watched],
    key: tuple[str, str] | None,
) -> list[str]:
    workflow = await loader.workflow(db, row.definition)
    run = fold.fold(workflow.channels, await stored_runs.log(db, row.id))
    differences = [
        f"{field} is {cached!r}, but its log gives {folded!r}"
        for field, cached, folded in zip(RunRow._fields, row, row_of(workflow, run), strict=True)
        if cached != folded
    ]
    if subscribed != subscriptions.rows_of(run, run.active):
        differences.append("its stored subscriptions differ from those that its log gives")
    waits = {
        (name, run.steps[name].visit, run.steps[name].attempt, entry)
        for name in run.active
        for entry, _ in waits_of(run, name)
    }
    if watched != waits:
        differences.append("its stored watches on CI differ from the waits that its log gives")
    cause = None if run.ended else run.origin.cause
    if key != (cause and (run.workflow, cause.key)):
        differences.append("the trigger's key that it holds differs from what its log gives")
    stored = (await stored_runs.load(db, [row.id]))[row.id]
    if snapshot := stored.decode_snapshot():
        resumed = fold.fold_onto(workflow.channels, snapshot, stored.decode_tail())
        if detached(resumed.standalone()) != detached(run.standalone()):
            differences.append("its snapshot differs from the fold of its log")
    return differences
