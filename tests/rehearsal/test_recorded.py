"""Whatever a run went through, its own workflow replays it and its export passes."""

import asyncio
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from rouse.core import stimuli
from rouse.core.errors import Conflict
from rouse.core.values import detached
from rouse.core.workflow import Definition
from rouse.engine.catalog import compile_entry
from rouse.rehearsal.export import export
from rouse.rehearsal.history import read_recording
from rouse.rehearsal.replay import replay
from rouse.testing import scenario, scenarios
from tests.support.rig import Rig

CHILD = """
state: {n: {input: integer}}
steps: {part: {run: [part]}}
output: "${{ state.n }}"
"""

FLOWS = {
    "loops": """
        state:
          done: {last: boolean, initial: false}
          notes: {list: string}
          links: {list: string}
        budget_usd: 3
        steps:
          build: {agent: coder, prompt: "See ${{ run.url }}", max_visits: 3, retry: {attempts: 2, delay: 10m}}
          lint: {needs: [build], run: [lint], catch: {any: build}, set: {links: "${{ run.url }}"}}
          test: {needs: [build], run: [test], timeout: 30m, retry: {attempts: 3}}
          review:
            needs: [lint, test]
            agent: coder
            prompt: Review.
            writes: [done]
            set: {notes: "${{ result.summary }}"}
            next: [{if: not state.done, to: build}]
          ask: {needs: [review], wait: {approval: "Ship?"}, timeout: 1h, catch: {rejected: build}}
        output: "${{ state.notes }}"
    """,
    "waits": """
        state: {seen: {list: any}}
        timeout: 5h
        steps:
          deploy: {run: [deploy], catch: {any: continue}}
          nap: {sleep: 10m}
          settle:
            needs: [deploy]
            wait:
              any:
                live: {event: {source: ci, type: live, since: deploy}}
                alarm: {event: {source: ci, type: alarm}}
                person: {approval: "Stop?"}
                bored: {sleep: 1h}
            timeout: 2h
            set: {seen: "${{ [result] }}"}
            catch: {alarm: deploy, any: continue}
          watch:
            needs: [nap]
            wait: {event: {source: ci, type: [live, alarm]}}
            timeout: 30m
            retry: {attempts: 3}
            max_visits: 3
            next: [{if: result.type == "alarm", to: nap}]
          echo: {needs: [settle], wait: {event: {source: ci, type: [live, alarm]}}, timeout: 1h, catch: {any: continue}}
          last: {needs: [echo, watch], run: [last]}
    """,
    "delegates": """
        state: {done: {last: boolean, initial: false}}
        max_parallel: 2
        budget_usd: 2
        steps:
          work:
            timeout: 2h
            catch: {any: continue}
            team:
              entry: a
              max_turns: 4
              agents:
                a: {agent: coder, prompt: A, pass_to: [b]}
                b: {agent: coder, prompt: B, pass_to: [a], writes: [done]}
          each:
            workflow: child
            for_each: [1, 2, 3]
            with: {n: "${{ item }}"}
            timeout: 90m
            retry: {attempts: 2}
          last: {needs: [work, each], run: [last]}
        output: "${{ steps.each.result.output }}"
    """,
}

picks = st.integers(0, 5)
finish = st.tuples(
    st.just("finish"), picks, st.sampled_from(["success"] * 5 + ["failure", "lost", "bad", "limit"])
)
moves = st.one_of(
    finish,
    finish,
    finish,
    st.tuples(st.sampled_from(["advance", "down"]), st.sampled_from(["1ms", "10m", "30m", "1h"])),
    st.tuples(st.just("emit"), st.sampled_from(["live", "alarm"])),
    st.tuples(st.just("answer"), st.booleans()),
    st.tuples(st.sampled_from(["pause", "resume", "resume", "cancel", "retry", "retry", "reboot"]), picks),
)


