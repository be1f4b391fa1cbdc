"""A real MCP client, over stdio, with a real daemon."""

import json
import re

import mcp

from tests.support.daemon import ROUSE

PLAN = """
name: hello
state: {who: {input: string}}
steps:
  hear:
    wait: {event: {source: ci, type: done, subject: "${{ state.who }}"}}
    timeout: 1h
output: {heard: "${{ steps.hear.result.type }}"}
"""
TABLES = '[sources.ci]\nsecret_file = "webhook"\n[agents.writer]\ncommand = ["true"]\nenv = {KEY = "private"}'


def chat(daemon):
    return mcp.Client(mcp.StdioServerParameters(command=ROUSE, args=["mcp", "--config", str(daemon.config)]))


async def call(client, tool, *, fails=False, **arguments):
    result = await client.call_tool(tool, arguments)
    [content] = result.content
    assert result.is_error == fails, content.text
    return content.text if fails or tool == "workflow_guide" else json.loads(content.text)


async def test_a_plan_is_mended_started_and_seen_to_finish(daemon):
    daemon.configure(tables=TABLES)
    async with chat(daemon) as client:
        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert tools == {"workflow_guide", "check_plan", "start_run", "show_run", "list_runs", "cancel_run"}
        assert "rouse serve" in await call(client, "list_runs", fails=True)
        daemon.start()

        wrong = PLAN.replace("state.who", "state.woh").replace("timeout", "timout")
        for tool in ("check_plan", "start_run"):
            problems = await call(client, tool, plan=wrong, fails=True)
            assert re.search(r'plan:6: .*Did you mean "who"', problems)
            assert 'Did you mean "timeout"' in problems
        assert (await call(client, "check_plan", plan=PLAN))["input"]["required"] == ["who"]

        run = await call(client, "start_run", plan=PLAN, input={"who": "me"})
        assert run["steps"]["hear"]["waits_for"] == "ci done on me"
        daemon.emit("done", "me", data={"note": "an outsider's words"})
        shown = await call(client, "show_run", run=run["id"], wait=True)
        assert (shown["status"], shown["output"]) == ("succeeded", {"heard": "done"})
        assert "outsider" not in json.dumps(shown)
        step = await call(client, "show_run", run=run["id"], step="hear")
        assert step["result"]["data"] == {"note": "an outsider's words"}

        other = await call(client, "start_run", plan=PLAN, input={"who": "you"})
        await call(client, "cancel_run", run=other["id"])
        assert [run["status"] for run in (await call(client, "list_runs"))["runs"]] == [
            "cancelled",
            "succeeded",
        ]


async def test_each_example_loads_and_answers_are_bounded(daemon):
    daemon.configure(tables=TABLES)
    steps = "".join(f"  s{n}: {{}}\n" for n in range(400))
    daemon.define(f"state: {{big: {{input: any}}}}\nsteps:\n{steps}  last: {{sleep: 1h}}", name="large")
    daemon.start()
    async with chat(daemon) as client:
        guide = await call(client, "workflow_guide")
        assert '"large"' in guide
        assert "private" not in guide
        examples = re.findall(r"```yaml\n(.*?)```", guide, re.DOTALL)
        assert len(examples) == 3
        assert 'agent: "writer"' in examples[-1]
        for example in examples:
            assert (await call(client, "check_plan", plan=example))["warnings"] == []

        run = await call(client, "start_run", workflow="large", input={"big": ["x" * 900] * 1000})
        daemon.until(run["id"], "waiting")
        shown = await call(client, "show_run", run=run["id"])
        assert len(json.dumps(shown, ensure_ascii=False)) <= 20_000
        assert shown["steps"]["last"]["status"] == "waiting"
