"""The real Claude Code and Codex under a real daemon, in the sandbox, against a scripted model."""

import os
import signal
import subprocess
import time

import pytest

from rouse.config import load_config
from rouse.core.times import parse_instant
from rouse.processes import layout
from rouse.processes.wrapper import Files
from tests.support.agents import KEY, scripted_profile
from tests.support.daemon import Daemon, eventually
from tests.support.model_server import ModelServer, Return, Shell, UsageLimit
from tests.support.namespace import only_loopback
from tests.support.parts import program

WORKFLOW = """
    state:
      verdict: {last: {approved: boolean, reason: string}}
    %s
    steps:
      work:
        agent: coder
        prompt: "Mend it. {%% if state.verdict %%}Objection: ${{ state.verdict.reason }}{%% endif %%}"
        writes: [verdict]
        next: [{if: not state.verdict.approved, to: work}]
      look: {needs: [work], run: cat notes.txt}
"""


def verdict(approved, reason="Fine."):
    return Return({"verdict": {"approved": approved, "reason": reason}})


@pytest.fixture
def model():
    program("bwrap")
    with only_loopback(), ModelServer() as server:
        yield server


@pytest.fixture(params=["claude", "codex"])
def serve(request, model, tmp_path):
    """Its daemon depends on `model`, so it lives and ends inside that namespace."""
    (tmp_path / "config").mkdir()
    daemon = Daemon(tmp_path / "config")

    def serve(workspace="", *, subscription=False):
        credential = "oauth_token_file" if subscription and request.param == "claude" else "api_key_file"
        table, files = scripted_profile(request.param, model.url, credential=credential)
        for name, text in files.items():
            (daemon.folder / name).parent.mkdir(0o700, parents=True, exist_ok=True)
            (daemon.folder / name).write_text(text)
        daemon.configure(tables=table, sandbox="bubblewrap")
        daemon.define(WORKFLOW % workspace)
        return daemon.start()

    yield serve
    daemon.close()


def test_edits_a_workspace_and_a_router_acts_on_its_updates(serve, model, tmp_path):
    origin = tmp_path / "origin"
    origin.mkdir()
    (origin / "notes.txt").write_text("committed\n")
    for command in ("init -q", "add .", "-c user.name=T -c user.email=t@localhost commit -qm First"):
        subprocess.run([program("git"), *command.split()], cwd=origin, check=True)
    model.script += [Shell("echo draft >>notes.txt"), verdict(False, "too-short")]
    model.script += [Shell("echo final >>notes.txt"), verdict(True)]
    daemon = serve(f'workspace: {{repo: "{origin}"}}')

    run = daemon.run()
    shown = daemon.until(run, "succeeded")

    assert shown["state"]["verdict"] == {"approved": True, "reason": "Fine."}
    assert shown["steps"]["work"]["visit"] == 2
    assert "Objection: too-short" in model.heard
    assert shown["steps"]["look"]["result"]["summary"].split() == ["committed", "draft", "final"]
    assert (origin / "notes.txt").read_text() == "committed\n"
    assert "echo final" in daemon.cli("logs", run, "work").stdout
    assert KEY not in daemon.log_file.read_text()


def test_a_usage_limit_parks_the_step_on_an_alarm(serve, model):
    reset = int(time.time()) + 3600
    model.script.append(UsageLimit(reset))
    daemon = serve(subscription=True)

    run = daemon.run()
    parked = daemon.until(run, "waiting")["steps"]["work"]

    assert reset * 1000 <= parse_instant(parked["retry_at"]) <= (reset + 60) * 1000
    assert [line["reason"] for line in daemon.logged("attempt.deferred")] == ["usage_limit"]
    daemon.kill()
    daemon.start()
    assert daemon.show(run)["steps"]["work"] == parked
    assert "tries again in" in daemon.show(run)["activity"]
    assert not daemon.logged("attempt.adopted")
    assert len(model.requests) == 1


def test_an_agent_killed_with_the_daemon_resumes_its_conversation(serve, model):
    model.script += [
        Shell("echo first-half | tee notes.txt"),
        Shell("touch started; sleep 100"),
        verdict(True),
    ]
    daemon = serve()
    run, config = daemon.run(), load_config(daemon.config)
    eventually((layout.scratch_folder(config, run) / "started").exists)
    home = layout.conversation_folder(config, run, "work", 1)
    eventually(lambda: any(b"first-half" in path.read_bytes() for path in home.rglob("*.jsonl")))

    daemon.kill()
    os.kill(Files(layout.attempt_folder(config, run, "work", 1, 1)).status().pid, signal.SIGKILL)
    daemon.start()

    shown = daemon.until(run, "succeeded")
    assert (shown["steps"]["work"]["visit"], shown["steps"]["work"]["attempt"]) == (1, 2)
    assert [(line["reason"], line["outcome"]) for line in daemon.logged("attempt.deferred")] == [
        ("resume", "lost")
    ]
    assert "first-half" in model.heard
    assert "You were interrupted" in model.heard
