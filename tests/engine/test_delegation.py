"""Teams and child runs."""

import pytest

from rouse.core import limits, stimuli
from rouse.store.runs import RunFilter

TEAM = """
    state:
      task: {input: string}
      good: {last: boolean}
    steps:
      crew:
        team:
          entry: writer
          max_turns: 3
          agents:
            writer: {agent: coder, prompt: "Write ${{ state.task }}", pass_to: [critic]}
            critic: {agent: coder, prompt: Judge it., writes: [good], pass_to: [writer]}
          %s
      after: {needs: [crew], run: [a]}
"""

SQUARE = """
    state: {n: {input: integer}}
    output: "${{ state.n * state.n }}"
    steps: {work: {run: [a]}}
"""

FAN = """
    max_parallel: 2
    state: {numbers: {input: [integer]}}
    output: "${{ steps.each.result.output }}"
    steps:
      each: {workflow: square, for_each: "${{ state.numbers }}", with: {n: "${{ item }}"}, %s}
"""


def passing(to, **updates):
    return {"pass": {"to": to, "message": f"over to {to}"}, **updates}


async def test_a_team_passes_work_until_a_turn_makes_no_request(rig):
    run = await rig.start(TEAM % "", task="a haiku")
    await rig.finish("crew.writer", summary="a first draft", updates=passing("critic"))
    assert "a first draft" in rig.order("crew.critic").job.prompt
    await rig.restart()
    await rig.finish("crew.critic", updates=passing("writer", good=False))
    await rig.finish("crew.writer", summary="the last word")
    shown = await rig.show(run)
    assert [turn["agent"] for turn in shown["state"]["transcript"]] == ["writer", "critic", "writer"]
    assert shown["steps"]["crew"]["result"]["summary"] == "the last word"
    assert rig.working() == ["after"]


async def test_needing_one_turn_more_than_max_turns_fails_the_step(rig):
    run = await rig.start(TEAM % "", task="x")
    await rig.finish("crew.writer", updates=passing("critic"))
    await rig.finish("crew.critic", updates=passing("writer", good=False))
    await rig.finish("crew.writer", updates=passing("critic"))
    shown = await rig.show(run)
    assert "more than its 3 turns" in shown["error"]
    assert shown["steps"]["after"]["status"] == "blocked"


async def test_the_teams_router_has_the_last_word(rig):
    await rig.start(TEAM % "next: [{if: not state.good, to: critic}]", task="x")
    await rig.finish("crew.writer")
    await rig.finish("crew.critic", updates=passing("writer", good=True))
    assert rig.working() == ["after"]


async def test_a_wrong_request_fails_the_team_and_cancel_stops_a_turn(rig):
    run = await rig.start(TEAM % "", task="x")
    await rig.finish("crew.writer", updates=passing("nobody"))
    assert "can't pass" in (await rig.show(run))["error"]
    await rig.ask(run, stimuli.Retry())
    assert rig.working() == ["crew.writer"]
    await rig.ask(run, stimuli.Cancel())
    assert rig.working() == []


async def fan_out(rig, numbers, options="timeout: 1d"):
    await rig.define(SQUARE, "square")
    return await rig.start(FAN % options, numbers=numbers)


async def finish_child(rig, index=0, outcome="success", **report):
    await rig.finish("work", outcome, run=rig.worker.working[index].run, **report)


async def test_for_each_keeps_the_order_of_items_and_obeys_max_parallel(rig):
    run = await fan_out(rig, [1, 2, 3])
    assert len(rig.working()) == 2
    await finish_child(rig, 1, cost_usd=0.5)
    await rig.restart()
    await finish_child(rig, 1)
    await finish_child(rig)
    shown = await rig.show(run)
    assert (shown["output"], shown["cost_usd"]) == ([1, 4, 9], 0.5)
    assert (await rig.show(shown["steps"]["each"]["children"][0]))["parent"] == run


async def test_no_items_is_a_success(rig):
    assert (await rig.show(await fan_out(rig, [])))["output"] == []


async def test_all_children_finish_and_each_kind_of_retry_repeats_only_the_failed(rig):
    run = await fan_out(rig, [1, 2, 3], "retry: {attempts: 2}")
    await finish_child(rig, outcome="failure")
    await finish_child(rig)
    await finish_child(rig)
    await finish_child(rig, outcome="failure")
    assert "1 of 3 child runs" in (await rig.show(run))["error"]
    await rig.ask(run, stimuli.Retry())
    await finish_child(rig)
    assert (await rig.show(run))["output"] == [1, 4, 9]
    assert len(rig.worker.orders) == 5


