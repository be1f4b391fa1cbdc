import asyncio
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial

import pytest

from rouse.core import limits, stimuli
from rouse.core.errors import Conflict, NotFound
from rouse.core.events import Event
from rouse.core.jobs import Report
from rouse.engine import retention
from rouse.engine.folders import Folders
from rouse.processes.workspaces import Clone, Workspaces
from tests.support.daemon import eventually
from tests.support.github import read
from tests.support.parts import program

QUICK = "steps: {only: {}}"
SHA, OTHER = "a" * 40, "b" * 40


def query(rig, sql):
    with closing(sqlite3.connect(rig.database)) as db:
        return [value for (value,) in db.execute(sql)]


def runs(rig):
    return query(rig, "SELECT id FROM runs ORDER BY id")


def filled(rig):
    tables = query(rig, "SELECT name FROM sqlite_schema WHERE type = 'table'")
    return {table: count for table in tables if (count := query(rig, f"SELECT count(*) FROM {table}")[0])}


async def keep(rig, events="30d", runs="90d"):
    rig.configure(f'[retention]\nevents = "{events}"\nruns = "{runs}"')
    await rig.restart()


def folder_of(rig, name, kind="runs"):
    (folder := rig.config.state_dir / kind / name).mkdir(parents=True)
    return folder


def age(rig, *paths):
    for path in paths:
        os.utime(path, (rig.clock() / 1000,) * 2)


def status(sha):
    repository = {"full_name": "acme/app", "name": "app", "owner": {"login": "acme"}}
    return read(
        "status",
        {"id": 1, "sha": sha, "state": "success", "context": "lint", "repository": repository},
        guid=sha,
    )


async def test_in_the_end_only_the_newest_event_is_left(rig):
    await rig.define("on: [{event: {source: ci, type: go}}]\nsteps: {only: {run: [x]}}", "triggered")
    await rig.emit("go", "a")
    await rig.finish("only", "failure")
    await rig.deliver(status(SHA))
    await rig.define("state: {text: {input: string}}\nsteps: {only: {}}")
    entry = rig.engine.world.catalog.find("flow")
    held, _ = await rig.engine.start_run(entry, {"text": "x" * 20_000}, "key")
    assert {"snapshots", "start_keys", "trigger_guards", "facts"} <= filled(rig).keys()
    await rig.advance("89d")
    assert len(runs(rig)) == 2
    await rig.advance("3d")
    with pytest.raises(NotFound):
        await rig.show(held.run.id)
    await rig.advance("90d")
    assert filled(rig) == {"events": 1, "event_subjects": 2, "marks": 1}

    newest = rig.engine.world.cursor
    await rig.restart()
    assert (await rig.emit("other")).seq == newest + 1
    assert (await rig.engine.start_run(entry, {"text": "y"}, "key"))[1]


async def test_an_id_outlasts_its_body_and_the_space_is_used_again(rig):
    events = [Event(f"n{n}", "ci", "done", (f"s{n}",), None, {"text": "x" * 900}) for n in range(500)]
    await asyncio.gather(*map(rig.engine.record_event, events))
    await rig.emit("first", id="late")
    await rig.start(QUICK)
    await rig.advance("29d")
    await rig.emit("newer")
    assert len(await rig.events()) == 504
    await rig.advance("3d")
    assert [event["type"] for event in await rig.events()] == ["newer"]
    assert query(rig, "SELECT DISTINCT source FROM events") == ["ci"]
    assert query(rig, "PRAGMA freelist_count")[0] > 100
    assert await rig.emit("first", id="late") is None
    with pytest.raises(Conflict):
        await rig.emit("other", id="late")
    await rig.advance("150d")
    assert await rig.emit("other", id="late")


async def test_a_wait_still_finds_what_came_since_its_cause_began(rig):
    await keep(rig, events="1d")
    await rig.emit("done", "earlier")
    run = await rig.start("""
        steps:
          cause: {sleep: 5d}
          hear: {needs: [cause], wait: {event: {source: ci, type: done, since: cause}}, timeout: 1h}
    """)
    await rig.emit("done", "wanted")
    await rig.emit("noise")
    await rig.advance("4d")
    assert [event["subject"] for event in await rig.events(type="done")] == ["wanted"]
    await rig.advance("1d")
    assert await rig.status(run) == "succeeded"
    await rig.advance("1d")
    assert await rig.events(type="done") == []


