"""State is the fold of the log."""

import dataclasses

import pytest

from rouse.core import decide, limits, stimuli
from rouse.core.draft import Moment
from rouse.core.errors import Invalid
from rouse.core.jobs import Report
from rouse.core.workflow import Router

CHANNELS = """
    title: "Counting for ${{ state.who }}"
    state:
      who: {input: string, default: nobody}
      latest: {last: integer}
      notes: {list: string}
      total: {reduce: current + update, type: integer, initial: 10}
      doubled: {last: integer}
    output: "${{ state.total }}"
    steps:
      one:
        run: [a]
        writes: [latest, notes, total]
        set: {doubled: "${{ state.total * 2 }}"}
      two: {needs: [one], run: [b], writes: [latest, notes, total]}
"""


async def test_each_kind_of_channel_folds_its_updates(rig):
    run = await rig.start(CHANNELS)
    await rig.finish("one", updates={"latest": 1, "notes": "a", "total": 1})
    midway = (await rig.show(run))["records"]
    await rig.finish("two", updates={"latest": 2, "notes": ["b", "c"], "total": 2})
    await rig.restart()

    shown = await rig.show(run)
    assert shown["state"] == {
        "who": "nobody",
        "latest": 2,
        "notes": ["a", "b", "c"],
        "total": 13,
        "doubled": 22,
    }
    assert (shown["title"], shown["output"]) == ("Counting for nobody", 13)
    assert (await rig.stage.queries.held(run, at=midway)).run.state["notes"] == ["a"]


@pytest.mark.parametrize(
    ("updates", "problem"),
    [
        (None, "updates.latest is missing"),
        ([1], "one JSON object"),
        ({"latest": "1", "notes": [], "total": 1}, "updates.latest"),
        ({"latest": 1, "notes": [], "total": 1, "who": "me"}, '"who" is not expected'),
        ({"latest": 1, "notes": "x" * limits.UPDATES, "total": 1}, "limit of 1 MiB"),
    ],
    ids=["missing", "no object", "ill-typed", "undeclared", "too large"],
)
async def test_wrong_updates_fail_the_attempt_and_change_nothing(rig, updates, problem):
    run = await rig.start(CHANNELS)
    before = (await rig.show(run))["state"]
    await rig.finish("one", updates=updates)
    shown = await rig.show(run)
    assert problem in shown["steps"]["one"]["error"]
    assert shown["state"] == before


async def test_a_failing_set_takes_back_the_visits_other_updates(rig):
    run = await rig.start("""
        state: {notes: {list: string}, unset: {last: string}, text: {last: string}}
        steps:
          one: {run: [a], writes: [notes], set: {text: "is ${{ state.unset }}"}, catch: {failure: continue}}
          two: {needs: [one], run: [b], writes: [notes]}
    """)
    await rig.finish("one", updates={"notes": "dropped"})
    await rig.finish("two", updates={"notes": "kept"})
    shown = await rig.show(run)
    assert shown["state"]["notes"] == ["kept"]
    assert "state.unset" in shown["steps"]["one"]["error"]


async def test_a_reducer_that_raises_fails_its_own_run_only(rig):
    await rig.define("""
        state:
          by: {input: integer}
          share: {reduce: current // update, type: integer, initial: 10}
        steps:
          split: {wait: {event: {source: ci, type: go}}, timeout: 1h, set: {share: "${{ state.by }}"}, catch: {any: end}}
    """)
    runs = [await rig.start(by=by) for by in (5, 0, 2)]
    await rig.emit("go")
    assert [await rig.status(run) for run in runs] == ["succeeded", "failed", "succeeded"]
    assert "reducer" in (await rig.show(runs[1]))["error"]


async def test_state_is_held_to_its_limit(rig):
    run = await rig.start("""
        state: {blobs: {list: string}}
        steps: {grow: {run: [a], writes: [blobs], next: grow, max_visits: 20}}
    """)
    while rig.working():
        await rig.finish("grow", updates={"blobs": "x" * 1_000_000})
    shown = await rig.show(run)
    assert (len(shown["state"]["blobs"]), shown["status"]) == (16, "failed")
    assert "limit of 16 MiB" in shown["error"]


async def test_deciding_leaves_the_given_run_as_it_was(rig):
    held = await rig.stage.queries.held(await rig.start(CHANNELS))
    moment = Moment(rig.clock(), 0, lambda: "unused", "")

    def notes_after(note):
        report = Report(outcome="success", updates={"latest": 1, "notes": note, "total": 1})
        return decide.decide(held.workflow, held.run, stimuli.Reported("one", 1, 1, report), moment).run

    first, second = notes_after("a"), notes_after("b")
    assert [run.state["notes"] for run in (held.run, first, second)] == [[], ["a"], ["b"]]
    assert held.run.steps["one"].status == "running"


async def test_a_check_that_crashes_frees_the_slot(rig, monkeypatch):
    rig.configure("max_processes = 1")
    run = await rig.start("state: {n: {last: integer}}\nsteps: {work: {run: [a], writes: [n]}}")
    other = await rig.start()
    channel = rig.engine.world.catalog.find("flow").workflow.channels["n"]
    monkeypatch.setattr(channel.update, "check", lambda *_: 1 / 0)
    await rig.finish("work", updates={"n": 1})
    assert "Step work: ZeroDivisionError" in (await rig.show(run))["error"]
    assert rig.order("work").run == other


async def test_a_router_that_crashes_with_a_refusal_holds_up_no_other_alarm(rig):
    def refuse(_scope):
        raise Invalid("No way.")

    run = await rig.start("steps: {nap: {sleep: 1m, next: end}}")
    steps = rig.engine.world.catalog.find("flow").workflow.steps
    steps["nap"] = dataclasses.replace(steps["nap"], next=Router(refuse, ()))
    other = await rig.start("steps: {nap: {sleep: 1m}}", "other")
    await rig.advance("1m")
    assert "No way." in (await rig.show(run))["error"]
    assert await rig.status(other) == "succeeded"