async def move(rig, run, kind, *how):
    match kind, *how:
        case "finish", pick, outcome if working := rig.worker.working:
            order = working[pick % len(working)]
            fields = (order.schema or {}).get("properties", {})
            updates = {"done": pick % 2 == 0} if "done" in fields else {}
            if "pass" in fields and pick < 4:
                updates["pass"] = {"to": fields["pass"]["properties"]["to"]["enum"][0], "message": "Yours."}
            more = {
                "bad": {"outcome": "success", "updates": {"nonsense": 1}},
                "limit": {"outcome": "failure", "not_before": rig.clock.now + 60_000},
                "lost": {"outcome": "lost", "resumable": pick % 2 == 0},
            }.get(outcome, {"outcome": outcome, "updates": updates})
            await rig.finish(order.step, run=order.run, summary=f"1e{pick}", cost_usd=pick / 8, **more)
        case "advance", duration:
            await rig.advance(duration)
        case "down" | "reboot", duration:
            await rig.close()
            if kind == "reboot":
                for order in rig.worker.working:
                    del rig.worker.orders[order.id]
                rig.worker.boot += "+"
            else:
                rig.clock.now += {"1ms": 1, "10m": 600_000, "30m": 1_800_000, "1h": 3_600_000}[duration]
            await rig.open()
        case "emit", type_:
            await rig.emit(type_, subject="app", n=1)
        case "answer", approved:
            for name, step in (await rig.show(run))["steps"].items():
                if "approval" in step:
                    await rig.answer(run, name, step["visit"], approved, comment="no")
        case "retry", pick:
            names = [name for name in (await rig.steps(run)) if "." not in name]
            await rig.ask(run, stimuli.Retry(names[pick % len(names)] if pick > 2 else None))
        case "pause" | "resume" | "cancel", _:
            await rig.ask(run, stimuli.CONTROLS[kind])


async def check_recording(rig, run, name="flow"):
    recording = await read_recording(rig.stage.queries.db, run)
    fresh = rig.engine.world.catalog.find(name).workflow
    assert replay(recording.workflow, recording.log, fresh) == (len(recording.log), None, 0, {})
    file = rig.folder / "workflows" / f"{name}.test.yaml"
    file.write_text((await export(recording)).text)
    [exported] = scenarios(file)
    played, shown = await exported.play_async(), await rig.show(run)
    assert (played.status, played.state, played.output) == (shown["status"], shown["state"], shown["output"])
    return file.read_text()


@pytest.mark.parametrize("flow", FLOWS)
@settings(max_examples=20, phases=[Phase.generate])
@given(script=st.lists(moves, min_size=6, max_size=30), slots=st.sampled_from([1, 32]))
async def test_any_run_replays_and_exports(flow, script, slots):
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder))
        rig.configure(f"max_processes = {slots}")
        await rig.open()
        try:
            await rig.define(CHILD, "child")
            run = await rig.start(FLOWS[flow])
            for each in (*script, ("cancel", 0)):
                with suppress(Conflict):
                    await move(rig, run, *each)
            await check_recording(rig, run)
        finally:
            await rig.close()


async def test_a_loop_cut_by_the_allowance(rig):
    run = await rig.start("""
        state: {n: {reduce: current + update, type: integer, initial: 0}}
        steps:
          count: {set: {n: 1}, max_visits: 1000, next: [{if: state.n < 700, to: count}]}
          nap: {sleep: 1s}
    """)
    await rig.advance("1s")
    await check_recording(rig, run)


async def test_children_cut_by_the_allowance(rig):
    await rig.define("state: {n: {input: integer}}\nsteps: {a: {}, b: {}, c: {}, d: {}, e: {}}", "child")
    text = "state: {all: {input: [integer]}}\nsteps: {each: {workflow: child, for_each: '${{ state.all }}', with: {n: '${{ item }}'}}}"
    await check_recording(rig, await rig.start(text, all=list(range(250))))


@pytest.mark.parametrize(
    "sets", ["{n: '${{ result.exit_code }}'}", "{ratio: 0}"], ids=["set fails", "a reducer fails"]
)
async def test_updates_that_were_never_folded(rig, sets):
    run = await rig.start(f"""
        state:
          word: {{last: string}}
          n: {{last: integer}}
          ratio: {{reduce: current // update, type: integer, initial: 1}}
        steps:
          a: {{run: [a], writes: [word], set: {sets}}}
    """)
    await rig.finish("a", updates={"word": "kept"})
    assert await rig.status(run) == "failed"
    assert "kept" in await check_recording(rig, run)


EDITABLE = """
name: flow
state: {ok: {last: boolean}, count: {reduce: current + update, type: integer, initial: 0}}
steps:
  work: {agent: coder, prompt: Work., writes: [ok], set: {count: 1}, next: [{if: not state.ok, to: work}]}
  ask: {needs: [work], wait: {approval: "Ship?"}, timeout: 2d}
"""


@pytest.fixture
async def edited(rig):
    run = await rig.start(EDITABLE.replace("name: flow", ""))
    await rig.finish("work", updates={"ok": False})
    await rig.finish("work", updates={"ok": True})
    await rig.advance("1d")
    await rig.answer(run, "ask")
    recording = await read_recording(rig.stage.queries.db, run)

    def edited(old, new, **options):
        assert old in EDITABLE
        entry = compile_entry(Definition("yaml", EDITABLE.replace(old, new), "copy.yaml"), None)
        return replay(recording.workflow, recording.log, entry.workflow, **options)

    edited.recording = recording
    return edited


