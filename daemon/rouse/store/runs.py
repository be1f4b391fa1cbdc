"""Runs: their definitions, their logs, and the rows cached from those."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec

from rouse.core.records import Record
from rouse.core.run import Run
from rouse.core.values import encode
from rouse.core.workflow import Definition
from rouse.store.database import Source
from rouse.store.transaction import Transaction

_LOG = msgspec.json.Decoder(list[Record])
_RUN = msgspec.json.Decoder(Run)
_PAGE_CHARS = 1_000_000


class RunRow(NamedTuple):
    id: str
    workflow: str
    definition: str
    title: str | None
    parent: str | None
    started_at: int
    updated_at: int
    length: int
    status: str
    needs_person: bool
    activity: str
    until: int | None
    subjects: str  # a line each
    cost_usd: float
    alarm: int | None
    wants: int
    alive: int


_FIXED = RunRow._fields.index("updated_at")
_COLUMNS = ", ".join(RunRow._fields)
_INSERT = f"INSERT INTO runs ({_COLUMNS}) VALUES ({', '.join('?' * len(RunRow._fields))})"
_UPDATE = f"UPDATE runs SET {', '.join(f'{name} = ?' for name in RunRow._fields[_FIXED:])} WHERE id = ?"


class Stored(NamedTuple):
    """A run's snapshot, if it has one, and the records after it. Decoded apart, as either may be damaged."""

    snapshot: bytes
    tail: bytes

    def decode_snapshot(self) -> Run | None:
        return _RUN.decode(self.snapshot) if self.snapshot else None

    def decode_tail(self) -> list[Record]:
        return _LOG.decode(b"[%b]" % self.tail)


def add_definition(tx: Transaction, digest: str, definition: Definition) -> None:
    tx.queue(
        "INSERT OR IGNORE INTO definitions VALUES (?, ?, ?, ?, ?)",
        (digest, definition.format, definition.text, definition.filename, definition.posted),
    )


async def definition(db: Source, digest: str) -> Definition:
    [(format_, text, filename, posted)] = await db.rows(
        "SELECT format, text, filename, posted FROM definitions WHERE digest = ?", (digest,)
    )
    return Definition(format_, text, filename, bool(posted))


def append(tx: Transaction, run: str, length: int, records: Iterable[Record]) -> int:
    """Adds records to a log that has `length` already, and gives their size."""
    size = 0
    for n, record in enumerate(records, length + 1):
        body = encode(record)
        size += len(body)
        tx.queue("INSERT INTO records VALUES (?, ?, CAST(? AS TEXT))", (run, n, body))
    return size


def put_row(tx: Transaction, row: RunRow, *, new: bool) -> None:
    if new:
        tx.queue(_INSERT, row)
    else:
        tx.queue(_UPDATE, (*row[_FIXED:], row.id))


def put_snapshot(tx: Transaction, run: Run) -> int:
    body = encode(run.standalone())
    tx.queue("INSERT OR REPLACE INTO snapshots VALUES (?, ?, CAST(? AS TEXT))", (run.id, run.length, body))
    return len(body)


async def load(db: Source, ids: Collection[str]) -> dict[str, Stored]:
    rows = await db.rows(
        """
        SELECT asked.value, CAST(snapshots.body AS BLOB), (
            SELECT CAST(group_concat(body) AS BLOB) FROM (
                SELECT body FROM records
                WHERE run = asked.value AND n > ifnull(snapshots.length, 0) ORDER BY n
            )
        )
        FROM json_each(?) AS asked CROSS JOIN runs ON runs.id = asked.value
        LEFT JOIN snapshots ON snapshots.run = asked.value
        """,
        (encode(list(ids)).decode(),),
    )
    return {run: Stored(snapshot or b"", tail or b"") for run, snapshot, tail in rows}


async def log(db: Source, run: str, after: int = 0, limit: int = -1) -> list[Record]:
    [(bodies,)] = await db.rows(
        """
        SELECT CAST(group_concat(body) AS BLOB)
        FROM (SELECT body FROM records WHERE run = ? AND n > ? ORDER BY n LIMIT ?)
        """,
        (run, after, limit),
    )
    return Stored(b"", bodies or b"").decode_tail()


async def page(db: Source, run: str, after: int, limit: int) -> list[Record]:
    """The records after `after`. Large ones end the page early, so that it is quick to decode."""
    [(last,)] = await db.rows(
        """
        WITH RECURSIVE page(last, size) AS (
            SELECT ?2, 0 UNION ALL
            SELECT n, size + length(body) FROM page JOIN records ON run = ?1 AND n = last + 1
            WHERE size < ?4 AND last < ?2 + ?3
        )
        SELECT max(last) FROM page
        """,
        (run, after, limit, _PAGE_CHARS),
    )
    return await log(db, run, after, last - after)


def _of_type(*types: str) -> str:
    """A record begins with its type, which spares parsing those of other types."""
    return "(" + " OR ".join(f"""body GLOB '{{"type":"{each}"*'""" for each in types) + ")"


class Outline(NamedTuple):
    """A record without the fields that may be large. SQLite picks it out, away from the loop."""

    n: int
    type: str
    at: int
    step: str | None
    visit: int | None
    status: str | None
    outcome: str | None
    to: str | None
    cost_usd: float | None


async def outline(db: Source, run: str, first: int, last: int) -> list[Outline]:
    paths = ", ".join(f"'$.{name}'" for name in Outline._fields[1:])
    rows = await db.rows(
        f"SELECT n, json_extract(body, {paths}) FROM records WHERE run = ? AND n BETWEEN ? AND ? ORDER BY n",
        (run, first, last),
    )
    return [Outline(n, *msgspec.json.decode(fields)) for n, fields in rows]


