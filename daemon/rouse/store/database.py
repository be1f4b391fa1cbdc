"""Opening the database, and bringing its schema up to date."""

import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib import resources
from pathlib import Path
from typing import Any, Protocol

import aiosqlite

from rouse.core.errors import RouseError

type Row = tuple[Any, ...]

StoreError = sqlite3.Error

_BUSY_SECONDS = 2  # well inside the 10 s in which GitHub wants an answer


class UnusableDatabase(RouseError):
    pass


class Source(Protocol):
    async def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]: ...


class Reader:
    def __init__(self, connection: aiosqlite.Connection) -> None:
        self.connection = connection

    async def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        # One call, and no half-read cursor left to hold up checkpoints.
        return await self.connection.execute_fetchall(sql, parameters)  # type: ignore[return-value]


def migrations() -> list[str]:
    """Their scripts in order. A database's `user_version` is how many it has had."""
    folder = resources.files("rouse.store") / "migrations"
    scripts = sorted((file for file in folder.iterdir() if file.name.endswith(".sql")), key=lambda f: f.name)
    return [script.read_text(encoding="utf-8") for script in scripts]


@asynccontextmanager
async def open_writer(path: Path | str) -> AsyncIterator[aiosqlite.Connection]:
    """The one connection that writes. Its first write begins a transaction."""
    if Path(f"{path}-wal").exists():
        # Closing a connection that can write would fold this log into a database that is then refused.
        async with _connect(path, f"{Path(path).absolute().as_uri()}?mode=ro", uri=True):
            pass
    async with _connect(path, path, isolation_level="IMMEDIATE") as (connection, version):
        scripts = migrations()
        try:
            await connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                "PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 33554432;"
            )
            if version < len(scripts):
                upgrade = "\n".join(scripts[version:])
                await connection.executescript(
                    f"BEGIN IMMEDIATE; {upgrade}\nPRAGMA user_version = {len(scripts)}; COMMIT;"
                )
        except sqlite3.Error as error:
            raise unusable(path, error) from None
        yield connection


@asynccontextmanager
async def open_reader(path: Path) -> AsyncIterator[Reader]:
    """A connection of its own, which sees only what is committed."""
    async with _connect(
        path, f"{path.absolute().as_uri()}?mode=ro", uri=True, isolation_level=None
    ) as opened:
        connection, version = opened
        if version < len(migrations()):
            raise UnusableDatabase(f"{path} is from an older Rouse. Start `rouse serve` once to upgrade it.")
        yield Reader(connection)


@asynccontextmanager
async def _connect(
    path: Path | str, target: Path | str, **options: Any
) -> AsyncIterator[tuple[aiosqlite.Connection, int]]:
    try:
        connection = await aiosqlite.connect(target, timeout=_BUSY_SECONDS, **options)
    except sqlite3.Error as error:
        raise unusable(path, error) from None
    try:
        try:
            [(version,)] = await connection.execute_fetchall("PRAGMA user_version")
        except sqlite3.Error as error:
            raise unusable(path, error) from None
        check_version(path, version)
        yield connection, version
    finally:
        await connection.close()


def check_version(path: Path | str, version: int) -> None:
    if version > len(migrations()):
        raise UnusableDatabase(
            f"{path} was written by a newer Rouse (format {version}; this one reads up to "
            f"{len(migrations())}). Upgrade Rouse, or restore a backup that this version made."
        )


def unusable(path: Path | str, error: sqlite3.Error) -> UnusableDatabase:
    remedy = "Check that it exists, its permissions and the disk."
    if not isinstance(error, sqlite3.OperationalError):
        remedy = "Restore it from a backup."
    elif _is_locked(error):
        remedy = "Close the program that is writing to it."
    return UnusableDatabase(f"Can't open {path}: {error}. {remedy}")


def is_outage(error: Exception) -> bool:
    """A full disk, a lock or damage: the trouble of the store, and not of what was being stored."""
    return type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError)


def is_damage(error: BaseException | None) -> bool:
    return type(error) is sqlite3.DatabaseError


def _is_locked(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def remedy_for(outage: Exception) -> str:
    if is_damage(outage):
        return "The database is damaged: stop Rouse, and restore a backup."
    if _is_locked(outage):
        return "Close the program that is writing to the database, and send this again."
    return "Check Rouse's disk, and send this again."