async def test_cancel_reaches_the_children(rig):
    run = await fan_out(rig, [1, 2, 3])
    await rig.ask(run, stimuli.Cancel())
    children = (await rig.show(run))["steps"]["each"]["children"]
    assert [await rig.status(child) for child in children] == ["cancelled", "cancelled"]
    assert rig.working() == []


async def test_many_quick_children_all_finish(rig):
    await rig.define(SQUARE.replace("{run: [a]}", "{}"), "square")
    run = await rig.start((FAN % "timeout: 1d").replace("max_parallel: 2", ""), numbers=list(range(1500)))
    assert (await rig.show(run))["output"] == [n * n for n in range(1500)]


async def test_children_nest_only_so_deep(rig):
    run = await rig.start("steps: {again: {workflow: flow}}")
    assert "nest 8 deep" in (await rig.show(run))["error"]
    assert (await rig.stage.queries.runs(RunFilter(), None, 50))["total"] == 1 + limits.CHILD_DEPTH


TWO_TURNS = "steps: {work: {agent: coder, prompt: a}, more: {needs: [work], agent: coder, prompt: b}}"


async def test_the_spending_of_unfinished_children_ends_a_run_at_any_depth(rig):
    await rig.define(TWO_TURNS, "leaf")
    await rig.define("steps: {inner: {workflow: leaf}}", "middle")
    run = await rig.start("budget_usd: 1\nsteps: {each: {workflow: middle, for_each: [1, 2, 3]}}")
    await finish_child(rig, cost_usd=0.75)
    assert await rig.status(run) == "running"
    await finish_child(rig, cost_usd=0.75)
    assert "spent $1.50, over its budget_usd" in (await rig.show(run))["error"]
    assert rig.working() == []


async def test_the_spending_of_a_stopped_child_counts_and_none_counts_twice(rig):
    await rig.define(TWO_TURNS, "leaf")
    run = await rig.start("steps: {job: {workflow: leaf, timeout: 10m, retry: {attempts: 2}}}")
    await finish_child(rig, cost_usd=1.0)
    await rig.advance("10m")
    await finish_child(rig, cost_usd=2.0)
    await rig.finish("more", cost_usd=4.0)
    shown = await rig.show(run)
    assert (shown["status"], shown["cost_usd"]) == ("succeeded", 7.0)


async def test_retrying_a_caught_step_repeats_only_the_failed_children(rig):
    run = await fan_out(rig, [1, 2], "catch: {failure: fail}")
    await finish_child(rig)
    await finish_child(rig, outcome="failure")
    await rig.ask(run, stimuli.Retry())
    await finish_child(rig)
    assert (await rig.show(run))["output"] == [1, 4]
    assert len(rig.worker.orders) == 3


@pytest.mark.parametrize("parent_has_ended", [False, True])
async def test_a_child_that_is_retried_by_itself_is_not_repeated(rig, parent_has_ended):
    run = await fan_out(rig, [2, 3])
    first, second = (await rig.show(run))["steps"]["each"]["children"]
    await rig.finish("work", "failure", run=first)
    if parent_has_ended:
        await rig.finish("work", run=second)
    await rig.ask(first, stimuli.Retry())
    await rig.finish("work", run=first)
    if parent_has_ended:
        await rig.ask(run, stimuli.Retry())
    else:
        await rig.finish("work", run=second)
    assert (await rig.show(run))["output"] == [4, 9]
    assert len(rig.worker.orders) == 3


async def test_pause_and_resume_reach_the_children(rig):
    await rig.define(TWO_TURNS, "leaf")
    await rig.define("steps: {inner: {workflow: leaf}}", "middle")
    run = await rig.start("steps: {each: {workflow: middle, for_each: [1, 2]}}")
    await rig.ask(run, stimuli.Pause())
    await finish_child(rig)
    await finish_child(rig)
    assert rig.working() == []
    await rig.ask(run, stimuli.Resume())
    assert rig.working() == ["more", "more"]


async def test_two_timeouts_that_are_noticed_together_cost_a_team_one_try(rig):
    await rig.start("""
        steps:
          crew:
            team: {entry: solo, agents: {solo: {agent: coder, prompt: Work., timeout: 1h}}}
            timeout: 2h
            retry: {attempts: 2}
    """)
    await rig.close()
    rig.clock.now += 3 * limits.HOUR
    await rig.open()
    assert rig.order("crew.solo").visit == 2


async def test_the_handoff_from_a_team_has_its_members_updates(rig):
    await rig.start((TEAM % "").replace("run: [a]", "agent: coder, prompt: Go on."), task="x")
    await rig.finish("crew.writer", updates=passing("critic"))
    await rig.finish("crew.critic", updates=passing("writer", good=True))
    await rig.finish("crew.writer", summary="the last word")
    prompt = rig.order("after").job.prompt
    assert prompt.count("the last word") == 1
    assert r"{\"good\":true}" in prompt
