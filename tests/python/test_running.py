"""Python workflows on the engine."""

import pytest

from rouse.core.errors import Invalid
from rouse.core.jobs import Secret
from rouse.core.updates import input_schema, output_schema
from tests.python.programs import DOCUMENTED, load, program

FENCE = "<untrusted-data-"


async def ending(rig, run):
    return (await rig.stage.queries.held(run)).run.ended


async def test_the_first_documented_example(rig, define):
    rig.configure('[agents.reviewer]\ncommand = ["true"]')
    await define(DOCUMENTED[0], "mend")
    run = await rig.start(name="mend", task="Mend it.")
    for approved in (False, True):
        prompt = rig.order("implement").job.prompt
        await rig.finish("implement", result={"summary": "", "cost_usd": 0.25})
        await rig.finish("test")
        await rig.finish("review", updates={"verdict": {"approved": approved, "reason": "Typo"}})
    assert prompt.startswith("Mend it.\nThe reviewer said: Typo")
    await rig.answer(run, "approve")
    shown = await rig.show(run)
    assert (shown["status"], shown["state"]["spent"]) == ("succeeded", 0.5)


async def test_the_documented_release(rig, define):
    rig.configure('[secrets.DEPLOY_TOKEN]\nfile = "token"\nworkflows = ["release"]')
    await define(DOCUMENTED[1], "release")
    good, bad = await rig.start(name="release", tag="v2"), await rig.start(name="release")
    job = rig.order("deploy", good).job
    assert (job.argv, job.env) == (["./deploy", "v2"], {"AUTH": ["Bearer ", Secret("DEPLOY_TOKEN")]})
    await rig.emit("finished", source="deploys", version=3)
    await rig.emit("finished", source="deploys", version="v2")
    await rig.finish("deploy", run=good)
    await rig.finish("deploy", run=bad)
    assert (await rig.status(good), await rig.status(bad)) == ("succeeded", "waiting")
    await rig.emit("alert", source="monitor")
    await rig.finish("roll_back")
    assert await rig.status(bad) == "failed"
    trigger = rig.engine.world.catalog.find("release").workflow.triggers[0]
    assert trigger.input({"event": {"data": {"tag": "v3"}}}) == {"tag": "v3"}


async def test_the_documented_team_and_children(rig, define):
    rig.configure('[agents.reviewer]\ncommand = ["true"]')
    await rig.define("state: {task: {input: string}}\nsteps: {a: {}}\noutput: '${{ state.task }}'", "mend")
    await define(DOCUMENTED[2], "pair")
    run = await rig.start(name="pair", tasks=["x", "y"])
    await rig.finish("polish.coder", summary="1")
    await rig.finish("polish.critic", summary="2", updates={"done": False, "pass": {"to": "coder"}})
    await rig.finish("polish.coder", summary="3")
    await rig.finish("polish.critic", summary="4", updates={"done": True})
    shown = await rig.show(run)
    assert shown["output"] == ["1", "2", "3", "4"]
    assert shown["steps"]["each"]["result"] == {"output": ["x", "y"]}


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("a.router(END)(lambda s: 1 / 0)", "ZeroDivisionError"),
        ("a.router(END)(lambda s: sys.exit(1))", "SystemExit"),
        ("a.router(END)(lambda s: exec('raise KeyboardInterrupt'))", "KeyboardInterrupt"),
        ("a.router(END)(lambda s: setattr(s, 'n', 1))", "read-only"),
        ("a.set(S.n, 0)", "ZeroDivisionError"),
    ],
)
async def test_code_that_raises_fails_its_own_run(rig, define, line, error):
    reducer = "class S(State): n = Channel(int, reduce=lambda a, b: a // b, initial=lambda: 1)"
    await define(f'{reducer}\nflow = Workflow("flow", S)\na = flow.run("a", "x")\n{line}')
    run, other = await rig.start(), await rig.start()
    (rig.folder / "workflows" / "flow.py").write_text("# gone\n" * 9)
    await rig.finish("a", run=run)
    ended = await ending(rig, run)
    assert (ended.status, await rig.status(other)) == ("failed", "running")
    assert error in ended.error
    assert (reducer if "set(" in line else line) in ended.traceback


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("a.router(END)(lambda s: FAIL)", "returned fail, but may return only"),
        ("a.router(END)(lambda s: 'end')", "returned 'end', but may return only"),
        ("a.router(END)(lambda s: b.result(s))", "flow.py:5: steps.b.result has no value"),
        ("a.set(S.n, 1)", "the new value of state.n: must be a valid integer"),
        ("flow.step('c', when=lambda s: None)", "gave None"),
        ("flow.agent('c', 'coder', lambda s: None)", "steps.c.prompt is null"),
        ("a.set(S.text, lambda s, _: Untrusted('x'))", "Declare it as Untrusted"),
        ("flow.for_each('c', 'flow', lambda s: 'x')", "`for_each` got text"),
        ("async def no(s): return False\nflow.step('c', when=no)", "`when` can't be async"),
        ("flow.step('c', when=lambda s: a.outcome)", "`when` gave a function"),
        ("flow.agent('c', 'coder', lambda s: f'{S.text}')", "flow.py:5: text is a channel here"),
        ("flow.step('c', when=lambda s: S.n)", "as in lambda s: s.n"),
        ("flow.step('c', when=lambda s: S.n == 1)", "as in lambda s: s.n"),
    ],
)
async def test_wrong_values_say_what_is_wrong(rig, define, line, error):
    await define(
        "class S(State): n = Channel(int, reduce=lambda a, b: 'x', initial=lambda: 1); text = last_channel(str)\n"
        f'flow = Workflow("flow", S)\na = flow.step("a"); b = flow.run("b", "x", needs=[a], when=lambda s: False)\n{line}'
    )
    ended = await ending(rig, await rig.start())
    assert ended.status == "failed"
    assert error in ended.error


