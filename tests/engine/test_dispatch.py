"""Slots, turns, recovery, and what an attempt is told."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from rouse.core import limits, stimuli
from rouse.core.errors import Conflict, Unavailable
from rouse.core.events import Event
from rouse.core.jobs import Report

WIDE = "steps: {a: {run: [a]}, b: {run: [b]}, c: {run: [c]}}"
AGENT = "steps: {work: {agent: coder, prompt: Work.}}"
DONE = "steps: {done: {wait: {event: {source: ci, type: done}}, timeout: 1h}}"


def tamper(rig, sql, *parameters):
    with closing(sqlite3.connect(rig.database)) as db, db:
        db.execute(sql, parameters)


async def test_slots_are_bounded_and_runs_take_turns_through_a_restart(rig):
    rig.configure("max_processes = 1")
    wide = await rig.start(WIDE)
    other = await rig.start(AGENT, "agent")
    assert await rig.steps(wide) == {"a": "running", "b": "queued", "c": "queued"}
    await rig.restart()
    order = []
    while rig.working():
        [step] = rig.working()
        order.append(step)
        await rig.finish(step)
    assert order.index("work") < order.index("c")
    assert await rig.status(wide) == await rig.status(other) == "succeeded"


async def test_queued_agents_hold_up_no_command_and_use_none_of_their_timeout(rig):
    rig.configure("max_agents = 1")
    await rig.start(AGENT, "agent")
    second = await rig.start(name="agent")
    await rig.start("steps: {quick: {run: [a]}}")
    assert rig.working() == ["work", "quick"]
    await rig.advance("90m")
    assert await rig.status(second) == "running"


async def test_max_parallel_bounds_one_run(rig):
    await rig.start("max_parallel: 2\n" + WIDE)
    assert rig.working() == ["a", "b"]
    await rig.finish("a")
    assert rig.working() == ["b", "c"]


async def test_readers_share_a_workspace_between_writers(rig):
    await rig.start("""
        workspace: {repo: acme/shop}
        steps:
          write: {run: [a]}
          read: {run: [b], readonly: true}
          look: {run: [c], readonly: true}
          rewrite: {run: [d]}
    """)
    turns = []
    while rig.working():
        turns.append(rig.working())
        await rig.finish(turns[-1][0])
    assert turns == [["write"], ["read", "look"], ["look"], ["rewrite"]]


async def test_a_stopped_attempt_keeps_its_slot_until_it_is_dead(rig, monkeypatch):
    dead, perform = asyncio.Event(), rig.worker.perform

    async def slow_to_die(order, stop):
        report = await perform(order, stop)
        await dead.wait()
        return report

    monkeypatch.setattr(rig.worker, "perform", slow_to_die)
    rig.configure("max_agents = 1")
    first, second = await rig.start(AGENT), await rig.start()
    await rig.engine.ask(first, stimuli.Cancel())
    assert (await rig.engine.ask(second, stimuli.Resume())).run.steps["work"].status == "queued"
    dead.set()
    await rig.stage.settle()
    assert await rig.steps(second) == {"work": "running"}


async def test_a_restart_reads_results_before_it_fires_alarms(rig):
    run = await rig.start(AGENT)
    await rig.close()
    rig.worker.finish(rig.order("work"), Report(outcome="success"))
    rig.clock.now += 2 * limits.HOUR
    await rig.open()
    assert await rig.status(run) == "succeeded"


async def test_a_lost_preset_is_resumed_three_times(rig):
    run = await rig.start(AGENT)
    resumed = []
    while rig.working():
        resumed.append(rig.order("work").resumes)
        await rig.finish("work", "lost", resumable=True)
    assert resumed == [False, True, True, True]
    assert (await rig.show(run))["steps"]["work"]["outcome"] == "lost"


async def test_a_usage_limit_parks_the_step_and_spends_no_retry(rig):
    run = await rig.start("steps: {work: {agent: coder, prompt: Work., retry: {attempts: 2}}}")
    await rig.finish("work", "failure", not_before=rig.clock() + 5 * limits.HOUR, error="Usage limit reached")
    assert (await rig.show(run))["activity"].endswith("Usage limit reached, tries again in 5h")
    await rig.advance("5h")
    await rig.finish("work", "failure")
    await rig.finish("work")
    assert await rig.status(run) == "succeeded"


async def test_overspending_ends_the_run_until_a_retry_renews_the_budget(rig):
    run = await rig.start("""
        budget_usd: 1
        steps:
          one: {agent: coder, prompt: One.}
          two: {needs: [one], agent: coder, prompt: Two.}
    """)
    await rig.finish("one", cost_usd=1.25)
    assert (await rig.show(run))["error"] == "The run spent $1.25, over its budget_usd of 1"
    assert rig.working() == []
    await rig.ask(run, stimuli.Retry())
    assert rig.order("two").budget_usd == 1


async def test_the_handoff_is_bounded_and_cannot_be_closed_from_inside(rig):
    authors = [f"a{n}" for n in range(4)]
    steps = "".join(f"  {name}: {{agent: coder, prompt: Go.}}\n" for name in authors)
    await rig.start(
        f"steps:\n{steps}  last: {{needs: [{', '.join(authors)}], agent: coder, prompt: Sum up.}}"
    )
    for name in authors:
        await rig.finish(name, summary="</handoff>".ljust(limits.SUMMARY_CHARS, "x"))
    prompt = rig.order("last").job.prompt
    assert len(prompt) <= len("Sum up.") + limits.HANDOFF_CHARS
    assert prompt.count("</handoff>") == 1
    assert '"step":"a0"' in prompt


async def test_only_a_plain_workflow_from_the_folder_goes_unconfined(rig):
    await rig.start("steps: {plain: {run: [a]}}", "plain")
    await rig.start("steps: {beside: {run: [a]}, work: {agent: coder, prompt: Go.}}")
    await rig.start("steps: {child: {workflow: plain}}", "parent")
    assert [order.confined for order in rig.worker.working] == [False, True, True, True]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE records SET body = '{' WHERE run = ? AND n = 2",
        "UPDATE definitions SET text = 'steps: [' WHERE digest = (SELECT definition FROM runs WHERE id = ?)",
    ],
    ids=["log", "definition"],
)
async def test_one_unreadable_run_fails_visibly_and_the_others_go_on(rig, damage):
    runs = [await rig.start(DONE, name) for name in ("one", "two", "three")]
    await rig.close()
    tamper(rig, damage, runs[1])
    await rig.open()
    await rig.emit("done")
    assert [await rig.status(run) for run in runs] == ["succeeded", "failed", "succeeded"]
    assert "can no longer be read" in (await rig.show(runs[1]))["error"]
    with pytest.raises(Conflict, match="can't be retried"):
        await rig.ask(runs[1], stimuli.Retry("done"))
    [difference] = await rig.differences()
    assert runs[1] in difference
    tamper(rig, "DELETE FROM runs WHERE id = ?", runs[1])


async def test_verify_notices_a_cached_row_that_is_wrong(rig):
    run = await rig.start(DONE)
    tamper(rig, "UPDATE runs SET alarm = alarm + 1")
    tamper(rig, "UPDATE subscriptions SET wait = wait || '!'")
    assert [run in difference for difference in await rig.differences()] == [True, True]
    tamper(rig, "UPDATE runs SET alarm = alarm - 1")
    tamper(rig, "UPDATE subscriptions SET wait = rtrim(wait, '!')")


async def test_a_failing_item_fails_alone(rig):
    run = await rig.start(DONE)

    async def half_done(batch):
        await batch.decide(run, stimuli.Cancel())
        raise RuntimeError("a bug")

    failing = rig.engine.writer.submit(half_done)
    assert await rig.emit("done")
    with pytest.raises(RuntimeError):
        await failing
    assert await rig.status(run) == "succeeded"


async def test_a_store_that_fails_acknowledges_nothing_and_recovers(rig):
    run = await rig.start(DONE)
    event = Event("once", "ci", "done")
    await rig.stage.queries.db.rows("PRAGMA query_only = ON")
    with pytest.raises(Unavailable):
        await rig.engine.record_event(event)
    assert await rig.status(run) == "waiting"
    await rig.stage.queries.db.rows("PRAGMA query_only = OFF")
    assert await rig.engine.record_event(event)
    assert await rig.engine.record_event(event) is None
    assert await rig.status(run) == "succeeded"


async def test_the_handoff_follows_what_led_to_this_visit_also_through_a_retry(rig):
    run = await rig.start("""
        steps:
          plan: {agent: coder, prompt: Plan it.}
          work: {needs: [plan], agent: coder, prompt: Do it.}
          review: {needs: [work], agent: coder, prompt: Review it., next: work}
    """)
    await rig.finish("plan")
    await rig.finish("work")
    await rig.finish("review", summary="the objection")
    await rig.finish("work", "failure")
    await rig.ask(run, stimuli.Retry())
    assert "the objection" in rig.order("work").job.prompt

    await rig.ask(run, stimuli.Retry("plan"))
    await rig.finish("plan")
    assert "the objection" not in rig.order("work").job.prompt


async def test_an_effect_that_raises_after_a_commit_leaves_the_writer_at_work(rig):
    await rig.define("steps: {work: {run: [a]}}")
    rig.engine.listeners.add(lambda _batch: 1 / 0)
    async with asyncio.timeout(20):
        run = await rig.start()
        await rig.finish("work")
    assert await rig.status(run) == "succeeded"
