"""What scenarios can say, and that none passes in silence."""

import asyncio
import textwrap

import pytest

from rouse.core.errors import Invalid
from rouse.testing import ScenarioFailed, scenario, scenarios

FLOW = """
state:
  task: {input: string, default: tidy}
  ok: {last: boolean}
steps:
  work: {agent: coder, prompt: "Do ${{ state.task }}.", retry: {attempts: 2, delay: 5m}}
  review: {needs: [work], agent: coder, prompt: Review., writes: [ok], next: [{if: not state.ok, to: work}]}
  live:
    needs: [review]
    wait:
      any:
        up: {event: {source: deploys, type: finished, where: event.data.task == state.task}}
        stop: {approval: "Stop?"}
        bored: {sleep: 1h}
    timeout: 1d
    catch: {stop: fail, bored: end}
"""
GOOD = {"review": {"updates": {"ok": True}}, "live": {"event": {"data": {"task": "tidy"}}}}


@pytest.fixture
def flow(tmp_path):
    (file := tmp_path / "flow.yaml").write_text(FLOW)
    return file


def problems(flow, **keys):
    with pytest.raises((ScenarioFailed, Invalid)) as failure:
        scenario(flow, **keys).play()
    return "\n".join(failure.value.problems)


def test_a_plain_test_gets_the_run_and_no_log_lines(flow, capfd):
    run = scenario(flow, steps=GOOD, expect={"state": {"ok": True}}).play()
    assert (run.status, run.path, run.prompts["work"]) == (
        "succeeded",
        ["work", "review", "live"],
        ["Do tidy."],
    )
    assert capfd.readouterr() == ("", "")


async def test_an_async_test_may_play_several_at_once_or_block(flow):
    one = scenario(flow, steps=GOOD, expect={"status": "succeeded"})
    first, second = await asyncio.gather(one.play_async(), one.play_async())
    assert first == second == one.play()


def test_results_go_by_attempt_or_by_visit_and_take_time(flow):
    steps = {
        "work": {"visit": 2, "attempt": 1, "outcome": "failure", "takes": "10m", "cost_usd": 0.5},
        "review": [{"updates": {"ok": False}, "times": 2, "cost_usd": 1}, {"updates": {"ok": True}}],
        "live": "bored",
    }
    run = scenario(flow, steps=steps, expect={"elapsed": "1h15m", "cost_usd": 2.5}).play()
    assert (run.steps["work"]["visit"], run.steps["live"]["outcome"]) == (3, "bored")


def test_the_timeline_steers_the_run(flow):
    timeline = [
        "pause",
        {"finish": {"work": "success"}},
        {"expect": {"status": "paused", "path": ["work"]}},
        "resume",
        {"wait": "59m"},
        {"finish": {"live": "stop"}},
    ]
    steps = {"work": "hold", "review": GOOD["review"]}
    assert (
        scenario(flow, steps=steps, timeline=timeline, expect={"error": "went to fail"}).play().status
        == "failed"
    )


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"steps": {}}, 'step review is running. Give it "updates" for ok.'),
        (
            {"steps": {"review": GOOD["review"]}},
            "step live waits for deploys finished or approval of “Stop?” or a timer.",
        ),
        ({"steps": {"review": [{"updates": {"ok": False}}]}}, "Its results are used up, on visit 2."),
        ({"steps": GOOD | {"work": ["success", "failure"]}}, "steps.work[1]: this result was never used."),
        ({"steps": GOOD | {"work": {"times": 3}}}, "used only 1 of its 3 times"),
        ({"steps": GOOD | {"live": "success"}}, "doesn't take this event: the condition is false"),
        ({"steps": {"work": "failure"}}, "expected: succeeded\n  actual:   failed (Step work failed)"),
        ({"timeline": [{"event": {"source": "deploys", "type": "finshed"}}]}, "this event woke no wait"),
        ({"timeline": ["pause"]}, "it was refused: Run"),
        ({"timeline": [{"finish": {"work": "success"}}]}, "The run has ended as succeeded"),
        (
            {"expect": {"path": ["work", "live"]}},
            "from step 2 on.\n  expected: work live\n  actual:   work review live",
        ),
        ({"expect": {"state": {"ok": 1}}}, "expected: 1\n  actual:   true"),
        ({"expect": {"prompts": {"work": "Do more"}}}, 'expected: "Do more"\n  actual:   "Do tidy."'),
        ({"expect": {"prompts": {"work": {"lacks": "tidy"}}}}, "the prompt has this"),
        ({"expect": {"prompts": {"work": {"has": "tidy", "visit": 2}}}}, "no prompt on visit 2"),
        ({"expect": {"elapsed": "1s"}}, "expected: 1s\n  actual:   0s"),
        ({"expect": {}}, "it expects nothing"),
        ({"steps": GOOD | {"work": {"error": "Out of memory"}}}, 'has an "error", but would succeed'),
    ],
)
def test_what_is_reported(flow, keys, said):
    assert said in problems(flow, **{"steps": GOOD, "expect": {"steps": {"work": {"visit": 1}}}} | keys)


