"""Removing what is old. Each call does an amount of work that a webhook can wait behind.

None has an index of its own, which every start and wake would pay for: a sweep pages through the keys.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec

from rouse.core.events import ROUSE, subject_key
from rouse.core.limits import MIB
from rouse.core.values import encode
from rouse.store import marks
from rouse.store.database import Source
from rouse.store.transaction import Transaction

_SCANNED = 500
_RUNS = 100
_RECORDS = 1000
_EVENTS = 100
_SCOPES = 20
_FACTS = 1000
_ROWS = 100
_BYTES = 2 * MIB

_LISTED = "(SELECT value FROM json_each(?))"


def _list(values: Iterable[object]) -> str:
    return encode(list(values)).decode()


def _within[T](most: int, weighed: Iterable[tuple[T, int]]) -> list[T]:
    """The first few, and at least one."""
    taken: list[T] = []
    for each, weight in weighed:
        if (most := most - weight) < 0 and taken:
            break
        taken.append(each)
    return taken


async def finished_runs(db: Source, status: str, after: str) -> list[tuple[str, int]]:
    """A page of ids, each with the time of its last record."""
    query = "SELECT id, updated_at FROM runs INDEXED BY runs_by_status WHERE status = ? AND id > ?"
    return await db.rows(f"{query} ORDER BY id LIMIT {_SCANNED}", (status, after))


class Glance(NamedTuple):
    id: str
    definition: str
    started_at: int
    active: bool


async def all_runs(db: Source, after: str, limit: int = _SCANNED) -> list[Glance]:
    query = "SELECT id, definition, started_at, alarm IS NOT NULL FROM runs WHERE id > ? ORDER BY id LIMIT ?"
    return [Glance(*row) for row in await db.rows(query, (after, limit))]


async def known_runs(db: Source, ids: Collection[str]) -> set[str]:
    return {run for (run,) in await db.rows(f"SELECT id FROM runs WHERE id IN {_LISTED}", (_list(ids),))}


async def remove_runs(
    tx: Transaction, ids: list[str], before: int, spared: Collection[str]
) -> tuple[list[str], list[str]]:
    """Gives those that it removed, and those that it didn't get to. Logs stay, for `remove_records`."""
    rows = await tx.unflushed.rows(
        f"""
        SELECT id, parent, ifnull((SELECT octet_length(body) FROM snapshots WHERE run = runs.id), 0) FROM runs
        WHERE id IN {_LISTED} AND +alarm IS NULL AND updated_at < ? AND NOT alive AND NOT EXISTS (
            SELECT 1 FROM runs AS above WHERE above.id = runs.parent AND above.alarm IS NOT NULL
        ) ORDER BY id
        """,
        (_list(ids[:_RUNS]), before),
    )
    ripe = [(run, size) for run, parent, size in rows if run not in spared and parent not in spared]
    if gone := _within(_BYTES, ripe):
        listed = (_list(gone),)
        await tx.rows(f"INSERT OR IGNORE INTO removed_runs {_LISTED[1:-1]}", listed)
        await tx.rows(f"DELETE FROM runs WHERE id IN {_LISTED}", listed)
        for table in ("snapshots", "start_keys", "spent_workspaces"):
            await tx.rows(f"DELETE FROM {table} WHERE run IN {_LISTED}", listed)
    return gone, [run for run, _ in ripe[len(gone) :]] + ids[_RUNS:]


async def removed_runs(db: Source) -> list[str]:
    """Some whose files or records may be left."""
    return [run for (run,) in await db.rows(f"SELECT run FROM removed_runs LIMIT {_RUNS}")]


async def remove_records(tx: Transaction, ids: Collection[str]) -> bool:
    """Of removed runs. Says whether there may be more."""
    listed = _list(ids)
    rows = await tx.rows(
        f"SELECT run, n, octet_length(body) FROM records WHERE run IN {_LISTED} ORDER BY run, n LIMIT ?",
        (listed, _RECORDS),
    )
    if taken := _within(_BYTES, (((run, n), size) for run, n, size in rows)):
        for run, last in dict(taken).items():
            tx.queue("DELETE FROM records WHERE run = ? AND n <= ?", (run, last))
    if len(taken) < len(rows) or len(rows) == _RECORDS:
        return True
    await tx.rows(f"DELETE FROM removed_runs WHERE run IN {_LISTED}", (listed,))
    return False


async def definitions(db: Source, after: str) -> list[str]:
    query = f"SELECT digest FROM definitions WHERE digest > ? ORDER BY digest LIMIT {_SCANNED}"
    return [digest for (digest,) in await db.rows(query, (after,))]


async def remove_definitions(tx: Transaction, digests: Collection[str]) -> None:
    await tx.rows(f"DELETE FROM definitions WHERE digest IN {_LISTED}", (_list(digests),))


