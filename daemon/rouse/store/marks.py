"""Single values that the database keeps about itself."""

from rouse.store.database import Source

PUT = "INSERT OR REPLACE INTO marks VALUES (?, ?)"

LINEAGE = "lineage"
STRIPPED = "stripped"  # the seq up to which events have lost their bodies
FILE = "file:"  # and a path in state_dir: what a backup carries


async def lineage(db: Source) -> str:
    """Empty in an original, and new in each copy.

    It is added to the machine's boot id, so that a copy takes the attempts that its original ordered for
    those of an earlier boot, and never starts them.
    """
    rows = await db.rows("SELECT value FROM marks WHERE name = ?", (LINEAGE,))
    return f"+{rows[0][0]}" if rows else ""


async def stripped(db: Source) -> int:
    rows = await db.rows("SELECT value FROM marks WHERE name = ?", (STRIPPED,))
    return int(rows[0][0]) if rows else 0
