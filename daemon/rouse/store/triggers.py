"""What triggers remember: active and queued keys, the counts that end loops, and cron's next ticks."""

from collections.abc import Collection
from typing import NamedTuple

import msgspec

from rouse.core.triggers import Firing, Guard, GuardKind
from rouse.core.values import encode
from rouse.store.database import Source
from rouse.store.transaction import Transaction

_FIRING = msgspec.json.Decoder(Firing)


async def holder(db: Source, workflow: str, key: str) -> str | None:
    """An active run with this key. A retry can make it more than one."""
    rows = await db.rows("SELECT run FROM trigger_runs WHERE workflow = ? AND key = ?", (workflow, key))
    return str(rows[0][0]) if rows else None


async def hold(tx: Transaction, workflow: str, key: str, run: str) -> None:
    await tx.rows("INSERT OR IGNORE INTO trigger_runs VALUES (?, ?, ?)", (workflow, key, run))


async def let_go(tx: Transaction, workflow: str, key: str, run: str) -> None:
    await tx.rows("DELETE FROM trigger_runs WHERE workflow = ? AND key = ? AND run = ?", (workflow, key, run))


async def holders(db: Source) -> dict[str, tuple[str, str]]:
    """The workflow and key of each run."""
    rows = await db.rows("SELECT run, workflow, key FROM trigger_runs")
    return {run: (workflow, key) for run, workflow, key in rows}


async def dequeue(tx: Transaction, workflow: str, key: str) -> Firing | None:
    query = "DELETE FROM trigger_queue WHERE workflow = ? AND key = ? RETURNING firing"
    rows = await tx.rows(query, (workflow, key))
    return _FIRING.decode(rows[0][0]) if rows else None


def enqueue(tx: Transaction, workflow: str, firing: Firing) -> None:
    tx.queue("INSERT INTO trigger_queue VALUES (?, ?, ?)", (workflow, firing.key, encode(firing).decode()))


async def queued(db: Source) -> list[tuple[str, str]]:
    """Each workflow and key, oldest first."""
    return await db.rows("SELECT workflow, key FROM trigger_queue ORDER BY rowid")


async def guards(db: Source, workflow: str, wanted: Collection[tuple[GuardKind, str]]) -> list[Guard]:
    """Those that were never stored are at zero."""
    rows = await db.rows(
        """
        SELECT guards.* FROM json_each(?) AS asked CROSS JOIN trigger_guards AS guards
        WHERE workflow = ?
            AND kind = json_extract(asked.value, '$[0]') AND name = json_extract(asked.value, '$[1]')
        """,
        (encode(list(wanted)).decode(), workflow),
    )
    found = {row[1:3]: Guard(*row) for row in rows}
    return [found.get(each) or Guard(workflow, *each) for each in wanted]


def put_guard(tx: Transaction, guard: Guard) -> None:
    tx.queue("INSERT OR REPLACE INTO trigger_guards VALUES (?, ?, ?, ?, ?, ?)", guard)


async def drop_guard(tx: Transaction, guard: Guard) -> None:
    await tx.rows("DELETE FROM trigger_guards WHERE workflow = ? AND kind = ? AND name = ?", guard[:3])


async def pauses(db: Source, now: int) -> list[Guard]:
    rows = await db.rows(
        "SELECT * FROM trigger_guards INDEXED BY trigger_guards_paused WHERE paused IS NOT NULL ORDER BY at"
    )
    return [guard for row in rows if (guard := Guard(*row).as_of(now)).paused]


class Tick(NamedTuple):
    workflow: str
    schedule: str
    due: int | None
    last: str | None = None


async def ticks(db: Source) -> dict[tuple[str, str], Tick]:
    return {row[:2]: Tick(*row) for row in await db.rows("SELECT * FROM cron_ticks")}


async def next_ticks(db: Source, limit: int) -> list[Tick]:
    rows = await db.rows("SELECT * FROM cron_ticks WHERE due IS NOT NULL ORDER BY due LIMIT ?", (limit,))
    return [Tick(*row) for row in rows]


async def put_tick(tx: Transaction, tick: Tick) -> None:
    await tx.rows("INSERT OR REPLACE INTO cron_ticks VALUES (?, ?, ?, ?)", tick)


async def drop_tick(tx: Transaction, workflow: str, schedule: str) -> None:
    await tx.rows("DELETE FROM cron_ticks WHERE workflow = ? AND schedule = ?", (workflow, schedule))
