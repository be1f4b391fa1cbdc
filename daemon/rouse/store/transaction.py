"""One batch's writes. They are gathered by statement, since each call to SQLite costs a thread switch."""

from collections.abc import Sequence

import aiosqlite

from rouse.store.database import Reader, Row


class Transaction:
    def __init__(self, connection: aiosqlite.Connection) -> None:
        self._connection = connection
        self._queued: dict[str, list[Sequence[object]]] = {}
        self.unflushed = Reader(connection)
        """Reads that don't see what is still queued, for callers that keep track of that themselves."""
        self.uses = 0

    def queue(self, sql: str, parameters: Sequence[object]) -> None:
        """Order is kept only among uses of one statement. Where more matters, use `rows`."""
        self._queued.setdefault(sql, []).append(parameters)
        self.uses += 1

    async def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Reads or writes now, after everything that was queued."""
        await self._flush()
        self.uses += 1
        return await self.unflushed.rows(sql, parameters)

    async def commit(self) -> None:
        await self._flush()
        if self._connection.in_transaction:
            await self._connection.commit()

    async def rollback(self) -> None:
        self._queued.clear()
        await self._connection.rollback()

    async def _flush(self) -> None:
        queued, self._queued = self._queued, {}
        for sql, parameters in queued.items():
            await self._connection.executemany(sql, parameters)
