"""Limits and faults that span a run, its children or its whole log."""

import sqlite3
from contextlib import closing

import pytest

from rouse.core import limits, stimuli
from rouse.store.runs import RunFilter
from tests.support.rig import Rig

LEAF = "steps: {work: {run: [a]}}"


async def count(rig, status=None):
    return (await rig.stage.queries.runs(RunFilter(status), None, 1))["total"]


async def test_nested_runs_are_counted_across_a_restart_and_afresh_after_a_retry(rig, monkeypatch):
    monkeypatch.setattr(limits, "NESTED_RUNS", 6)
    await rig.define("steps: {a: {}}", "leaf")
    await rig.define("steps: {each: {workflow: leaf, for_each: [1, 2, 3]}}", "middle")
    flow = "steps: {a: {workflow: middle, for_each: [1, 2]}, nap: {needs: [a], sleep: 1m}%s}"
    within = await rig.start(flow % "")
    over = await rig.start(flow % ", b: {needs: [nap], workflow: middle}")
    await rig.restart()
    await rig.advance("1m")
    assert await rig.status(within) == "succeeded"
    assert "started over 6 runs" in (await rig.show(over))["error"]
    assert await count(rig, "running") == 0
    await rig.ask(over, stimuli.Retry())
    assert await rig.status(over) == "succeeded"
    assert await rig.stage.queries.db.rows("SELECT * FROM nested_runs") == []


async def test_a_workflow_that_multiplies_itself_ends(rig, monkeypatch):
    monkeypatch.setattr(limits, "NESTED_RUNS", 300)
    run = await rig.start(f"steps: {{each: {{workflow: flow, for_each: {list(range(20))}}}}}")
    assert "started over 300 runs" in (await rig.show(run))["error"]
    assert await count(rig, "running") == 0
    assert await count(rig) < 1000


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE definitions SET text = '[' WHERE digest = (SELECT definition FROM runs WHERE id = ?)",
        "UPDATE records SET body = '{' WHERE run = ? AND n = 2",
    ],
    ids=["workflow", "log"],
)
async def test_a_parent_that_cannot_be_read_takes_its_children_with_it(tmp_path, damage):
    rig = Rig(tmp_path)
    await rig.open()
    try:
        await rig.define(LEAF, "leaf")
        run = await rig.start("steps: {each: {workflow: leaf, for_each: [1, 2]}}")
        first, second = (await rig.show(run))["steps"]["each"]["children"]
        await rig.close()
        with closing(sqlite3.connect(rig.database)) as db, db:
            db.execute(damage, [run])
        (tmp_path / "workflows/flow.yaml").unlink()
        await rig.open()
        await rig.finish("work", run=first)
        assert [await rig.status(each) for each in (run, first, second)] == [
            "failed",
            "succeeded",
            "cancelled",
        ]
        assert rig.working() == []
    finally:
        await rig.close()


async def test_a_queued_process_takes_a_freed_place_before_a_new_child(rig):
    await rig.define(LEAF, "leaf")
    await rig.start("""
        max_parallel: 1
        steps:
          each: {workflow: leaf, for_each: [1, 2, 3]}
          nap: {sleep: 1m}
          own: {needs: [nap], run: [a]}
    """)
    await rig.advance("1m")
    for step in ("work", "own", "work", "work"):
        assert rig.working() == [step]
        await rig.finish(step)


async def test_a_log_that_outgrows_its_limit_ends_the_run_until_a_retry(rig, monkeypatch):
    monkeypatch.setattr(limits, "LOG", limits.MIB)
    run = await rig.start(
        """
        state: {large: {input: string}}
        steps: {ask: {wait: {approval: "${{ state.large }}"}, timeout: 1m, catch: {timeout: ask}, next: end}}
        """,
        large="x" * 250_000,
    )
    await rig.advance("3m")
    assert await rig.status(run) == "waiting"
    await rig.advance("1m")
    assert "log grew past the limit" in (await rig.show(run))["error"]
    await rig.ask(run, stimuli.Retry())
    assert await rig.status(run) == "waiting"
