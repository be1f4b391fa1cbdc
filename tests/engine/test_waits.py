"""Event waits, approvals, `any` and sleep."""

import asyncio

import pytest

from rouse.core import stimuli
from rouse.core.errors import Conflict, Invalid
from rouse.core.events import Event
from rouse.core.limits import HOUR
from rouse.engine import announce
from rouse.store import subscriptions

DONE = "steps: {done: {wait: {event: {source: ci, type: done}}, timeout: 1h}}"

GATE = """
    state: {risk: {last: {one_of: [low, high]}}}
    steps:
      build: {run: [a]}
      gate: {needs: [build], wait: {approval: Ship it?}, writes: [risk], timeout: 2d, catch: {rejected: build}}
"""


async def test_a_waiting_run_holds_no_task_and_says_what_it_waits_for(rig):
    tasks = len(asyncio.all_tasks())
    run = await rig.start(DONE)
    assert len(asyncio.all_tasks()) == tasks
    await rig.advance("20m")
    shown = await rig.show(run)
    assert shown["activity"] == "Waiting for ci done, gives up in 40m"
    step = shown["steps"]["done"]
    assert step["wait"]["event"]["type"] == "done"
    assert (step["listening_since"], step["deadline"]) == (
        "2027-01-04T09:00:00.000Z",
        "2027-01-04T10:00:00.000Z",
    )


async def test_where_sees_state_as_it_was_when_the_wait_began(rig):
    run = await rig.start("""
        state: {want: {last: integer, initial: 1}}
        steps:
          done: {wait: {event: {source: ci, type: [done, ended], where: event.data.n == state.want}}, timeout: 1h}
          change: {sleep: 1s, set: {want: 2}}
    """)
    await rig.advance("1s")
    await rig.emit("done", n=2)
    await rig.emit("ended", n=1)
    ignored, woke = [event["effects"] for event in await rig.events(source="ci")]
    assert "event.data.n == state.want" in ignored[0]["reason"]
    assert woke == [{"kind": "woke", "workflow": "flow", "run": run, "step": "done"}]


async def test_every_matching_wait_hears_an_event_and_events_take_effect_in_order(rig):
    await rig.define("""
        steps:
          one: {wait: {event: {source: ci, type: tick}}, timeout: 1h}
          also: {wait: {event: {source: ci, type: tick}}, timeout: 1h}
          two: {needs: [one], wait: {event: {source: ci, type: tick}}, timeout: 1h}
    """)
    entry = rig.engine.world.catalog.find("flow")
    # All in one batch.
    *started, _, _ = await asyncio.gather(
        *(rig.engine.start_run(entry, {}) for _ in range(2)),
        *(rig.engine.record_event(Event(id, "ci", "tick")) for id in "ab"),
    )
    for held, _ in started:
        steps = (await rig.show(held.run.id))["steps"]
        assert [step["result"]["id"] for step in steps.values()] == ["a", "a", "b"]


@pytest.mark.parametrize(("late", "outcome"), [(0, "success"), (1, "timeout")])
async def test_the_deadline_decides_however_late_the_alarm_is(rig, late, outcome):
    run = await rig.start(DONE)
    rig.clock.now += HOUR + late
    await rig.emit("done")
    assert (await rig.show(run))["steps"]["done"]["outcome"] == outcome


async def test_since_hears_what_came_while_its_cause_ran_but_nothing_twice(rig):
    await rig.emit("done", "x", id="too-early")
    run = await rig.start("""
        state: {heard: {list: string}}
        steps:
          push: {run: [a]}
          done:
            needs: [push]
            wait: {event: {source: ci, type: done, subject: x, since: push}}
            set: {heard: "${{ result.id }}"}
            timeout: 1h
            next: done
    """)
    await rig.emit("done", "y", id="other")
    await rig.emit("done", "x", id="first")
    await rig.emit("done", "x", id="second")
    await rig.restart()
    await rig.finish("push")
    await rig.emit("done", "x", id="third")
    assert (await rig.show(run))["state"]["heard"] == ["first", "third"]
    assert [event["id"] for event in await rig.events(source="ci") if event["effects"]] == ["first", "third"]


