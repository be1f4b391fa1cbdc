"""The index from an event to the runs that may be waiting for it. The core has the last word."""

from collections.abc import Collection
from typing import NamedTuple

from rouse.core.events import Event, subject_key
from rouse.core.run import Run
from rouse.core.subscriptions import ForEvent
from rouse.core.values import encode
from rouse.store.database import Source
from rouse.store.transaction import Transaction


class SubscriptionRow(NamedTuple):
    topic: str
    run: str
    wait: str


def _topic(source: str, type_: str, subject: str) -> str:
    return f"{source}\n{type_}\n{subject}"


def topics_of(event: Event) -> list[str]:
    return [_topic(event.source, event.type, subject) for subject in ("", *event.subject_keys())]


def rows_of(run: Run, steps: Collection[str]) -> set[SubscriptionRow]:
    return {
        SubscriptionRow(
            _topic(each.source, type_, subject_key(each.source, each.subject or "")),
            run.id,
            f"{name}.{run.steps[name].visit}.{entry}",
        )
        for name in steps
        for entry, each in (run.step(name).subscriptions or {}).items()
        if isinstance(each, ForEvent)
        for type_ in each.types
    }


def change(tx: Transaction, before: Run | None, run: Run) -> None:
    if before is None:
        old, new = set(), rows_of(run, run.active)
    else:
        # A step that nothing happened to is the same object in both versions.
        was, now = before.steps, run.steps
        steps = [name for name in before.active | run.active if was.get(name) is not now.get(name)]
        old, new = rows_of(before, steps), rows_of(run, steps)
    for row in old - new:
        tx.queue("DELETE FROM subscriptions WHERE topic = ? AND run = ? AND wait = ?", row)
    for row in new - old:
        tx.queue("INSERT OR IGNORE INTO subscriptions VALUES (?, ?, ?)", row)


def drop_all(tx: Transaction, run: str) -> None:
    """For a run whose log no longer says what it had. This reads the whole table."""
    tx.queue("DELETE FROM subscriptions WHERE run = ?", (run,))


async def subscribers(db: Source, topics: Collection[str]) -> dict[str, list[str]]:
    rows = await db.rows(
        """
        SELECT topic, group_concat(run) FROM subscriptions
        WHERE topic IN (SELECT value FROM json_each(?)) GROUP BY topic
        """,
        (encode(list(topics)).decode(),),
    )
    return {topic: runs.split(",") for topic, runs in rows}


async def any_to(db: Source, source: str) -> bool:
    query = "SELECT 1 FROM subscriptions WHERE topic > ? AND topic < ? LIMIT 1"
    return bool(await db.rows(query, (f"{source}\n", f"{source}\v")))


async def all_rows(db: Source) -> list[SubscriptionRow]:
    return [SubscriptionRow(*row) for row in await db.rows("SELECT topic, run, wait FROM subscriptions")]
