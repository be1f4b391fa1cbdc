"""Events, in the order of their recording, and what each did."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import msgspec

from rouse.core.events import GITHUB, ROUSE, Event, subject_key
from rouse.core.subscriptions import ForEvent
from rouse.core.values import Json, encode
from rouse.store.database import Row, Source
from rouse.store.transaction import Transaction

_MOST_EFFECTS = 100


class Effect(msgspec.Struct, frozen=True, omit_defaults=True):
    """What an event did to one run or trigger, or why it did nothing."""

    kind: Literal["woke", "started", "queued", "ignored", "more"]
    workflow: str | None = None
    run: str | None = None
    step: str | None = None
    reason: str | None = None


class StoredEvent(NamedTuple):
    event: Event
    effects: list[Effect]


_BODY = msgspec.json.Decoder(tuple[tuple[str, ...], str | None, Json])
_EFFECTS = msgspec.json.Decoder(list[Effect])
_COLUMNS = "events.seq, source, id, recorded_at, type, body, effects"


def _stored(row: Row) -> StoredEvent:
    seq, source, id_, recorded_at, type_, body, effects = row
    event = Event(id_, source, type_, *_BODY.decode(body), seq, recorded_at)
    return StoredEvent(event, _EFFECTS.decode(effects) if effects else [])


def add(tx: Transaction, event: Event, digest: bytes | None, effects: Sequence[Effect]) -> None:
    if len(effects) > _MOST_EFFECTS:
        effects = sorted(effects, key=lambda effect: effect.kind == "ignored")
        effects = [
            *effects[:_MOST_EFFECTS],
            Effect("more", reason=f"and {len(effects) - _MOST_EFFECTS:,} more"),
        ]
    body = encode((event.subjects, event.time, event.data))
    tx.queue(
        "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, CAST(? AS TEXT), CAST(? AS TEXT))",
        (
            event.seq,
            event.source,
            event.id,
            digest,
            event.recorded_at,
            event.type,
            body,
            encode(effects) if effects else None,
        ),
    )
    for subject in event.subject_keys():
        tx.queue("INSERT OR IGNORE INTO event_subjects VALUES (?, ?)", (subject, event.seq))


async def add_effect(tx: Transaction, seq: int, effect: Effect) -> None:
    """For what an event does some time after it came."""
    await tx.rows(
        """
        UPDATE events SET effects = json_insert(ifnull(effects, '[]'), '$[#]', json(?))
        WHERE seq = ? AND json_array_length(ifnull(effects, '[]')) < ?
        """,
        (encode(effect).decode(), seq, _MOST_EFFECTS),
    )


async def position(db: Source) -> tuple[int, int]:
    """The newest event's seq and recorded_at."""
    rows = await db.rows("SELECT seq, recorded_at FROM events ORDER BY seq DESC LIMIT 1")
    return rows[0] if rows else (0, 0)


async def digests(db: Source, keys: Collection[tuple[str, str]]) -> dict[tuple[str, str], bytes]:
    """Of those `(source, id)` that are stored."""
    rows = await db.rows(
        f"""
        SELECT source, events.id, digest FROM json_each(?) AS asked CROSS JOIN events
        WHERE source = json_extract(asked.value, '$[0]') AND events.id = json_extract(asked.value, '$[1]')
            AND source != '{ROUSE}'
        """,
        (encode(list(keys)).decode(),),
    )
    return {(source, id_): digest for source, id_, digest in rows}


async def since(db: Source, wanted: ForEvent, after: int, limit: int) -> list[Event]:
    """The oldest events after `after` that have the subscription's source, type and subject."""
    conditions = "source = ? AND type IN (SELECT value FROM json_each(?)) AND body IS NOT NULL"
    parameters = (after, wanted.source, encode(wanted.types).decode(), limit)
    if wanted.subject is None:
        query = (
            f"SELECT {_COLUMNS} FROM events NOT INDEXED WHERE seq > ? AND {conditions} ORDER BY seq LIMIT ?"
        )
        rows = await db.rows(query, parameters)
    else:
        query = f"""
            SELECT {_COLUMNS} FROM event_subjects AS about CROSS JOIN events USING (seq)
            WHERE subject = ? AND about.seq > ? AND {conditions} ORDER BY about.seq LIMIT ?
        """
        rows = await db.rows(query, (subject_key(wanted.source, wanted.subject), *parameters))
    return [_stored(row).event for row in rows]


class EventFilter(NamedTuple):
    source: str | None = None
    type: str | None = None
    subject: str | None = None


async def newest(db: Source, only: EventFilter, before: int | None, limit: int) -> list[StoredEvent]:
    given = {"source = ?": only.source, "type = ?": only.type}
    clauses = [clause for clause, value in given.items() if value]
    parameters = [value for value in given.values() if value]
    if only.subject:
        clauses.append("seq IN (SELECT seq FROM event_subjects WHERE subject IN (?, ?))")
        parameters += [only.subject, subject_key(GITHUB, only.subject)]
    where = " AND ".join((*clauses, "body IS NOT NULL", "seq < ?"))
    rows = await db.rows(
        f"SELECT {_COLUMNS} FROM events WHERE {where} ORDER BY seq DESC LIMIT ?",
        (*parameters, before or 2**63 - 1, limit),
    )
    return [_stored(row) for row in rows]
