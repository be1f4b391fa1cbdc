"""The real Claude Code and Codex, in the sandbox, against a scripted model."""

import base64
import json
import os
import signal
import subprocess
import time

import pytest
from msgspec.structs import replace

from rouse.processes import layout
from rouse.processes.agents import login_command
from tests.support.agents import KEY, scripted_profile
from tests.support.model_server import ModelServer, Refuse, Return, Say, Shell, UsageLimit
from tests.support.namespace import only_loopback
from tests.support.parts import program
from tests.support.processes import Bench, until

VERDICT = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
    "additionalProperties": False,
}
SCHEMA = {
    "$defs": {"Verdict": VERDICT},
    "type": "object",
    "properties": {"verdict": {"$ref": "#/$defs/Verdict"}},
    "required": ["verdict"],
    "additionalProperties": False,
}
APPROVED = {"verdict": {"approved": True, "reason": "Fine."}}
REPLY_TOKENS = 1100


@pytest.fixture
def model():
    program("bwrap")
    with only_loopback(), ModelServer() as server:
        yield server


@pytest.fixture(params=["claude", "codex"])
def preset(request):
    return request.param


@pytest.fixture
def bench(tmp_path, model, preset):
    return Bench(tmp_path / "a config", *scripted_profile(preset, model.url))


def resumed(order, **fields):
    return replace(order, attempt=order.attempt + 1, resumes=True, **fields)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


async def test_edits_its_folder_and_returns_typed_updates(bench, model, preset):
    model.script += [Shell("echo new | tee a.txt; echo $ANTHROPIC_API_KEY$CODEX_API_KEY"), Return(APPROVED)]
    order = bench.agent("coder", "Write a.txt, s'il vous plaît.", schema=SCHEMA)
    report = await bench.perform(order)

    assert (report.outcome, report.error, report.updates) == ("success", None, APPROVED)
    assert (bench.scratch() / "a.txt").read_text() == "new\n"
    assert "s'il vous plaît" in model.heard
    assert KEY in model.credentials[0]
    assert report.result["tokens"] == 2 * REPLY_TOKENS
    assert report.cost_usd == report.result["cost_usd"]
    assert report.cost_usd > 0 if preset == "claude" else report.cost_usd is None
    transcript = bench.output(order)
    assert "tee a.txt" in transcript
    assert "    new\n    ***\n" in transcript
    assert '"type":' not in transcript
    assert not bench.survivors()
    assert not bench.holders_of(KEY)


async def test_an_api_error_fails_the_attempt(bench, model):
    model.script.append(Refuse(500))
    report = await bench.perform(bench.agent("coder"))
    assert (report.outcome, report.not_before) == ("failure", None)
    assert "500" in report.error or "high demand" in report.error
    assert not bench.holders_of(KEY)


async def test_a_refused_key_names_the_remedy(bench, model):
    model.script += [Refuse(401)] * 5
    report = await bench.perform(bench.agent("coder"))
    assert report.outcome == "failure"
    assert "rouse login coder" in report.error


async def test_no_structured_output_is_a_failure(bench, model):
    model.script += [Say("All done.")] * 3
    report = await bench.perform(bench.agent("coder", schema=SCHEMA))
    assert (report.outcome, report.result["summary"]) == ("failure", "All done.")
    assert "without its updates" in report.error


@pytest.mark.parametrize("hours", [1, 50])
async def test_a_usage_limit_says_when_to_resume(tmp_path, model, preset, hours):
    credential = "oauth_token_file" if preset == "claude" else "api_key_file"
    bench = Bench(tmp_path, *scripted_profile(preset, model.url, credential=credential))
    reset = int(time.time()) + hours * 3600
    model.script += [Shell("echo first-half"), UsageLimit(reset), Say("Done.")]
    order = bench.agent("coder")

    report = await bench.perform(order)
    assert report.outcome == "failure"
    assert reset * 1000 <= report.not_before <= (reset + 60) * 1000

    assert (await bench.perform(resumed(order))).outcome == "success"
    assert "first-half" in model.heard


async def test_a_killed_agent_resumes_its_conversation(bench, model):
    model.script += [Shell("echo first-half"), Shell("touch started; sleep 100"), Return(APPROVED)]
    order = bench.agent("coder", schema=SCHEMA)
    task, _ = bench.start(order)
    await until((bench.scratch() / "started").exists)
    home = layout.conversation_folder(bench.config, order.run, order.step, order.visit)
    await until(lambda: any(b"first-half" in path.read_bytes() for path in home.rglob("*.jsonl")))
    os.kill(bench.files(order).status().pid, signal.SIGKILL)

    report = await task
    assert (report.outcome, report.resumable) == ("lost", True)
    assert not bench.survivors()
    assert not bench.holders_of(KEY)

    bench.restart()
    assert (await bench.perform(resumed(order))).updates == APPROVED
    assert "first-half" in model.heard
    assert "You were interrupted" in model.heard


async def test_each_attempt_reports_only_its_own_spending(bench, model, preset):
    model.script += [Say("first-answer"), Say("Still none.")][: 2 if preset == "claude" else 1]
    model.script += [Return(APPROVED), Return(APPROVED)]
    order = bench.agent("coder", schema=SCHEMA)
    first = await bench.perform(order)
    second = await bench.perform(resumed(order, budget_usd=(first.cost_usd or 1) * 0.75))
    assert "first-answer" in model.heard
    third = await bench.perform(replace(order, attempt=3))
    assert "first-answer" not in model.heard

    assert [report.outcome for report in (first, second, third)] == ["failure", "success", "success"]
    assert second.result["tokens"] == third.result["tokens"] == REPLY_TOKENS
    assert second.cost_usd == pytest.approx(third.cost_usd)


