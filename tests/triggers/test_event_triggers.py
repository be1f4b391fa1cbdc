import sqlite3
from contextlib import closing

import pytest

from rouse.core import limits, stimuli
from rouse.core.errors import NotFound
from rouse.engine import triggers
from rouse.engine.trigger_queries import list_triggers
from rouse.github.trust import marker
from tests.support.ci import check, comment, runs

DEPLOY = """
on:
  - event: {source: ci, type: built, where: event.data.n != 0}
    input: {n: "${{ event.data.n }}"}
    key: "${{ event.subject }}"
    overlap: %s
state: {n: {input: integer}}
steps: {work: {run: ["true"]}}
"""
ANSWER = """
on:
  - event: {source: github, type: issue_comment.created%s}
    input: {comment: "${{ event.data.comment_id }}"}
state: {comment: {input: integer}}
steps: {answer: {}}
"""
REPAIR = """
on:
  - event: {source: github, type: check_run.completed}
    input: {sha: "${{ event.data.sha }}"}
state: {sha: {input: string}}
steps: {repair: {}}
"""


async def effects(rig, source="ci"):
    return [event["effects"] for event in await rig.events(source=source)]


async def kinds(rig):
    return [[effect["kind"] for effect in each] for each in await effects(rig)]


async def last_reason(rig, source="ci"):
    return (await effects(rig, source))[-1][-1]["reason"]


async def resume(rig, key=None):
    return await rig.engine.writer.submit(lambda batch: triggers.resume(batch, "flow", key))


async def test_an_event_starts_one_run_that_its_subject_finds(rig):
    await rig.define(DEPLOY % "queue")
    await rig.emit("built", "shop", id="once", n=1)
    await rig.emit("built", "shop", id="once", n=1)
    await rig.emit("built", "blog", n=0)
    [run] = await runs(rig)
    assert await runs(rig, search="shop") == [run]
    assert (await rig.show(run["id"]))["state"] == {"n": 1}
    assert (await effects(rig))[0] == [{"kind": "started", "workflow": "flow", "run": run["id"]}]
    assert "the condition is false" in await last_reason(rig)


async def test_the_newest_is_queued_through_a_restart(rig):
    await rig.define(DEPLOY % "queue")
    for n in (1, 2, 3):
        await rig.emit("built", "shop", n=n)
    assert (await list_triggers(rig.stage.queries))["queued"] == [{"workflow": "flow", "key": "shop"}]
    await rig.restart()
    await rig.finish("work")
    await rig.finish("work")
    assert [(await rig.show(run["id"]))["state"]["n"] for run in await runs(rig)] == [1, 3]
    assert await kinds(rig) == [["started"], ["queued", "ignored"], ["queued", "started"]]


async def test_skip_holds_back_only_the_same_key_and_a_retry_holds_it_again(rig):
    await rig.define(DEPLOY % "skip")
    await rig.emit("built", "shop", n=1)
    await rig.emit("built", "shop", n=2)
    await rig.finish("work", "failure")
    await rig.ask((await runs(rig))[0]["id"], stimuli.Retry())
    await rig.emit("built", "shop", n=3)
    await rig.emit("built", "blog", n=4)
    assert await kinds(rig) == [["started"], ["ignored"], ["ignored"], ["started"]]


async def test_a_wrong_input_is_the_reason_and_harms_nothing(rig):
    await rig.define(DEPLOY % "queue")
    await rig.define("on: [{event: {source: ci, type: built}}]\nsteps: {note: {}}", "other")
    await rig.emit("built", "shop", n=1)
    await rig.emit("built", "shop", n=2)
    await rig.emit("built", "shop", n="three")
    wrong, other = (await effects(rig))[-1]
    assert "input or key is wrong" in wrong["reason"]
    assert other["kind"] == "started"
    await rig.finish("work")
    assert (await kinds(rig))[1] == ["queued", "started", "started"]


async def test_two_triggers_of_a_workflow_start_one_run_for_one_event(rig):
    on = "[{event: {source: ci, type: built}}, {event: {source: ci, type: built, subject: shop}}]"
    await rig.define(f"on: {on}\nsteps: {{note: {{}}}}")
    await rig.emit("built", "shop")
    assert len(await runs(rig)) == 1


async def test_a_reload_takes_a_trigger_away_and_its_queue(rig):
    await rig.define(DEPLOY % "queue")
    await rig.emit("built", "shop", n=1)
    await rig.emit("built", "shop", n=2)
    await rig.define("steps: {work: {}}")
    await rig.emit("built", "blog", n=3)
    await rig.finish("work")
    assert await kinds(rig) == [["started"], ["queued", "ignored"], []]


async def test_three_failures_in_a_row_pause_a_key_until_it_is_resumed(rig):
    await rig.define(DEPLOY % "queue")
    await rig.define("on: [{event: {source: rouse, type: trigger.paused}}]\nsteps: {page: {}}", "alert")
    for outcome in ("failure", "failure", "success", "failure", "failure", "failure"):
        await rig.emit("built", "shop", n=1)
        await rig.finish("work", outcome)
    [paused] = await rig.events(type="trigger.paused")
    assert paused["data"]["key"] == "shop"
    assert len(await runs(rig, workflow="alert")) == 1
    await rig.restart()
    await rig.advance("30d")
    await rig.emit("built", "shop", n=1)
    assert "3 runs in a row failed" in await last_reason(rig)
    await rig.emit("built", "blog", n=1)
    with pytest.raises(NotFound, match='Did you mean "shop"'):
        await resume(rig, "shoq")
    await resume(rig, "shop")
    await rig.emit("built", "shop", n=1)
    assert (await kinds(rig))[-3:] == [["ignored"], ["started"], ["started"]]


