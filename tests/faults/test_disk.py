"""A full disk, and a database that is locked or damaged."""

import errno
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from rouse.processes.reports import FULL_DISK, UNKEPT
from tests.support.daemon import eventually
from tests.support.processes import Bench

GATED = """
state: {gate: {input: string}, script: {input: string}, n: {last: integer}}
steps:
  work:
    run: 'touch "$GATE.$ROUSE_RUN"; until [ -e "$GATE" ]; do sleep 0.02; done; eval "$SCRIPT"'
    env: {GATE: "${{ state.gate }}", SCRIPT: "${{ state.script }}"}
"""
WAITING = "steps: {hear: {wait: {event: {source: ci, type: done}}, timeout: 1h}}"


def fill(disk):
    with (disk / "ballast").open("ab", buffering=0) as file, pytest.raises(OSError) as full:
        while True:
            file.write(bytes(65536))
    assert full.value.errno == errno.ENOSPC
    return (disk / "ballast").unlink


def begin(daemon, *scripts):
    """Runs that are at work, and the function that lets their scripts go on."""
    gate = daemon.folder / "gate"
    runs = [daemon.run(gate=str(gate), script=script) for script in scripts]
    eventually(lambda: all(gate.with_suffix(f".{run}").exists() for run in runs))

    def let_go():
        gate.touch()
        files = [daemon.folder / "state/runs" / run / "work.1.1/status" for run in runs]
        eventually(lambda: all(file.read_text().count("\n") == 2 for file in files))

    return runs, let_go


def stored(daemon):
    return {event["id"] for event in daemon.get("/api/events?source=github&limit=1000")["events"]}


def test_a_full_disk_refuses_misreports_nothing_and_recovers(small_disk, daemon):
    daemon.define(GATED)
    daemon.define("steps: {nap: {sleep: 1s}}", "nap")
    daemon.start()
    scripts = "true", "seq 100000; echo done", 'echo {} >"$ROUSE_OUTPUT"'
    (quiet, loud, writing), let_go = begin(daemon, *scripts)
    nap = daemon.run("nap")
    assert daemon.deliver("ping", {}, guid="before") == 202
    free = fill(small_disk)

    assert {daemon.deliver("ping", {}, guid=f"full-{n}") for n in range(100)} == {503}
    status, answer = daemon.call("POST", "/api/runs", {"workflow": "nap"})
    assert (status, "disk is full" in answer["error"]["message"]) == (503, True)
    let_go()
    assert {daemon.show(run)["status"] for run in (quiet, loud, writing)} == {"running"}

    free()
    assert stored(daemon) == {"before"}
    assert daemon.deliver("ping", {}, guid="full-0") == 202
    daemon.until(nap, "succeeded")
    assert daemon.until(quiet, "succeeded")["steps"]["work"]["result"] == {"summary": "", "exit_code": 0}
    assert daemon.until(loud, "succeeded")["steps"]["work"]["result"]["summary"] == UNKEPT
    assert FULL_DISK in daemon.until(writing, "failed")["error"]
    assert [len(daemon.logged(name)) for name in ("store.failed", "store.recovered", "webhook.refused")] == [
        1,
        1,
        10,
    ]
    assert [
        line["event"]
        for line in daemon.logged()
        if line["level"] == "error" and "store" not in line["event"] and line["run"] != writing
    ] == []
    assert daemon.cli("verify").returncode == 0


def test_a_launch_waits_for_room(small_disk, daemon):
    """The write-ahead log may have room for an order when the disk has none for its attempt."""
    daemon.define("steps: {work: {run: echo done}}")
    daemon.start()
    free = fill(small_disk)
    with (small_disk / "ballast").open("r+b") as ballast:
        ballast.truncate(ballast.seek(0, 2) - 512 * 1024)
    run, cancelled = daemon.run(), daemon.run()
    eventually(lambda: len(daemon.logged("attempt.held")) == 2)
    daemon.call("POST", f"/api/runs/{cancelled}/cancel")
    eventually(lambda: daemon.get(f"/api/runs/{cancelled}/log")["records"][-1]["type"] == "attempt.ended")
    free()
    assert daemon.until(run, "succeeded")["steps"]["work"]["result"]["summary"] == "done"
    assert not (small_disk / "runs" / cancelled).exists()