async def test_a_paused_run_keeps_its_events_and_a_listening_one_keeps_none(rig):
    await keep(rig, events="1d")
    await rig.start("steps: {hear: {wait: {event: {source: ci, type: never}}, timeout: 6d}}", "listening")
    await rig.emit("noise")
    run = await rig.start("""
        steps:
          work: {run: [x]}
          hear: {needs: [work], wait: {event: {source: ci, type: done}}, timeout: 1h}
    """)
    await rig.ask(run, stimuli.Pause())
    await rig.finish("work")
    await rig.emit("done")
    await rig.emit("last")
    await rig.advance("4d")
    assert await rig.events(type="noise") == []
    await rig.ask(run, stimuli.Resume())
    assert await rig.status(run) == "succeeded"


async def test_a_child_stays_while_its_parent_is_active(rig):
    await keep(rig, runs="1d")
    await rig.define(QUICK, "child")
    await rig.start("steps: {call: {workflow: child}, rest: {needs: [call], sleep: 3d}}")
    await rig.advance("2d23h")
    assert len(runs(rig)) == 2
    await rig.advance("2d")
    assert runs(rig) == []


async def test_a_finished_run_stays_while_an_attempt_is_alive(rig):
    await keep(rig, runs="1d")
    dead = asyncio.Event()

    async def stubborn(order, stop):
        await dead.wait()
        return Report(outcome="failure")

    rig.worker.perform, rig.worker.is_waiting = stubborn, lambda order: not dead.is_set()
    run = await rig.start("steps: {work: {run: [x]}}")
    await rig.ask(run, stimuli.Cancel("No longer needed"))
    await rig.advance("3d")
    assert runs(rig) == [run]
    dead.set()
    await rig.advance("2d")
    assert runs(rig) == []


async def test_facts_stay_while_their_commit_is_watched(rig):
    await keep(rig, events="1d")
    for sha in (SHA, OTHER):
        await rig.deliver(status(sha))
    await rig.advance("1h")
    await rig.start(
        f"steps: {{ci: {{wait: {{checks: {{repo: acme/app, sha: {SHA}, require: [lint, test]}}}}, timeout: 4d}}}}"
    )
    await rig.advance("3d")
    assert query(rig, "SELECT scope FROM facts") == [f"@{SHA}"]
    await rig.advance("2d")
    assert query(rig, "SELECT scope FROM facts") == []


async def test_a_paused_run_finds_the_ci_that_ended_long_before_its_wait(rig):
    await keep(rig, events="1d")
    run = await rig.start(f"""
        steps:
          push: {{run: [x]}}
          ci: {{needs: [push], wait: {{checks: {{repo: acme/app, sha: {SHA}, require: [lint]}}}}, timeout: 1h}}
    """)
    await rig.ask(run, stimuli.Pause())
    await rig.finish("push")
    await rig.deliver(status(SHA))
    await rig.advance("3d")
    await rig.ask(run, stimuli.Resume())
    await rig.advance("10m")
    assert await rig.status(run) == "succeeded"


async def test_a_paused_trigger_stays_paused(rig):
    await rig.define("on: [{event: {source: ci, type: go}}]\nsteps: {only: {run: [x]}}")
    for _ in range(limits.TRIGGER_FAILURES):
        await rig.emit("go")
        await rig.finish("only", "failure")
    await rig.advance("100d")
    await rig.emit("go")
    assert runs(rig) == []


async def test_what_the_same_batch_takes_up_is_not_removed(rig):
    failed = await rig.start("steps: {work: {run: [x]}}")
    await rig.finish("work", "failure")
    await rig.define(QUICK, "other")
    entry, writer = rig.engine.world.catalog.find("other"), rig.engine.writer

    async def both(batch):
        await batch.decide(failed, stimuli.Retry())
        batch.start(entry, {})
        await retention._remove_definitions(batch, {entry.digest}, (entry.digest,), "")
        return await retention._remove_runs(batch, [failed], rig.clock() + 1)

    assert await writer.submit(both) == ([], [])
    await rig.restart()
    assert [await rig.status(run) for run in runs(rig)] == ["running", "succeeded"]


