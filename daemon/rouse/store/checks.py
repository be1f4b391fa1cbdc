"""Facts about CI, and the waits that watch them.

Watches and facts of pull requests are written at once, so that a webhook can look them up with no flush.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import aiosqlite
import msgspec
from msgspec import Struct

from rouse.core.subscriptions import ForChecks
from rouse.core.values import encode
from rouse.store.database import Source
from rouse.store.transaction import Transaction

_PUT_FACT = """
    INSERT INTO facts VALUES (?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET body = merge_facts(body, excluded.body) WHERE body != excluded.body
"""


async def merge_facts_with(connection: aiosqlite.Connection, merge: Callable[[str, str], str]) -> None:
    """SQLite calls `merge` itself, so storing a fact needs no read."""
    await connection.create_function("merge_facts", 2, merge, deterministic=True)


async def put_fact(tx: Transaction, repo: str, scope: str, key: str, body: str, now: int) -> None:
    if scope.startswith("#"):
        await tx.rows(_PUT_FACT, (repo, scope, key, body, now))
    else:
        tx.queue(_PUT_FACT, (repo, scope, key, body, now))


async def facts(db: Source, repo: str, scope: str) -> list[str]:
    rows = await db.rows("SELECT body FROM facts WHERE repo = ? AND scope = ?", (repo, scope))
    return [body for (body,) in rows]


async def open_pulls_of(db: Source, repo: str, sha: str) -> list[int]:
    """Those whose head this commit is or was, oldest first."""
    rows = await db.rows(
        """
        SELECT json_extract(pull.body, '$.number')
        FROM facts AS head INDEXED BY facts_by_head CROSS JOIN facts AS pull USING (repo, scope)
        WHERE head.repo = ? AND head.key = ? AND head.key GLOB 'head:*'
            AND pull.key = 'pull' AND json_extract(pull.body, '$.closed') IS NOT 1
        ORDER BY 1 LIMIT 20
        """,
        (repo, f"head:{sha}"),
    )
    return [number for (number,) in rows]


class Target(NamedTuple):
    """What one survey asks about."""

    repo: str
    sha: str  # empty until the pull request's head is known
    pull: int  # or 0


class Watch(Struct, kw_only=True, omit_defaults=True):
    run: str
    step: str
    entry: str
    visit: int
    attempt: int
    wanted: ForChecks
    target: Target
    began: int
    deadline: int
    due: int
    ask_at: int | None = None
    asked_at: int = 0  # when the last survey began, whether or not it worked
    informed: bool = False  # the stored facts are known not to be left over from long ago
    failures: int = 0  # surveys in a row
    refusals: int = 0
    problem: str | None = None
    news_at: int = 0
    rests_until: int = 0  # news waits until then to be judged
    unfinished: int = 0  # checks: as last judged, and by the news since
    hurried: int = 0  # times that a rest was cut short
    note: str | None = None


_WATCH = msgspec.json.Decoder(Watch)


async def _watches(db: Source, rest: str, *parameters: object) -> list[Watch]:
    watches = []
    for body, due, ask_at in await db.rows(f"SELECT body, due, ask_at FROM watches {rest}", parameters):
        watches.append(watch := _WATCH.decode(body))
        watch.due, watch.ask_at = due, ask_at
    return watches


async def on_commit(db: Source, repo: str, sha: str) -> list[Watch]:
    return await _watches(db, "WHERE repo = ? AND sha = ?", repo, sha)


async def unwatched(db: Source, commits: Collection[tuple[str, str]]) -> set[tuple[str, str]]:
    """Of these repositories' commits."""
    rows = await db.rows(
        """
        SELECT json_extract(value, '$[0]') AS asked_repo, json_extract(value, '$[1]') AS asked_sha
        FROM json_each(?)
        WHERE NOT EXISTS (SELECT 1 FROM watches WHERE repo = asked_repo AND sha = asked_sha)
        """,
        (encode(list(commits)).decode(),),
    )
    return set(rows)


async def on_pull(db: Source, repo: str, number: int) -> list[Watch]:
    return await _watches(db, "WHERE repo = ? AND pull = ?", repo, number)


async def on_target(db: Source, target: Target) -> list[Watch]:
    index = "watches_by_commit" if target.sha else "watches_by_pull"
    return await _watches(db, f"INDEXED BY {index} WHERE repo = ? AND sha = ? AND pull = ?", *target)


async def next_due(db: Source, limit: int) -> list[Watch]:
    return await _watches(db, "ORDER BY due LIMIT ?", limit)


async def next_to_ask(db: Source, but: Collection[Target]) -> Watch | None:
    found = await _watches(
        db,
        """
        WHERE ask_at IS NOT NULL AND json_array(repo, sha, pull) NOT IN (SELECT value FROM json_each(?))
        ORDER BY ask_at LIMIT 1
        """,
        encode(list(but)).decode(),
    )
    return found[0] if found else None


async def all_watches(db: Source) -> list[Watch]:
    return await _watches(db, "")


async def put_watch(tx: Transaction, watch: Watch) -> None:
    await tx.rows(
        "INSERT OR REPLACE INTO watches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (watch.run, watch.step, watch.entry, *watch.target, watch.due, watch.ask_at, encode(watch).decode()),
    )


async def drop_watches(tx: Transaction, run: str, step: str) -> None:
    await tx.rows("DELETE FROM watches WHERE run = ? AND step = ?", (run, step))


async def drop_watch(tx: Transaction, watch: Watch) -> None:
    query = "DELETE FROM watches WHERE run = ? AND step = ? AND entry = ?"
    await tx.rows(query, (watch.run, watch.step, watch.entry))


async def ask_all(tx: Transaction, now: int) -> None:
    await tx.rows("UPDATE watches SET ask_at = ?", (now,))


async def stop_asking(tx: Transaction, now: int) -> None:
    await tx.rows("UPDATE watches SET ask_at = NULL, due = ? WHERE ask_at IS NOT NULL", (now,))