async def test_replay_names_the_first_route_that_differs(edited):
    n, recorded, now, _ = edited("not state.ok", "state.ok").divergence
    assert (n, recorded.to, now.to) == (9, "work", "continue")
    assert edited.recording.log[n - 1] is recorded


async def test_an_edit_that_the_run_never_met_is_no_divergence(edited):
    assert edited("timeout: 2d", "timeout: 2d, catch: {rejected: work}").divergence is None
    assert edited("name: flow", "name: renamed").divergence is None


async def test_a_prompt_diverges_unless_only_the_path_counts(edited):
    assert edited("Work.", "Toil.").divergence.now.job.prompt == "Toil."
    assert edited("Work.", "Toil.", path_only=True).divergence is None


async def test_a_shorter_timeout_diverges_where_it_would_ring(edited):
    assert edited("2d", "30h", path_only=True).divergence is None
    _, recorded, now, _ = edited("2d", "1h", path_only=True).divergence
    assert (recorded.outcome, now.outcome) == ("success", "timeout")


async def test_a_new_last_step_and_a_new_input_diverge(edited):
    assert edited("timeout: 2d}", "timeout: 2d}\n  ship: {needs: [ask], run: [x]}").divergence.now.ready == (
        "ship",
    )
    n, _, _, why = edited("state: {", "state: {who: {input: string}, ").divergence
    assert (n, why) == (1, "input.who is missing. Give it a value.")


async def test_another_reducer_shows_in_the_state(edited):
    found = edited("current + update", "current - update")
    assert (found.divergence, found.state) == (None, {"count": (2, -2)})


async def test_an_ordinary_run_exports_as_its_results_alone(edited):
    [body] = detached((await export(edited.recording)).data)["scenarios"].values()
    assert body.keys() == {"steps", "expect"}
    assert [each["updates"] for each in body["steps"]["work"]] == [{"ok": False}, {"ok": True}]
    assert body["expect"]["path"] == ["work", "work", "ask"]


PYTHON = """from rouse import *
flow = Workflow("flow", State)
def late(s, e):
    "Its docstring."
    return e.data["n"] > 9
big = flow.event(Source("ci"), "a", subject=lambda s: "x", where=lambda s, e: e.data["n"] > 1)
waits = {"big": big, "late": flow.event(Source("ci"), "b", where=late)}
first = flow.wait_any("first", waits, timeout="2h")
"""


def replayed(tmp_path, text, edit, keys, **options):
    (file := tmp_path / "flow.py").write_text(text)
    suite = scenario(file, **keys)._suite
    played = asyncio.run(suite.play(suite.scenarios[0]))
    assert played.problems == []
    entry = compile_entry(Definition("python", edit, "copy.py"), None)
    return replay(suite.main.workflow, played.log, entry.workflow, **options)


def test_a_python_filter_diverges_by_its_code_and_not_its_line(tmp_path):
    keys = {"expect": {"status": "waiting"}}
    assert replayed(tmp_path, PYTHON, "# moved\n" + PYTHON.replace("Its", "A"), keys).divergence is None
    _, recorded, now, _ = replayed(tmp_path, PYTHON, PYTHON.replace("> 1", "> 0"), keys).divergence
    assert [each.where for each in recorded.subscriptions.values()] == ["e.data['n'] > 1", "e.data['n'] > 9"]
    assert now.subscriptions["big"].where == "e.data['n'] > 0"


def test_an_error_that_only_moved_is_no_divergence(tmp_path):
    text = PYTHON + 'first.catch(any=END); flow.agent("early", "coder", lambda s: str(first.result(s)))'
    keys = {"steps": {"first": "timeout"}, "expect": {"error": "flow.py:9: steps.first.result has no value"}}
    assert replayed(tmp_path, text, f"# moved\n{text}", keys).divergence is None


def test_a_shorter_timeout_diverges_from_a_run_that_still_waits(tmp_path):
    keys = {"run": {"started_at": "1970-01-01T01:00:00Z"}, "expect": {"status": "waiting"}}

    def after(minutes):
        edit, until = PYTHON.replace("2h", "1h"), (60 + minutes) * 60_000
        return replayed(tmp_path, PYTHON, edit, keys, path_only=True, until=until).divergence

    assert after(59) is None
    assert (after(61).recorded, after(61).now.outcome) == (None, "timeout")