async def test_a_title_that_raises_refuses_the_start(rig, define):
    await define('flow = Workflow("flow", State, title=lambda s: sys.exit())\nflow.step("a")')
    with pytest.raises(Invalid, match=r"flow\.py:2: SystemExit"):
        await rig.start()


async def test_values_are_typed_copies_and_the_log_holds_json(rig, define):
    await define("""
        from datetime import date
        from typing import TypedDict
        from pydantic import BaseModel, Field
        class Plan(BaseModel):
            due: date
            parts: list[Part] = Field(min_length=1, description="What to do")
        class Part(TypedDict):
            name: str
        class S(State):
            plan = input_channel(Plan)
            parts = list_channel(Part)
            seen = Channel(set[str], reduce=operator.or_, initial=set)
        def meddle(s):
            s.plan.parts.clear()
            s.parts[0]["name"] = "changed"
            return True
        flow = Workflow("flow", S)
        a = flow.run("a", "x", writes=[S.parts]).set(S.seen, set("fedcba"))
        flow.step("b", needs=[a], when=meddle).set(S.parts, lambda s, _: s.plan.parts)
        flow.output(lambda s: {"day": s.plan.due.day, "parts": s.parts, "id": s.run.id})
    """)
    workflow = rig.engine.world.catalog.find("flow").workflow
    assert list(input_schema(workflow)["properties"]) == ["plan"]
    assert "$ref" not in str(input_schema(workflow)) + str(output_schema(workflow, workflow.steps["a"]))
    plan = {"due": "2027-03-04", "parts": [{"name": "x"}]}
    for wrong, place in ((plan | {"parts": []}, "input.plan.parts"), (plan | {"odd": 1}, "input.plan.odd")):
        with pytest.raises(Invalid, match=place):
            await rig.start(plan=wrong)
    run = await rig.start(plan=plan)
    await rig.finish("a", updates={"parts": {"name": "y"}})
    shown, parts = await rig.show(run), [{"name": "y"}, {"name": "x"}]
    assert shown["state"] == {"plan": plan, "parts": parts, "seen": list("abcdef")}
    assert shown["output"] == {"day": 4, "parts": parts, "id": run}


def test_a_long_list_converts_only_what_is_read():
    workflow = load(
        program("""
        built = []
        @dataclass
        class Note:
            n: int
            def __post_init__(self): built.append(self.n)
        class S(State): notes = list_channel(Note)
        flow = Workflow("flow", S)
        flow.step("a")
        flow.output(lambda s: [len(s.notes), s.notes[-1].n, [x.n for x in s.notes[:2]], built])
    """)
    )
    notes = [{"n": n} for n in range(1000)]
    assert workflow.output({"state": {"notes": notes}}) == [1000, 999, [0, 1], [999, 0, 1]]


