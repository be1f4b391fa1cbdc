"""Finding the daemon, starting quickly, and the commands that need no daemon."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import jsonschema
import pytest

from tests.support.daemon import ROUSE


def rouse(folder, *arguments, **variables):
    environment = os.environ | variables
    done = subprocess.run([ROUSE, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done


def test_quick_commands_import_nothing_heavy(daemon):
    daemon.define("steps: {a: {}}")
    daemon.start().run()
    for words in (["--help"], ["ls"], ["run", "flow"], ["events"]):
        command = [sys.executable, "-X", "importtime", "-m", "rouse", "--config", daemon.config, *words]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "click" in imported
        assert not imported & {"aiohttp", "asyncio", "mcp", "pydantic", "rich", "rouse.engine"}


def test_the_config_is_found_each_way_and_no_proxy_is_used(daemon):
    daemon.start()
    config, elsewhere = str(daemon.config), daemon.folder / "workflows"
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.setblocking(False)
        variables = {"http_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}", "no_proxy": ""}
        for done in (
            rouse(elsewhere, "--config", config, "ls", "--json", ROUSE_CONFIG="wrong"),
            rouse(elsewhere, "ls", "--json", "--config", config),
            rouse(elsewhere, "ls", "--json", ROUSE_CONFIG=config),
            rouse(daemon.folder, "ls", "--json", **variables),
        ):
            assert json.loads(done.stdout)["runs"] == []
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_a_program_on_a_dead_daemons_port_gets_no_token(daemon):
    daemon.start().kill()
    with socket.create_server(("127.0.0.1", 0)) as other:
        (daemon.folder / "state" / "url").write_text(f"http://127.0.0.1:{other.getsockname()[1]}\n")
        assert "rouse serve" in daemon.cli("ls").stderr
        with other.accept()[0] as connection:
            assert connection.recv(1000) == b""


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("", "Start it with `rouse serve`"),
        ('statedir = "x"', 'Did you mean "state_dir"'),
        ("state_dir = 3", "Write a path in quotes"),
        ("state_dir = x", "rouse.toml:1: not valid TOML"),
    ],
)
def test_without_a_daemon_the_remedy_is_given(tmp_path, config, message):
    (tmp_path / "rouse.toml").write_text(config)
    done = rouse(tmp_path, "ls")
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_a_wrong_or_missing_token_is_named(daemon):
    daemon.start()
    (token := daemon.folder / "state" / "token").write_text("wrong")
    assert f"refused {token}" in daemon.cli("ls").stderr
    token.unlink()
    assert f"Can't read {token}" in daemon.cli("ls").stderr


def test_a_misspelt_command_gets_a_suggestion(tmp_path):
    assert 'Did you mean "approve"' in rouse(tmp_path, "aprove").stderr


def test_check_reports_every_file_and_uses_a_config_if_there_is_one(tmp_path):
    (tmp_path / "child.yaml").write_text(
        "name: child\nstate: {n: {input: integer}}\nsteps:\n"
        "  a: {agent: coder, prompt: Hi, env: {KEY: '${{ secrets.KEY }}'}}\n"
        "  b: {wait: {event: {source: ci, type: done}}, timeout: 1h}\n"
    )
    (tmp_path / "parent.yaml").write_text("name: parent\nsteps: {a: {workflow: child, with: {n: 1}}}")
    (tmp_path / "bad.yaml").write_text("name: bad\nsteps:\n  a: {workflow: chlid}")
    assert rouse(tmp_path, "check", "child.yaml", "parent.yaml").returncode == 0
    assert rouse(tmp_path, "check", "parent.yaml", "--mermaid").stdout.startswith("flowchart TD")
    done = rouse(tmp_path, "check", "bad.yaml", "gone.yaml", "parent.yaml")
    assert done.returncode == 1
    for part in ("bad.yaml:3", 'Did you mean "child"', "gone.yaml: can't be read", "✓ parent.yaml"):
        assert part in done.stdout
    (tmp_path / "rouse.toml").write_text('[agents.coders]\npreset = "claude"')
    [result] = json.loads(rouse(tmp_path, "check", "child.yaml", "--json").stdout)["files"]
    assert 'Did you mean "coders"' in " ".join(result["problems"])


def test_check_finds_a_name_claimed_twice_in_workflows_dir(daemon):
    daemon.define("steps: {a: {}}")
    assert daemon.cli("check").returncode == 0
    (daemon.folder / "workflows" / "flow.yaml").copy(daemon.folder / "workflows" / "later.yaml")
    assert "also named" in daemon.cli("check").stdout


def test_the_schema_tells_a_workflow_from_a_mistake(tmp_path):
    validator = jsonschema.Draft202012Validator(json.loads(rouse(tmp_path, "schema").stdout))
    assert validator.is_valid({"name": "x", "steps": {"a": {"run": "true"}}})
    assert not validator.is_valid({"name": "x", "steps": {"a": {"rnu": "true"}}})


def test_verify_works_with_the_daemon_up_or_down(daemon):
    daemon.define("steps: {a: {}}")
    run = daemon.start().run()
    assert json.loads(daemon.cli("verify", "--json").stdout)["runs"] == 1
    daemon.kill()
    assert daemon.cli("verify").returncode == 0
    with closing(sqlite3.connect(daemon.folder / "state" / "rouse.db")) as database, database:
        database.execute("UPDATE runs SET activity = 'changed'")
    done = daemon.cli("verify")
    assert done.returncode == 1
    assert f"run {run}: activity is 'changed'" in done.stdout


def test_login_becomes_the_agents_own_command(daemon):
    (program := daemon.folder / "codex").write_text('#!/bin/sh\necho "$* $CODEX_HOME"; exit 7\n')
    program.chmod(0o755)
    daemon.configure(tables='[agents.coder]\npreset = "codex"\ncommand = ["./codex"]')
    done = daemon.cli("login", "coder")
    assert done.returncode == 7
    assert "login" in done.stdout
    assert str(daemon.folder / "state") in done.stdout
    assert 'Did you mean "coder"' in daemon.cli("login", "codr").stderr