async def test_strangers_and_rouses_own_comments_start_nothing(rig):
    await rig.define(ANSWER % "")
    await rig.deliver(comment(by="mallory"))
    assert "github.trusted" in await last_reason(rig, "github")
    await rig.define(ANSWER % ", from: anyone")
    await rig.deliver(comment("Done" + marker("x")))
    assert await runs(rig) == []
    await rig.deliver(comment(by="mallory"))
    assert len(await runs(rig)) == 1


async def test_no_workflow_triggers_on_its_own_runs_or_their_children(rig):
    await rig.define("steps: {note: {}}", "child")
    await rig.start("on: [{event: {source: rouse, type: run.succeeded}}]\nsteps: {call: {workflow: child}}")
    assert [run["workflow"] for run in await runs(rig)] == ["flow", "child"]


async def test_two_workflows_that_trigger_each_other_stop_at_depth_eight(rig):
    text = "on: [{event: {source: rouse, type: run.succeeded}}]\nsteps: {note: {}}"
    await rig.define(text, "pong")
    await rig.start(text, "ping")
    assert len(await runs(rig)) == 1 + limits.TRIGGER_CHAIN
    assert "stop at depth 8" in await last_reason(rig, "rouse")


@pytest.mark.parametrize("pace", ["1s", "2h"])
@pytest.mark.parametrize("loop", ["bot", "red"])
async def test_a_loop_of_runs_that_all_succeed_ends_across_restarts(rig, loop, pace):
    await rig.define(ANSWER % "" if loop == "bot" else REPAIR)
    for turn in range(limits.TRIGGER_STREAK + 3):
        await rig.deliver(comment() if loop == "bot" else check("test", "failure", sha=f"{turn + 1:040x}"))
        await rig.advance(pace)
        if turn % 9 == 0:
            await rig.restart()
    await rig.advance("2d")
    await rig.deliver(comment() if loop == "bot" else check("test", "failure"))
    assert len(await runs(rig, status="succeeded")) == limits.TRIGGER_STREAK
    assert "look like a loop" in await last_reason(rig, "github")
    assert len(await rig.events(type="trigger.paused")) == 1
    await resume(rig, "ACME/app#7" if loop == "bot" else "acme/app:topic")
    assert (await list_triggers(rig.stage.queries))["paused"] == []


async def test_a_daily_comment_and_a_busy_green_branch_are_no_loop(rig):
    await rig.define(ANSWER % "")
    await rig.define(REPAIR, "deploy")
    for turn in range(25):
        await rig.deliver(check("test", sha=f"{turn + 1:040x}"))
    for _ in range(25):
        await rig.deliver(comment())
        await rig.advance("1d")
    assert len(await runs(rig)) == 50


async def test_a_loop_that_opens_a_new_branch_each_time_is_a_chain(rig):
    await rig.define(REPAIR)
    branch = "main"
    for turn in range(12):
        await rig.deliver(check("test", "failure", sha=f"{turn + 1:040x}", branch=branch))
        branch = f"rouse/{(await runs(rig))[-1]['id']}"
    assert len(await runs(rig)) == 1 + limits.TRIGGER_CHAIN


async def test_the_hourly_cap_is_stored_and_lifts_after_its_hour(rig):
    await rig.define(ANSWER % "")
    for number in range(1, limits.TRIGGER_RUNS_AN_HOUR + 3):
        await rig.deliver(comment(number=number))
        if number % 50 == 0:
            await rig.restart()
    assert len(await runs(rig)) == limits.TRIGGER_RUNS_AN_HOUR
    assert "paused until 2027-01-04T10:00" in await last_reason(rig, "github")
    await rig.advance("1h")
    await rig.deliver(comment())
    assert len(await runs(rig)) == limits.TRIGGER_RUNS_AN_HOUR + 1


async def test_an_event_is_offered_only_to_triggers_on_its_type_and_subject(rig, monkeypatch):
    on = ", ".join(f"{{event: {{source: ci, type: built, subject: s{n}}}}}" for n in range(50))
    for n in range(10):
        await rig.define(f"on: [{on}]\nsteps: {{note: {{}}}}", f"flow{n}")
    offered = []
    monkeypatch.setattr(triggers, "objection", lambda event, *_, **__: offered.append(event.id))
    await rig.emit("other", "s1")
    await rig.emit("built", "elsewhere")
    await rig.emit("built", "s1", id="meant")
    assert offered == ["meant"] * 10


async def test_verify_notices_a_key_that_is_held_too_long(rig):
    run = await rig.start("steps: {note: {}}")
    with closing(sqlite3.connect(rig.database, autocommit=True)) as db:
        db.execute("INSERT INTO trigger_runs VALUES ('flow', 'k', ?)", (run,))
        assert "trigger's key" in "".join(await rig.differences())
        db.execute("DELETE FROM trigger_runs")


async def test_a_run_whose_log_is_damaged_does_not_keep_its_key(rig):
    await rig.define(
        "on: [{event: {source: ci, type: built}, overlap: skip}]\ntimeout: 1h\nsteps: {nap: {sleep: 30m}}"
    )
    await rig.emit("built")
    [run] = await runs(rig)
    await rig.close()
    with closing(sqlite3.connect(rig.database, autocommit=True)) as db:
        db.execute("UPDATE records SET body = '{}' WHERE n = 1")
        await rig.open()
        await rig.advance("1h")
        await rig.emit("built")
        assert await kinds(rig) == [["started"], ["started"]]
        db.execute("DELETE FROM runs WHERE id = ?", (run["id"],))  # so that the rest verifies
