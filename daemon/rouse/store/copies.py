"""Copies of the database, for backup and restore. These calls block, so the daemon makes none of them."""

import secrets
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from rouse.core.errors import RouseError
from rouse.store import marks
from rouse.store.database import UnusableDatabase, check_version


class Copy:
    """A database that nobody else has open."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def count_runs(self) -> int:
        return int(self._connection.execute("SELECT count(*) FROM runs").fetchone()[0])

    def unfinished_runs(self) -> list[str]:
        """Those that are active, or that a retry is likely to take up."""
        return [run for (run,) in self._connection.execute("SELECT id FROM runs WHERE status != 'succeeded'")]

    def carry(self, files: Mapping[str, bytes]) -> None:
        self._connection.executemany(marks.PUT, [(marks.FILE + name, body) for name, body in files.items()])

    def take_files(self) -> dict[str, bytes]:
        query = "DELETE FROM marks WHERE name GLOB ? RETURNING name, value"
        rows = self._connection.execute(query, (f"{marks.FILE}*",))
        return {name.removeprefix(marks.FILE): body for name, body in rows}


@contextmanager
def copying(source: Path, draft: Path) -> Iterator[Copy]:
    """Makes `draft` a checked copy of `source` at one moment. The caller flushes it."""
    try:
        with closing(sqlite3.connect(f"{source.absolute().as_uri()}?mode=ro", uri=True)) as original:
            [(version,)] = original.execute("PRAGMA user_version")
            check_version(source, version)
            if not (version and original.execute("PRAGMA table_info(marks)").fetchall()):
                raise UnusableDatabase(f"{source} is not a database of Rouse's. Check the path.")
            draft.touch(0o600, exist_ok=False)
            # One read transaction. SQLite's stepwise backup would start over at each write.
            original.execute("VACUUM INTO CAST(? AS TEXT)", (bytes(draft.absolute()),))
        with closing(sqlite3.connect(draft)) as copy, copy:
            [(verdict,)] = copy.execute("PRAGMA integrity_check(1)")
            if verdict != "ok":
                raise sqlite3.DatabaseError(verdict)
            copy.execute(marks.PUT, (marks.LINEAGE, secrets.token_hex(6)))
            yield Copy(copy)
    except sqlite3.OperationalError as error:
        raise RouseError(
            f"Can't copy {source}: {error}. Check the free space and the permissions at both ends."
        ) from None
    except sqlite3.DatabaseError as error:
        raise UnusableDatabase(f"{source} is damaged: {error}. Restore an earlier backup.") from None