async def test_an_agent_whose_stream_was_cut_is_resumed(tmp_path):
    bench = Bench(tmp_path)
    files = bench.files(order := bench.agent("coder"))
    files.folder.mkdir(parents=True)
    Path(files.claim).write_text("0 claude\n0 \n")
    Path(files.stdout).write_text('{"type": "result", "res')
    (files.folder / "stdout.unkept").touch()
    report = await bench.perform(order)
    assert (report.outcome, report.resumable, FULL_DISK in report.error) == ("lost", True, True)


def test_a_start_on_a_full_disk_names_the_disk(small_disk, daemon):
    daemon.start().stop()
    fill(small_disk)
    refused = daemon.cli("serve", timeout=30)
    assert (refused.returncode, "the disk" in refused.stderr, "Traceback" in refused.stderr) == (
        1,
        True,
        False,
    )


def test_a_lock_refuses_senders_and_only_delays_results(daemon):
    daemon.define(GATED)
    daemon.start()
    [run], let_go = begin(daemon, "echo done")
    with closing(sqlite3.connect(daemon.folder / "state/rouse.db")) as db, ThreadPoolExecutor() as pool:
        db.execute("BEGIN IMMEDIATE")
        refused = pool.submit(daemon.call, "POST", "/api/events", {"source": "ci", "type": "done"})
        let_go()
        assert daemon.show(run)["status"] == "running"
        status, answer = refused.result()
        assert (status, "Close the program" in answer["error"]["message"]) == (503, True)
    assert daemon.until(run, "succeeded")["steps"]["work"]["result"]["summary"] == "done"


def damage(daemon, table):
    """Overwrites the first page of a table or index, or with None the file's header."""
    path = daemon.folder / "state/rouse.db"
    with closing(sqlite3.connect(path)) as db:
        [(page,)] = (
            db.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", [table]) if table else [(1,)]
        )
        db.execute("PRAGMA user_version = %d" % db.execute("PRAGMA user_version").fetchone())  # noqa: UP031
        assert db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xa5" * 4096)


@pytest.mark.parametrize("table", [None, "runs", "watches_by_ask"])
def test_damage_at_the_start_is_refused_with_its_remedy(daemon, table):
    daemon.start().stop()
    damage(daemon, table)
    refused = daemon.cli("serve", timeout=30)
    assert refused.returncode == 1
    assert "Restore it from a backup" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_damage_that_a_waiting_result_meets_does_not_hang_the_start(daemon):
    daemon.define(GATED)
    daemon.start()
    _, let_go = begin(daemon, "true")
    daemon.stop()
    let_go()
    damage(daemon, "run_counts")
    refused = daemon.cli("serve", timeout=30)
    assert (refused.returncode, "Restore it from a backup" in refused.stderr) == (1, True)


def test_damage_while_running_fails_only_what_touches_it(daemon):
    daemon.define(WAITING)
    daemon.start()
    run = daemon.run()
    damage(daemon, "records")
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(daemon.emit, ["done", "other"] * 40))
    assert statuses == [503, 202] * 40
    for method, path in (("GET", f"/api/runs/{run}"), ("POST", f"/api/runs/{run}/cancel")):
        status, answer = daemon.call(method, path)
        assert (status, "restore a backup" in answer["error"]["message"]) == (503, True)
    assert daemon.get("/api/runs")["runs"][0]["status"] == "waiting"
    assert len(daemon.logged("store.failed")) <= 2
    assert "Restore it from a backup" in daemon.cli("verify").stderr