def test_every_problem_of_a_file_comes_at_once_with_its_line(flow):
    (file := flow.with_suffix(".test.yaml")).write_text(
        textwrap.dedent("""\
        scenarios:
          wrong:
            input: {tsk: x}
            steps:
              wrk: success
              work: [failur, {takes: 5}, {result: {sumary: x}}]
              review: {updates: {ok: yes}}
            timeline: [paws]
            expect:
              state: {okay: true}
              stats: failed
          empty:
        """)
    )
    with pytest.raises(Invalid) as refusal:
        scenarios(file)
    found = [(int(each.split(":")[1]), each) for each in refusal.value.problems]
    wanted = [(3, '"task"?'), (5, '"work"?'), (6, '"failure"?'), (6, "not a duration"), (6, '"summary"?')]
    wanted += [
        (7, "updates.ok"),
        (8, '"pause"?'),
        (10, '"ok"?'),
        (11, '"status"?'),
        (12, "must be a mapping"),
    ]
    assert [line for line, _ in found] == [line for line, _ in wanted]
    assert all(text in problem for (_, text), (_, problem) in zip(wanted, found, strict=True))


@pytest.mark.parametrize("junk", [None, 1, -1.5, True, "x", [], [[None]], {}, {"x": {"y": []}}], ids=repr)
def test_no_value_of_the_wrong_kind_crashes(flow, junk):
    places = [{key: junk} for key in ("input", "trigger", "steps", "timeline", "expect", "run", "manual")]
    result = ("outcome", "entry", "updates", "result", "event", "times", "takes", "summary")
    places += [{"steps": {step: {key: junk}}} for step in ("review", "live") for key in result]
    places += [{"timeline": [{key: junk}]} for key in ("wait", "event", "finish", "expect", "retry", "start")]
    places += [{"expect": {key: junk}} for key in ("status", "path", "state", "steps", "prompts", "with")]
    places += [{"expect": {key: {"work": junk}}} for key in ("steps", "prompts", "with")]
    for keys in places:
        assert problems(flow, **{"expect": {"status": "cancelled"}, "bogus": 1} | keys)


def test_a_command_does_not_succeed_with_an_exit_code(flow):
    flow.write_text("steps: {test: {run: [make]}}")
    said = problems(flow, steps={"test": {"result": {"exit_code": 2}}}, expect={"status": "succeeded"})
    assert 'has an "exit_code", but would succeed' in said


def test_a_stuck_child_says_what_it_waits_for(flow):
    (parent := flow.with_name("parent.yaml")).write_text("steps: {call: {workflow: flow}}")
    steps = {"call": {"steps": {"review": GOOD["review"]}}}
    said = problems(parent, steps=steps, expect={"path": ["call"]})
    assert "in the child run of flow, step live waits for deploys finished" in said
