import pytest

from rouse.store.database import open_writer
from tests.simulation.search import Counts, search


@pytest.mark.timeout(900)  # shortening a history that fails takes minutes
@pytest.mark.parametrize("seed", range(3))
def test_no_history_breaks_a_promise(seed):
    counts = Counts()
    search(seed, 35, counts)
    assert counts.moves.total() >= 30 * counts.histories
    for kind in ("crash before a commit", "crash after a commit", "reboot", "store_failure", "clock_back"):
        assert counts.moves[kind]
    for kind in ("run.ended", "attempt.ended", "wait.started", "visit.ended timeout", "event emptied"):
        assert any(seen.startswith(kind) for seen in counts.seen)


async def test_each_commit_is_flushed(tmp_path):
    """No crash of a process can show this: only a power cut loses what was written and not flushed."""
    async with open_writer(tmp_path / "rouse.db") as connection:
        assert await connection.execute_fetchall("PRAGMA journal_mode") == [("wal",)]
        assert await connection.execute_fetchall("PRAGMA synchronous") == [(2,)]