async def test_since_looks_through_many_events_that_do_not_match(rig):
    run = await rig.start("""
        steps:
          push: {run: [a]}
          done: {needs: [push], wait: {event: {source: ci, type: done, where: event.data.n == 450, since: push}}, timeout: 1h}
    """)
    await asyncio.gather(
        *(rig.engine.record_event(Event(str(n), "ci", "done", data={"n": n})) for n in range(500))
    )
    await rig.finish("push")
    assert (await rig.show(run))["steps"]["done"]["result"]["id"] == "450"


@pytest.mark.parametrize("winner", ["success", "stop", "patience"])
async def test_any_has_one_winner_and_leaves_no_subscription(rig, winner):
    run = await rig.start("""
        steps:
          race:
            wait:
              any:
                green: {event: {source: ci, type: success}}
                stop: {event: {source: ci, type: stop}}
                patience: {sleep: 10m}
            timeout: 1h
            catch: {any: continue}
          after: {needs: [race], run: [a]}
    """)
    await (rig.advance("10m") if winner == "patience" else rig.emit(winner))
    shown = await rig.show(run)
    assert shown["steps"]["race"]["outcome"] == winner
    assert await subscriptions.all_rows(rig.stage.queries.db) == []
    await rig.emit("success")
    await rig.emit("stop")
    assert (await rig.show(run))["records"] == shown["records"]


async def test_an_answer_belongs_to_one_visit(rig):
    run = await rig.start(GATE)
    with pytest.raises(Conflict, match="not waiting"):
        await rig.answer(run, "gate")
    await rig.finish("build")
    await rig.answer(run, "gate", approved=False, comment="Not yet")
    await rig.finish("build")
    with pytest.raises(Conflict, match="now on visit 2"):
        await rig.answer(run, "gate", visit=1, updates={"risk": "low"})
    with pytest.raises(Invalid, match=r"updates\.risk"):
        await rig.answer(run, "gate", visit=2, updates={"risk": "none"})

    await rig.answer(run, "gate", visit=2, comment="Fine", updates={"risk": "low"})

    shown = await rig.show(run)
    assert (shown["state"], shown["steps"]["gate"]["result"]) == (
        {"risk": "low"},
        {"by": "ada", "comment": "Fine"},
    )


async def test_an_answer_after_the_deadline_is_refused_even_before_the_alarm(rig):
    run = await rig.start(GATE)
    await rig.finish("build")
    rig.clock.now += 49 * HOUR
    with pytest.raises(Conflict, match="timeout"):
        await rig.answer(run, "gate", updates={"risk": "low"})


async def test_rouse_reports_on_its_runs_and_nobody_else_may(rig):
    await rig.define(GATE, "gated")
    watcher = await rig.start(
        "steps: {down: {wait: {event: {source: rouse, type: run.failed, subject: gated}}, timeout: 7d}}"
    )
    await rig.restart()
    run = await rig.start(name="gated")
    await rig.finish("build")
    await rig.advance("2d")
    told = [event["type"] for event in await rig.events(subject=run)]
    assert told == ["step.succeeded", "approval.requested", "step.failed", "run.failed"]
    assert (await rig.show(watcher))["steps"]["down"]["result"]["data"]["run"] == run
    with pytest.raises(Invalid, match="Only Rouse"):
        await rig.emit("run.failed", source="rouse")


async def test_comments_count_only_from_trusted_people_unless_told_otherwise(rig):
    run = await rig.start("""
        steps:
          strict: {wait: {event: {source: github, type: issue_comment.created}}, timeout: 1h}
          open: {wait: {event: {source: github, type: issue_comment.created, from: anyone}}, timeout: 1h}
    """)
    await rig.emit("issue_comment.created", source="github", trusted=True, own=True)
    assert await rig.steps(run) == {"strict": "waiting", "open": "waiting"}
    await rig.emit("issue_comment.created", source="github", trusted=False, actor="mallory")
    assert await rig.steps(run) == {"strict": "waiting", "open": "succeeded"}
    assert "github.trusted" in str((await rig.events(source="github"))[1]["effects"])


async def test_recorded_at_never_decreases(rig):
    first = await rig.emit("a")
    rig.clock.now -= HOUR
    await rig.restart()
    assert (await rig.emit("b")).recorded_at == first.recorded_at


