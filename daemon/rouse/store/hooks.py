"""GitHub's webhooks that have delivered here, and how far each has been caught up."""

from rouse.store.database import Source
from rouse.store.transaction import Transaction


def remember(tx: Transaction, owner: str, hook: int, now: int) -> None:
    tx.queue("INSERT OR IGNORE INTO hooks VALUES (?, ?, ?)", (owner, hook, now))


async def known(db: Source) -> list[tuple[str, int, int]]:
    """Each one's owner, id and `since`."""
    return await db.rows("SELECT owner, id, since FROM hooks")


async def advance(tx: Transaction, owner: str, hook: int, since: int) -> None:
    await tx.rows("UPDATE hooks SET since = max(since, ?) WHERE owner = ? AND id = ?", (since, owner, hook))