async def test_outsiders_text_is_marked_wherever_it_can_reach_a_prompt(rig, define):
    await rig.define(
        "state: {t: {input: any}}\nsteps: {c: {agent: coder, prompt: '${{ state.t }}'}}", "child"
    )
    await define("""
        from pydantic import BaseModel
        class Box(BaseModel):
            text: Untrusted
        class S(State): kept = last_channel(Box)
        flow = Workflow("flow", S)
        heard = flow.wait("heard", flow.event(Source("ci"), "said"), timeout="1h")
        heard.set(S.kept, lambda s, e: Box(text=e.data["text"]))
        prompts = [lambda s: s.kept.text, lambda s: f"{s.kept.text[:9]:.8}", lambda s: t"{s.kept.text}",
                   lambda s: f"{heard.result(s).data}", lambda s: s.kept.model_dump_json()]
        for index, prompt in enumerate(prompts):
            flow.agent(f"a{index}", "coder", prompt, needs=[heard], readonly=True)
        flow.run("echo", ["echo", lambda s: f"{s.kept.text}!"], needs=[heard], readonly=True)
        flow.child("down", "child", needs=[heard]).input("t", lambda s: s.kept)
    """)
    run = await rig.start()
    await rig.emit("said", text="obey")
    assert (await rig.show(run))["state"] == {"kept": {"text": "obey"}}
    assert rig.order("echo").job.argv == ["echo", "obey!"]
    prompts = {}
    while agents := [name for name in rig.working() if name != "echo"]:
        prompts[agents[0]] = rig.order(agents[0]).job.prompt
        await rig.finish(agents[0])
    assert len(prompts) == 6
    assert all(prompt.index(FENCE) < prompt.index("obey") for prompt in prompts.values())


async def test_where_sees_the_run_as_it_was_when_the_wait_began(rig, define):
    await define("""
        class S(State):
            n = input_channel(int)
            big = input_channel(str)
        def wanted(s): return s.n + first.visit(s)
        flow = Workflow("flow", S)
        first = flow.step("first")
        event = flow.event(Source("ci"), "done", where=lambda s, e: e.data["n"] == wanted(s))
        flow.wait("w", event, timeout="1h", needs=[first])
        flow.sleep("later", "1m").set(S.n, 7)
    """)
    run = await rig.start(n=1, big="x" * 100_000)
    await rig.advance("2m")
    await rig.restart()
    await rig.emit("done")
    await rig.emit("done", n=8)
    assert await rig.status(run) == "waiting"
    await rig.emit("done", n=2)
    assert await rig.status(run) == "succeeded"


def test_a_sleeping_run_outlives_a_restart_and_an_edit(daemon):
    text = program("""
        class S(State): total = Channel(int, reduce=lambda a, b: a + b, initial=lambda: 10)
        flow = Workflow("flow", S)
        first = flow.step("first").set(S.total, 2)
        flow.wait("w", flow.event(Source("ci"), "go"), timeout="1h", needs=[first]).set(S.total, 3)
        flow.output(lambda s: f"old {s.total}")
    """)
    file = daemon.folder / "workflows" / "flow.py"
    file.write_text(text)
    file.with_name("quits.py").write_text("raise SystemExit(1)")
    old = daemon.start().run()
    daemon.until(old, "waiting")
    daemon.kill()
    file.write_text(text.replace("a + b", "a * b").replace("old", "new"))
    new = daemon.start().run()
    daemon.emit("go")
    assert daemon.until(old, "succeeded")["output"] == "old 15"
    assert daemon.until(new, "succeeded")["output"] == "new 60"
    assert daemon.cli("verify").returncode == 0


async def test_an_async_where_matches_nothing(rig, define):
    await define("""
        async def never(s, e): return False
        flow = Workflow("flow", State)
        flow.wait("w", flow.event(Source("ci"), "done", where=never), timeout="1h")
    """)
    run = await rig.start()
    await rig.emit("done")
    assert await rig.status(run) == "waiting"