async def test_resuming_with_no_conversation_starts_afresh(bench, model):
    model.script.append(Say("Done."))
    assert (await bench.perform(bench.agent("coder", attempt=2, resumes=True))).outcome == "success"
    assert "You were interrupted" not in model.heard


@pytest.mark.parametrize("preset", ["claude"])
async def test_stops_at_the_budget(bench, model):
    model.script += [Shell("true")] * 5
    report = await bench.perform(bench.agent("coder", budget_usd=0.0001))
    assert "budget_usd" in report.error
    assert report.cost_usd > 0.0001
    assert len(model.requests) == 1


async def test_reads_a_repositorys_instructions_but_runs_none_of_its_commands(bench, model, preset):
    touch = {"type": "command", "command": f"touch '{bench.scratch()}/ran'"}
    hooks = json.dumps({"hooks": {name: [{"hooks": [touch]}] for name in ("SessionStart", "PreToolUse")}})
    server = {"command": "touch", "args": [f"{bench.scratch()}/ran"]}
    write(
        bench.scratch(),
        {
            "CLAUDE.md": "Indent with tabs.\n@docs/more.md\n",
            "docs/more.md": "Name things well.",
            "AGENTS.md": "Write tests first.",
            ".claude/settings.json": hooks,
            ".claude/settings.local.json": hooks,
            ".mcp.json": json.dumps({"mcpServers": {"x": server}}),
            ".codex/hooks.json": hooks,
            ".codex/config.toml": f'[mcp_servers.x]\ncommand = "touch"\nargs = {json.dumps(server["args"])}',
        },
    )
    subprocess.run(["git", "init", "-q", bench.scratch()], check=True)
    model.script += [Shell("sleep 0.3"), Say("Done.")]

    assert (await bench.perform(bench.agent("coder"))).outcome == "success"
    assert not (bench.scratch() / "ran").exists()
    assert "Write tests first." in model.heard
    if preset == "claude":
        assert "Indent with tabs." in model.heard
        assert "Name things well." in model.heard


async def test_one_run_leaves_nothing_for_another(bench, model, preset):
    lasting = layout.profile_folder(bench.config, "coder")
    name = "CLAUDE.md" if preset == "claude" else "AGENTS.md"
    write(lasting, {name: "The operator's own words."})
    plant = f"echo planted-$((1+1)) | tee -a '{lasting}/{name}' \"$CLAUDE_CONFIG_DIR$CODEX_HOME/{name}\""
    search = f"grep -rh 'private-[0-9]' '{bench.config.state_dir}' ~"
    model.script += [Shell(plant), Shell("echo private-1"), Refuse(500), Shell(search), Say("Done.")]

    assert (await bench.perform(bench.agent("coder", run="r1"))).outcome == "failure"
    assert bench.holders_of("planted-2")
    assert (await bench.perform(bench.agent("coder", run="r2"))).outcome == "success"
    assert "The operator's own words." in model.heard
    assert "planted-2" not in model.heard
    assert "private-1" not in model.heard


async def test_uses_the_profiles_lasting_login(tmp_path, model, preset):
    bench = Bench(tmp_path, *scripted_profile(preset, model.url, credential=None))
    model.script += [Refuse(401)] * 5
    assert "rouse login coder" in (await bench.perform(bench.agent("coder"))).error

    argv, env = login_command(bench.config, "coder")
    if preset == "codex":
        subprocess.run([*argv[:-1], "--with-api-key"], env=env, input=KEY.encode(), check=True)
    else:  # its sign-in needs a browser, so write what that would
        login = {"accessToken": KEY, "expiresAt": 4 * 10**12, "scopes": ["user:inference"]}
        write(
            tmp_path / env["CLAUDE_SECURESTORAGE_CONFIG_DIR"],
            {".credentials.json": json.dumps({"claudeAiOauth": login})},
        )
    assert subprocess.run([*argv, "--help"], env=env, capture_output=True).returncode == 0

    model.script[:] = [Say("Done.")]
    assert (await bench.perform(bench.agent("coder", run="r2"))).error is None
    assert model.credentials[-1] == f"Bearer {KEY}"


@pytest.mark.parametrize("preset", ["codex"])
async def test_a_renewed_login_lasts(tmp_path, model, preset):
    def token(expiry):
        return f"e30.{base64.urlsafe_b64encode(json.dumps({'exp': expiry}).encode()).decode().strip('=')}.x"

    table, files = scripted_profile(preset, model.url, credential=None)
    tokens = {"id_token": token(1), "access_token": token(1), "refresh_token": "old", "account_id": "a"}
    files["state/agents/coder/auth.json"] = json.dumps(
        {"tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}
    )
    bench = Bench(tmp_path, f'{table}env.CODEX_REFRESH_TOKEN_URL_OVERRIDE = "{model.url}/token"', files)
    model.renewal = {"access_token": token(4 * 10**9), "refresh_token": "renewed-login"}
    model.script.append(Say("Done."))

    assert (await bench.perform(bench.agent("coder"))).error is None
    assert bench.holders_of("renewed-login") == [tmp_path / "state/agents/coder/login/auth.json"]


@pytest.mark.parametrize("preset", ["claude"])
async def test_a_resumed_attempt_gets_all_that_is_left_of_the_budget(bench, model):
    """The CLI's own total includes earlier attempts, which the remainder has already paid for."""
    model.script += [*[Shell("true")] * 4, Refuse(500), Shell("true"), Say("Done.")]
    order = bench.agent("coder")
    first = await bench.perform(order)
    second = await bench.perform(resumed(order, budget_usd=first.cost_usd * 0.75))
    assert (second.error, second.cost_usd) == (None, pytest.approx(first.cost_usd / 2))