async def test_a_run_keeps_the_definition_it_started_with(rig):
    run = await rig.start("output: old\n" + DONE)
    await rig.define("output: new\nsteps: {other: {}}")
    await rig.restart()
    await rig.ask(run, stimuli.Resume())
    await rig.emit("done")
    assert (await rig.show(run))["output"] == "old"


@pytest.mark.parametrize(
    ("type", "warned"),
    [("issues.labelled", ['Did you mean "issues.labeled"?']), ("repository_dispatch.mine", [])],
)
async def test_a_type_that_github_does_not_send_is_warned_of(rig, type, warned):
    await rig.define(DONE.replace("source: ci, type: done", f"source: github, type: {type}"))
    assert [each.rpartition(". ")[2] for each in rig.engine.world.catalog.find("flow").warnings] == warned


@pytest.mark.parametrize(("approved", "outcome"), [(True, "override"), (False, "rejected")])
async def test_a_rejection_is_never_taken_for_an_approval_inside_any(rig, approved, outcome):
    run = await rig.start("""
        steps:
          gate:
            wait: {any: {green: {event: {source: ci, type: done}}, override: {approval: Ship anyway?}}}
            timeout: 1h
            catch: {override: continue}
          ship: {needs: [gate], run: [a]}
    """)
    await rig.answer(run, "gate", approved=approved)
    assert (await rig.show(run))["steps"]["gate"]["outcome"] == outcome
    assert rig.working() == (["ship"] if approved else [])


SEQUENCE = """
    steps:
      deploy: {run: [a]}
      other: {run: [a]}
      begun: {needs: [deploy], wait: {event: {source: ci, type: begun, since: deploy}}, timeout: 1h}
      between: {needs: [begun]}
      live: {needs: [%s], wait: {event: {source: ci, type: live}}, timeout: 1h}
"""


@pytest.mark.parametrize(
    ("needs", "types", "status"),
    [
        ("begun", ["begun", "live"], "succeeded"),
        ("between", ["begun", "live"], "succeeded"),
        ("begun", ["live", "begun"], "waiting"),
        ("begun, other", ["begun", "live"], "waiting"),
    ],
)
async def test_a_wait_that_a_past_event_makes_eligible_hears_the_next(rig, needs, types, status):
    run = await rig.start(SEQUENCE % needs)
    for type in types:
        await rig.emit(type)
    await rig.finish("other")
    await rig.finish("deploy")
    assert (await rig.steps(run))["live"] == status


async def test_a_wait_that_a_past_event_makes_eligible_loses_nothing_to_a_pause(rig):
    run = await rig.start("""
        steps:
          a: {wait: {event: {source: ci, type: a}}, timeout: 1h}
          b: {needs: [a], wait: {event: {source: ci, type: b}}, timeout: 1h}
          c: {needs: [b], wait: {event: {source: ci, type: c}}, timeout: 1h}
    """)
    await rig.ask(run, stimuli.Pause())
    for type in "abc":
        await rig.emit(type)
    await rig.ask(run, stimuli.Resume())
    assert await rig.status(run) == "succeeded"


async def test_no_value_or_comment_reaches_the_log_through_an_error(rig):
    mistyped = await rig.start("""
        state: {n: {last: integer}}
        steps: {done: {wait: {event: {source: ci, type: done}}, timeout: 1h, set: {n: "${{ result.data.n }}"}}}
    """)
    await rig.emit("done", n='a "PROSE" value')
    rejected = await rig.start("steps: {gate: {wait: {approval: Ship it?}, timeout: 1h}}")
    await rig.answer(rejected, "gate", approved=False, comment="PROSE")
    for run in (mistyped, rejected):
        assert "PROSE" in (await rig.show(run))["error"]
        held = await rig.stage.queries.held(run)
        ends = [held.run.ended, *(step.last for step in held.run.steps.values())]
        errors = [announce._line(record, held.run)[2]["error"] for record in ends]
        assert errors[0]
        assert "PROSE" not in str(errors)


async def test_the_rejection_of_a_later_entry_can_be_caught(rig):
    run = await rig.start("""
        steps:
          gate:
            wait: {any: {quiet: {sleep: 30m}, early: {approval: Go now?}}}
            timeout: 1h
            catch: {early: continue, rejected: end}
    """)
    await rig.answer(run, "gate", approved=False)
    assert await rig.status(run) == "succeeded"
