"""Needs, routes, catches, loops and how runs end."""

import pytest

from rouse.core import stimuli
from rouse.core.errors import Conflict, Invalid, NotFound

DIAMOND = """
    steps:
      a: {run: [a]}
      left: {needs: [a], run: [l]}
      right: {needs: [a], run: [r]}
      join: {needs: [left, right], run: [j]}
"""

REVIEW = """
    state:
      approved: {last: boolean}
    steps:
      write: {agent: coder, prompt: Write., max_visits: 2}
      review:
        needs: [write]
        agent: coder
        prompt: Review.
        writes: [approved]
        next: [{if: not state.approved, to: write}]
      ship: {needs: [review]}
"""


async def test_branches_run_side_by_side_and_a_join_waits_for_all(rig):
    run = await rig.start(DIAMOND)
    await rig.finish("a")
    assert rig.working() == ["left", "right"]
    await rig.finish("right")
    assert rig.working() == ["left"]
    await rig.finish("left")
    await rig.finish("join")
    assert await rig.status(run) == "succeeded"


async def test_a_failure_blocks_what_is_below_until_a_retry(rig):
    run = await rig.start(DIAMOND)
    await rig.finish("a")
    await rig.finish("left", "failure", error="It broke.")
    assert await rig.steps(run) == {"a": "succeeded", "left": "failed", "right": "running", "join": "blocked"}
    await rig.finish("right")
    assert (await rig.show(run))["error"] == "Step left failed: It broke."
    with pytest.raises(Conflict, match="blocked, because left failed"):
        await rig.ask(run, stimuli.Retry("join"))
    with pytest.raises(NotFound, match='Did you mean "left"'):
        await rig.ask(run, stimuli.Retry("lft"))

    await rig.ask(run, stimuli.Retry())

    assert rig.working() == ["left"]
    await rig.finish("left")
    await rig.finish("join")
    assert await rig.status(run) == "succeeded"
    with pytest.raises(Conflict, match="No step"):
        await rig.ask(run, stimuli.Retry())


async def test_a_router_loops_until_it_is_satisfied(rig):
    run = await rig.start(REVIEW)
    for approved in (False, True):
        await rig.finish("write")
        assert (await rig.steps(run))["ship"] == "pending"
        await rig.finish("review", updates={"approved": approved})
    shown = await rig.show(run)
    assert (shown["status"], shown["steps"]["write"]["visit"]) == ("succeeded", 2)


async def test_a_loop_ends_as_exhausted_and_a_retry_renews_its_visits(rig):
    run = await rig.start(REVIEW)
    for _ in range(2):
        for _ in range(2):
            await rig.finish("write")
            await rig.finish("review", updates={"approved": False})
        shown = await rig.show(run)
        assert (shown["status"], shown["steps"]["write"]["outcome"]) == ("failed", "exhausted")
        await rig.ask(run, stimuli.Retry())


async def test_exhausted_is_caught_once_and_never_by_any(rig):
    once = await rig.start("""
        start: [spin]
        steps:
          spin: {max_visits: 2, next: spin, catch: {exhausted: again}}
          again: {next: spin}
    """)
    shown = await rig.show(once)
    assert (shown["status"], shown["steps"]["again"]["visit"]) == ("failed", 1)
    never = await rig.start("steps: {spin: {next: spin, catch: {any: end}}}")
    assert await rig.status(never) == "failed"


async def test_going_to_a_step_stops_what_is_below_it(rig):
    run = await rig.start("""
        steps:
          build: {run: [b]}
          test: {needs: [build], run: [t], catch: {failure: build}}
          docs: {needs: [build], run: [d]}
    """)
    await rig.finish("build")
    docs = rig.order("docs")
    await rig.finish("test", "failure")
    assert docs.id in rig.worker.reports
    assert await rig.steps(run) == {"build": "running", "test": "pending", "docs": "pending"}


async def test_going_to_an_active_step_joins_its_visit(rig):
    run = await rig.start("""
        steps:
          one: {run: [a], next: tell}
          two: {run: [b], next: tell}
          tell: {run: [c], next: end}
    """)
    for step in ("one", "two", "tell"):
        await rig.finish(step)
    shown = await rig.show(run)
    assert (shown["status"], shown["steps"]["tell"]["visit"]) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("target", "status", "after"),
    [
        ("continue", "running", "succeeded"),
        ("end", "succeeded", "unreached"),
        ("fail", "failed", "unreached"),
    ],
)
async def test_catch_targets(rig, target, status, after):
    run = await rig.start(f"""
        steps:
          risky: {{run: [a], catch: {{any: {target}}}}}
          after: {{needs: [risky]}}
          side: {{run: [b]}}
    """)
    await rig.finish("risky", "lost")
    side = "running" if target == "continue" else "cancelled"
    assert await rig.steps(run) == {"risky": "caught", "after": after, "side": side}
    assert await rig.status(run) == status


