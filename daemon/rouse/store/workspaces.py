"""The runs whose clones are yet to be removed."""

from rouse.store.database import Source
from rouse.store.transaction import Transaction


async def mark_spent(tx: Transaction, run: str, length: int) -> None:
    await tx.rows("INSERT OR REPLACE INTO spent_workspaces VALUES (?, ?)", (run, length))


async def next_spent(db: Source) -> tuple[str, int] | None:
    rows = await db.rows("SELECT run, length FROM spent_workspaces LIMIT 1")
    return rows[0] if rows else None


async def forget(tx: Transaction, run: str, length: int) -> None:
    """Unless the run has been retried and has ended again since."""
    await tx.rows("DELETE FROM spent_workspaces WHERE run = ? AND length = ?", (run, length))