async def test_a_crash_after_the_rows_leaves_neither_files_nor_a_long_log(rig):
    run = await rig.start("steps: {spin: {max_visits: 600, next: spin, catch: {exhausted: end}}}")
    assert filled(rig)["records"] > 1000
    folder = folder_of(rig, run)
    await rig.engine.writer.submit(partial(retention._remove_runs, ids=[run], before=rig.clock() + 1))
    await rig.restart()
    rig.engine.retention.folders = Folders(rig.config)
    await rig.advance("2m")
    assert not folder.exists()
    assert not {"records", "removed_runs"} & filled(rig).keys()


async def test_only_old_folders_that_nothing_needs_are_removed(rig):
    await keep(rig, runs="1d")
    run = await rig.start("steps: {rest: {sleep: 5d}}")
    workspaces = Workspaces(rig.config)
    used, unused = (
        folder_of(rig, workspaces.mirror(url).path.name, "mirrors") for url in ("/used", "/unused")
    )
    active, stray, foreign = (folder_of(rig, name) for name in (run, "0" * 12, "lost+found"))
    await workspaces.save(Clone(run=run, url="/used", branch="b", base="main", base_commit=SHA, start=SHA))
    age(rig, used, unused, active, stray, foreign)
    await rig.advance("2d")
    assert stray.exists(), "rehearsal must delete no file"

    rig.engine.retention.folders = Folders(rig.config)
    age(rig, recent := folder_of(rig, "1" * 12))
    await rig.advance("12h")
    assert set(rig.config.state_dir.glob("*/*")) == {used, active, foreign, recent}
    await rig.advance("4d")
    assert set(rig.config.state_dir.glob("*/*")) == {foreign}


async def test_the_operators_own_folders_in_runs_and_mirrors_stay(rig):
    await keep(rig, runs="1d")
    theirs = {folder_of(rig, "baseline"), folder_of(rig, "2026"), folder_of(rig, "linux.git", "mirrors")}
    left = [folder_of(rig, name, "mirrors") for name in ("new-a1b2c3_4", "gone-" + "0" * 16)]
    age(rig, *theirs, *left)
    rig.engine.retention.folders = Folders(rig.config)
    await rig.advance("2d")
    assert set(rig.config.state_dir.glob("*/*")) == theirs


def test_whatever_an_agent_left_goes_and_no_link_is_followed(tmp_path):
    folder, outside = tmp_path / "run", tmp_path / "outside"
    for each in (folder / "closed/inner", folder / "-rf \n*", outside):
        each.mkdir(parents=True)
        (each / os.fsdecode(b"\xff")).touch(0o400)
    os.mkfifo(folder / "pipe")
    (folder / "closed/inner/link").symlink_to(outside)
    (link := tmp_path / "link").symlink_to(outside)
    subprocess.run(["mkdir", "-p", "deep/" * 1500], cwd=folder, check=True)
    for each, mode in ((folder / "closed/inner", 0o500), (folder / "closed", 0), (outside, 0o500)):
        each.chmod(mode)
    code = "import pathlib, sys; from rouse.engine.folders import _remove; _remove(map(pathlib.Path, sys.argv[1:]))"
    unprivileged = [program("bwrap"), "--dev-bind", "/", "/", "--cap-drop", "ALL"]  # modes then bind root too
    subprocess.run([*unprivileged, sys.executable, "-c", code, folder, link], check=True)
    assert list(tmp_path.iterdir()) == [outside]
    assert (outside.stat().st_mode & 0o777, len(list(outside.iterdir()))) == (0o500, 1)


def test_a_daemon_takes_up_a_shorter_retention_and_removes_output(daemon):
    daemon.define("steps: {say: {run: [echo, hello]}}")
    run = daemon.start().run()
    daemon.until(run, "succeeded")
    assert (folder := daemon.folder / "state/runs" / run).exists()
    daemon.configure(tables='[retention]\nruns = "1ms"')
    daemon.reload()
    assert eventually(lambda: daemon.logged("retention.swept"))[0]["runs"] == 1
    assert not folder.exists()
    assert daemon.get("/api/runs")["total"] == 0