async def test_end_does_not_hide_a_failed_step(rig):
    run = await rig.start("steps: {a: {run: [a]}, b: {run: [b], next: end}}")
    await rig.finish("a", "failure")
    await rig.finish("b")
    assert await rig.status(run) == "failed"


async def test_work_left_undone_fails_the_run(rig):
    run = await rig.start("""
        steps:
          gate: {run: [a], catch: {failure: tell}}
          merge: {needs: [gate]}
          tell: {}
          told: {needs: [tell]}
    """)
    await rig.finish("gate", "failure")
    assert "left undone: merge" in (await rig.show(run))["error"]


async def test_a_false_if_skips_but_a_null_one_fails(rig):
    flow = """
        state:
          go: {last: boolean, initial: %s}
          mark: {last: string}
        steps:
          gate: {if: state.go, run: [a], set: {mark: done}}
          after: {needs: [gate]}
    """
    skipped = await rig.show(await rig.start(flow % "false"))
    assert (skipped["status"], skipped["steps"]["gate"]["status"]) == ("succeeded", "skipped")
    assert skipped["state"]["mark"] is None
    null = await rig.show(await rig.start(flow % "null"))
    assert null["steps"]["after"]["status"] == "blocked"
    assert "state.go" in null["error"]


async def test_retry_counts_tries_in_all_and_waits_between_them(rig):
    run = await rig.start("steps: {flaky: {run: [a], timeout: 1m, retry: {attempts: 3, delay: 10s}}}")
    await rig.finish("flaky", "failure")
    assert (rig.working(), await rig.status(run)) == ([], "waiting")
    await rig.advance("10s")
    assert (rig.order("flaky").visit, rig.order("flaky").attempt) == (1, 2)
    await rig.advance("70s")
    await rig.finish("flaky", "lost")
    step = (await rig.show(run))["steps"]["flaky"]
    assert (step["status"], step["outcome"], step["attempt"]) == ("failed", "lost", 3)


async def test_the_deadline_cannot_be_caught_and_a_retry_renews_it(rig):
    run = await rig.start(
        "timeout: 1h\nsteps: {nap: {sleep: 45m}, work: {needs: [nap], run: [a], catch: {any: end}}}"
    )
    await rig.advance("1h")
    assert "deadline" in (await rig.show(run))["error"]
    await rig.ask(run, stimuli.Retry())
    await rig.advance("59m")
    await rig.finish("work")
    assert await rig.status(run) == "succeeded"


async def test_a_paused_run_records_outcomes_starts_nothing_and_misses_no_event(rig):
    run = await rig.start("""
        steps:
          first: {run: [a]}
          heard: {needs: [first], wait: {event: {source: ci, type: done}}, timeout: 1h}
          last: {needs: [heard], run: [b]}
    """)
    await rig.ask(run, stimuli.Pause())
    await rig.finish("first")
    await rig.emit("done")
    assert await rig.steps(run) == {"first": "succeeded", "heard": "pending", "last": "pending"}
    assert await rig.status(run) == "paused"
    await rig.ask(run, stimuli.Resume())
    assert rig.working() == ["last"]


async def test_cancel_stops_processes_and_may_be_repeated(rig):
    run = await rig.start(DIAMOND)
    for _ in range(2):
        await rig.ask(run, stimuli.Cancel())
    assert (rig.working(), await rig.status(run)) == ([], "cancelled")
    with pytest.raises(Conflict, match="has ended"):
        await rig.ask(run, stimuli.Pause())


async def test_a_tight_loop_yields_and_survives_a_restart(rig):
    run = await rig.start("""
        state:
          seen: {list: integer}
        steps:
          count:
            set: {seen: "${{ state.seen | length }}"}
            max_visits: 2000
            next: [{if: (state.seen | length) < 1500, to: count}]
          hold: {needs: [count], sleep: 1h}
    """)
    await rig.restart()
    assert (await rig.show(run))["state"]["seen"] == list(range(1500))


async def test_wrong_input_is_refused_with_every_problem(rig):
    await rig.define("state: {repo: {input: string}, issue: {input: integer}}\nsteps: {a: {}}")
    with pytest.raises(Invalid) as refusal:
        await rig.start(issue="7", rpo="x")
    assert len(refusal.value.problems) == 3
    assert 'Did you mean "repo"' in str(refusal.value)


async def test_a_retry_goes_to_what_was_caught_not_to_its_clean_up(rig):
    run = await rig.start("""
        steps:
          deploy: {run: [a], catch: {failure: undo}}
          undo: {run: [a], next: tell}
          tell: {next: fail}
    """)
    await rig.finish("deploy", "failure", error="No space left.")
    await rig.finish("undo")
    assert (await rig.show(run))["error"] == "Step tell went to fail, because deploy failed: No space left."
    await rig.ask(run, stimuli.Retry())
    await rig.finish("deploy")
    assert await rig.status(run) == "succeeded"
