import re
import shutil
import sqlite3
from contextlib import closing
from importlib import resources

import pytest

from rouse.store import database
from rouse.store.database import UnusableDatabase, migrations, open_writer


async def upgrade(path):
    async with open_writer(path):
        pass


def schema(path):
    with closing(sqlite3.connect(path)) as db:
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_schema")}
        return db.execute("PRAGMA user_version").fetchone()[0], tables


def test_scripts_are_numbered_from_one_with_no_gap_and_leave_the_transaction_alone():
    names = sorted(file.name for file in (resources.files("rouse.store") / "migrations").iterdir())
    assert [re.sub(r"_[a-z_]+\.sql$", "", name) for name in names] == [
        f"{n + 1:04}" for n in range(len(names))
    ]
    assert names[:2] == ["0001_runs_and_events.sql", "0002_triggers_and_checks.sql"]
    for script in migrations():
        assert not re.search(r"(?im)^\s*(BEGIN|COMMIT|ROLLBACK|VACUUM|PRAGMA)\b", script)


@pytest.mark.parametrize("crashed", [False, True])
async def test_a_newer_database_is_refused_byte_for_byte(daemon, tmp_path, crashed):
    (state := daemon.folder / "state").mkdir()
    await upgrade(newer := tmp_path / "newer.db")
    with closing(sqlite3.connect(newer)) as db:
        db.execute(f"PRAGMA user_version = {len(migrations()) + 1}")
        if crashed:  # only the log knows of the new version
            shutil.copy(newer, state / "rouse.db")
            shutil.copy(f"{newer}-wal", state / "rouse.db-wal")
    if not crashed:
        shutil.copy(newer, state / "rouse.db")
    before = {path: path.read_bytes() for path in state.iterdir()}
    for command in (["serve"], ["backup", tmp_path / "copy"]):
        result = daemon.cli(*command, timeout=60)
        assert result.returncode != 0
        assert "newer Rouse" in result.stderr
        assert {path: path.read_bytes() for path in before} == before


async def test_pending_scripts_apply_together_or_not_at_all(tmp_path, monkeypatch):
    await upgrade(path := tmp_path / "rouse.db")
    version, tables = schema(path)
    scripts = [*migrations(), "CREATE TABLE one (a);", "CREATE TABLE two (a); DROP TABLE missing;"]
    monkeypatch.setattr(database, "migrations", lambda: scripts)
    with pytest.raises(UnusableDatabase, match="missing"):
        await upgrade(path)
    assert schema(path) == (version, tables)
    scripts[-1] = "CREATE TABLE two (a);"
    await upgrade(path)
    assert schema(path) == (version + 2, tables | {"one", "two"})