async def visit_starts(db: Source, run: str, last: int, limit: int) -> list[int]:
    """The records at which the latest visits began, newest first."""
    rows = await db.rows(
        f"SELECT n FROM records WHERE run = ? AND n <= ? AND {_of_type('visit.started')} "
        "ORDER BY n DESC LIMIT ?",
        (run, last, limit),
    )
    return [n for (n,) in rows]


async def writers(db: Source, run: str, last: int) -> dict[str, tuple[int, str]]:
    """The record and step of each channel's latest update."""
    rows = await db.rows(
        f"""
        SELECT key, n, json_extract(body, '$.step') FROM records JOIN (
            SELECT key, max(n) AS latest FROM records, json_each(body, '$.updates')
            WHERE run = ?1 AND n <= ?2 AND {_of_type("state.updated")} GROUP BY key
        ) ON run = ?1 AND n = latest
        """,
        (run, last),
    )
    return {channel: (n, step) for channel, n, step in rows}


async def latest_visits(db: Source, run: str, last: int, steps: Collection[str]) -> list[tuple[int, Stored]]:
    """For each step, its newest record of each kind that tells what a visit was given and what it wrote."""
    rows = await db.rows(
        f"""
        SELECT n, CAST(body AS BLOB) FROM records WHERE run = ?1 AND n IN (
            SELECT max(n) FROM records
            WHERE run = ?1 AND n <= ?2
                AND {_of_type("visit.started", "attempt.queued", "wait.started", "state.updated")}
                AND json_extract(body, '$.step') IN (SELECT value FROM json_each(?3))
            GROUP BY json_extract(body, '$.step', '$.type', '$.by')
        ) ORDER BY n
        """,
        (run, last, encode(list(steps)).decode()),
    )
    return [(n, Stored(b"", body)) for n, body in rows]


async def row(db: Source, run: str) -> RunRow | None:
    rows = await db.rows(f"SELECT {_COLUMNS} FROM runs WHERE id = ?", (run,))
    return RunRow(*rows[0]) if rows else None


class RunFilter(NamedTuple):
    status: str | None = None
    workflow: str | None = None
    search: str | None = None  # part of a subject, title or id
    needs_person: bool | None = None

    def where(self) -> tuple[str, list[object]]:
        clauses = {
            "status = ?": self.status,
            "workflow = ?": self.workflow,
            "instr(lower(subjects || ' ' || ifnull(title, '') || ' ' || id), lower(?))": self.search,
        }
        given = {clause: value for clause, value in clauses.items() if value}
        person = {True: "needs_person", False: "NOT needs_person", None: "TRUE"}[self.needs_person]
        return " AND ".join((person, *given)), list(given.values())


async def newest(db: Source, only: RunFilter, before: str | None, limit: int) -> list[RunRow]:
    where, parameters = only.where()
    index = "INDEXED BY runs_needing_person" if only.needs_person else ""
    rows = await db.rows(
        f"SELECT {_COLUMNS} FROM runs {index} WHERE {where} AND id < ? ORDER BY id DESC LIMIT ?",
        (*parameters, before or "~", limit),
    )
    return [RunRow(*each) for each in rows]


async def count(db: Source, only: RunFilter) -> int:
    where, parameters = only.where()
    scanned = only.search or only.needs_person is not None
    query = "SELECT count(*) FROM runs" if scanned else "SELECT ifnull(sum(count), 0) FROM run_counts"
    [(total,)] = await db.rows(f"{query} WHERE {where}", parameters)
    return int(total)


async def counts(db: Source) -> dict[tuple[str, str], int]:
    """How many runs there are, by workflow and status."""
    rows = await db.rows("SELECT workflow, status, count FROM run_counts WHERE count != 0")
    return {(workflow, status): number for workflow, status, number in rows}


async def newest_id(db: Source) -> str | None:
    [(run,)] = await db.rows("SELECT max(id) FROM runs")
    return str(run) if run else None


async def next_alarms(db: Source, limit: int) -> list[tuple[str, int]]:
    return await db.rows(
        "SELECT id, alarm FROM runs WHERE alarm IS NOT NULL ORDER BY alarm LIMIT ?", (limit,)
    )


async def busy(db: Source) -> list[tuple[str, int, int]]:
    """Each run that wants or holds a slot: its id, the lanes it wants, and how many it holds."""
    return await db.rows(
        "SELECT id, wants, alive FROM runs INDEXED BY runs_busy WHERE wants + alive > 0 ORDER BY updated_at"
    )


async def active_children(db: Source, run: str) -> list[str]:
    """It reads every active run's row, so it is only for a parent whose log can't say."""
    rows = await db.rows("SELECT id FROM runs WHERE alarm IS NOT NULL AND parent = ?", (run,))
    return [child for (child,) in rows]


async def count_nested(tx: Transaction, run: str) -> int:
    """Counts one more run that is nested under this one, and gives the total."""
    [(total,)] = await tx.rows(
        "INSERT INTO nested_runs VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1 RETURNING count",
        (run,),
    )
    return int(total)


def forget_nested(tx: Transaction, run: str) -> None:
    tx.queue("DELETE FROM nested_runs WHERE run = ?", (run,))


async def start_keys(db: Source, keys: Collection[str]) -> dict[str, tuple[bytes, str]]:
    """The digest and run of each key that is known."""
    rows = await db.rows(
        "SELECT key, digest, run FROM start_keys WHERE key IN (SELECT value FROM json_each(?))",
        (encode(list(keys)).decode(),),
    )
    return {key: (digest, run) for key, digest, run in rows}


def add_start_key(tx: Transaction, key: str, digest: bytes, run: str) -> None:
    tx.queue("INSERT INTO start_keys VALUES (?, ?, ?)", (key, digest, run))
