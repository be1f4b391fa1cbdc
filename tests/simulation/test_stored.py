"""Databases that earlier versions wrote. `stored/make.py` says what is in them."""

import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from rouse.core import stimuli
from tests.support.ci import check, runs
from tests.support.rig import Rig

FIRST = Path(__file__).with_name("stored") / "format-3.sql.xz"


@pytest.mark.parametrize("dump", sorted({FIRST, *FIRST.parent.glob("*.xz")}), ids=lambda path: path.name)
async def test_a_stored_database_opens_verifies_and_finishes(tmp_path, dump):
    rig = Rig(tmp_path)
    with closing(sqlite3.connect(rig.database)) as db:
        db.executescript(lzma.decompress(dump.read_bytes()).decode())
        for filename, text in db.execute("SELECT filename, text FROM definitions"):
            (tmp_path / "workflows" / filename).write_text(text)
        [(rig.clock.now,)] = db.execute("SELECT max(updated_at) FROM runs")
        before = dict(db.execute("SELECT id, status FROM runs"))
    await rig.open()
    try:
        assert await rig.differences() == []
        assert {run["id"]: run["status"] for run in await runs(rig)} == before
        assert rig.working() == ["build", "second", "talk.critic", "build", "build"]
        assert await rig.emit("wanted", id="wanted-5", n=5) is None

        await rig.deliver(check("test", id=2))
        await rig.emit("go", laps=60)
        for run in await runs(rig):
            if run["status"] == "paused":
                await rig.ask(run["id"], stimuli.Resume())
            elif run["status"] == "failed":
                await rig.ask(run["id"], stimuli.Retry())
            elif run["workflow"] == "waits":
                await rig.answer(run["id"], "ask")
        for _ in range(2):
            while rig.worker.working:
                order = rig.worker.working[0]
                await rig.finish(order.step, run=order.run, result={"summary": "", "exit_code": 0})
            await rig.advance("1h")

        ends = [await rig.show(run["id"]) for run in await runs(rig)]
        assert [(run["workflow"], run["output"] or run["status"]) for run in ends] == [
            *[("work", 1), ("work", 2)],
            *[("family", "cancelled"), ("work", "cancelled"), ("work", "cancelled")],
            *[("family", [1, 2]), ("work", 1), ("work", 2)],
            *[("python", "succeeded"), ("pair", 2), ("long", 60), ("waits", 2), ("triggered", 5)],
            *[("work", 3), ("work", 4), ("work", 5), ("work", 6)],
            *[("triggered", 6), ("triggered", 9)],
        ]
        assert ends[8]["state"] == {"total": 42}
        assert await rig.differences() == []
    finally:
        await rig.close()