async def oldest_body(db: Source, newest: int) -> int | None:
    """When the oldest event that has a body was recorded, leaving out the one that is `newest`."""
    query = "SELECT recorded_at FROM events WHERE seq > ? AND seq < ? ORDER BY seq LIMIT 1"
    rows = await db.rows(query, (await marks.stripped(db), newest))
    return int(rows[0][0]) if rows else None


async def strip_events(tx: Transaction, before: int, last: int) -> int:
    """Leaves only the ids of events up to seq `last`, and nothing of Rouse's own. Says of how many."""
    db, done = tx.unflushed, await marks.stripped(tx.unflushed)
    rows = await db.rows(
        f"""
        SELECT seq, source, id, digest, recorded_at, iif(json_valid(body), body -> '$[0]', '[]')
        FROM events WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT {_EVENTS}
        """,
        (done, last),
    )
    if not (rows := [row for row in rows if row[4] < before]):
        return 0
    # An UPDATE would leave the pages nearly empty, where no newer event can use them.
    await tx.rows("DELETE FROM events WHERE seq > ? AND seq <= ?", (done, rows[-1][0]))
    for seq, source, id_, digest, recorded_at, subjects in rows:
        if source != ROUSE:
            kept = (seq, source, id_, digest, recorded_at)
            tx.queue("INSERT INTO events VALUES (?, ?, ?, ?, ?, '', NULL, NULL)", kept)
        for subject in msgspec.json.decode(subjects):
            about = (subject_key(source, subject), seq)
            tx.queue("DELETE FROM event_subjects WHERE subject = ? AND seq = ?", about)
    await tx.rows(marks.PUT, (marks.STRIPPED, rows[-1][0]))
    return len(rows)


async def remove_event_ids(tx: Transaction, before: int) -> int:
    rows = await tx.unflushed.rows(
        f"SELECT seq, recorded_at FROM events WHERE seq <= ? ORDER BY seq LIMIT {_EVENTS}",
        (await marks.stripped(tx.unflushed),),
    )
    if old := [seq for seq, recorded_at in rows if recorded_at < before]:
        await tx.rows("DELETE FROM events WHERE seq <= ?", (old[-1],))
    return len(old)


type Scope = tuple[str, str]  # a repository, and a commit or pull request of it


async def scopes(db: Source, after: Scope) -> list[tuple[Scope, int, int]]:
    """A page of them, each with the time of its newest fact and how many it has."""
    rows = await db.rows(
        f"""
        SELECT repo, scope, max(at), count(*) FROM facts WHERE (repo, scope) > (?, ?)
        GROUP BY repo, scope ORDER BY repo, scope LIMIT {_SCOPES}
        """,
        after,
    )
    return _within(_FACTS, ((((repo, scope), at, count), count) for repo, scope, at, count in rows))


async def remove_facts(tx: Transaction, scope: Scope, before: int) -> None:
    """All of a scope or none, since a part would give another verdict."""
    # A watch that doesn't know its commit yet may turn out to need any.
    await tx.rows(
        """
        DELETE FROM facts WHERE repo = ?1 AND scope = ?2
            AND (SELECT max(at) FROM facts WHERE repo = ?1 AND scope = ?2) < ?3
            AND NOT EXISTS (SELECT 1 FROM watches WHERE repo = ?1 AND sha IN (substr(?2, 2), ''))
            AND NOT EXISTS (
                SELECT 1 FROM watches WHERE repo = ?1 AND ?2 GLOB '#*' AND pull = CAST(substr(?2, 2) AS INT)
            )
        """,
        (*scope, before),
    )


async def remove_guards(tx: Transaction, before: int) -> int:
    """A pause stays until a person lifts it, and a count stays while a run may add to it."""
    rows = await tx.unflushed.rows(
        f"""
        SELECT workflow, kind, name FROM trigger_guards AS guard
        WHERE at < ? AND (paused IS NULL OR kind = 'hour') AND NOT EXISTS (
            SELECT 1 FROM trigger_runs WHERE workflow = guard.workflow AND key = guard.name
        ) LIMIT {_ROWS}
        """,
        (before,),
    )
    for row in rows:
        query = "DELETE FROM trigger_guards WHERE workflow = ? AND kind = ? AND name = ? AND at < ?"
        tx.queue(query, (*row, before))
    return len(rows)


async def remove_hooks(tx: Transaction, before: int) -> int:
    """One that still delivers is remembered again at its next delivery."""
    rows = await tx.unflushed.rows(f"SELECT owner, id FROM hooks WHERE since < ? LIMIT {_ROWS}", (before,))
    for row in rows:
        tx.queue("DELETE FROM hooks WHERE owner = ? AND id = ?", row)
    return len(rows)


async def remove_empty_counts(tx: Transaction) -> None:
    await tx.rows("DELETE FROM run_counts WHERE count = 0")
