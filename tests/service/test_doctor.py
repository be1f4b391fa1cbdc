import asyncio
import json
import os
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from rouse.cli.checkup import files, github, running
from rouse.cli.checkup.finding import Setup
from rouse.config import load_config
from rouse.rehearsal.standin import StandIn
from tests.support.parts import program


def doctor(daemon, *arguments):
    done = daemon.cli("doctor", "--json", *arguments)
    answer = json.loads(done.stdout)
    assert done.returncode == (0 if answer["ok"] else 1)
    return answer["findings"]


def check(function, daemon, *repos):
    found = function(Setup(load_config(daemon.config), repos))
    return [(each.status, f"{each.message} {each.remedy}") for each in found]


def stand_in_cli(daemon, script):
    (path := daemon.folder / "claude").write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return '[agents.coder]\npreset = "claude"\ncommand = ["./claude"]\n'


@pytest.fixture
async def site(daemon):
    async with StandIn(daemon.folder / "github") as site:
        await site.create_repo("acme/app", {"README.md": "Hello\n"})
        (daemon.folder / "github-token").write_text(site.token)
        site.keys = f'api_url = "{site.api_url}"\ntoken_file = "github-token"'
        daemon.configure(github=site.keys)
        yield site


async def test_a_sound_set_up_passes_every_check_and_changes_nothing(daemon, site):
    program("bwrap")
    agent = stand_in_cli(daemon, "echo 1.2.3") + 'api_key_file = "webhook"'
    daemon.configure(github=site.keys, tables=agent, sandbox="bubblewrap")
    daemon.define("steps: {a: {agent: coder, prompt: Work.}}")
    daemon.start().deliver("ping", {"repository": {"full_name": "acme/app"}})
    findings = await asyncio.to_thread(doctor, daemon)
    said = {each["check"]: each["message"] for each in findings}
    assert [each for each in findings if each["status"] != "ok" and each["check"] != "disk"] == []
    assert said["agents"] == "coder: 1.2.3, with a key file."
    assert said["token"].startswith("acme/app: ")
    assert said["webhook"].startswith("The last was ping for acme/app, ")
    writes = [each.status for each in site.requests if each.method != "GET"]
    assert writes == [404, 422, 404]


@pytest.mark.parametrize(
    ("denied", "status", "lacks"),
    [
        ("contents:write", "problem", "Contents: write"),
        ("pull_requests:write", "problem", "Pull requests: write"),
        ("actions", "problem", "Actions: read"),
        ("statuses", "problem", "Commit statuses: read"),
        ("issues:write", "warning", "Issues: write"),
        ("checks", "warning", "Checks: read"),
        ("webhooks", "warning", "Webhooks: read"),
    ],
)
async def test_a_missing_permission_is_named(daemon, site, denied, status, lacks):
    site.denied = {denied}
    [found] = await asyncio.to_thread(check, github.token, daemon, "acme/app")
    assert found[0] == status
    assert f'lacks "{lacks}"' in found[1]


async def test_a_wrong_token_an_unknown_repository_and_an_outage_differ(daemon, site):
    async def said(*repos):
        return str(await asyncio.to_thread(check, github.token, daemon, *repos))

    assert "--repo" in await said()
    assert "Check that it exists" in await said("acme/other")
    site.fail_once("/pulls")
    assert "try again later" in await said("acme/app")
    site.token = "another"
    assert "wrong or has expired" in await said("acme/app")


def test_every_fault_is_reported_at_once_with_its_remedy(daemon):
    daemon.configure(tables='[agents.a]\ncommand = ["./absent"]\n[sources.ci]\nsecret_file = "absent"')
    daemon.define("steps: {a: {nedds: [b]}}")
    daemon.folder.joinpath("state").mkdir()
    daemon.folder.joinpath("state/rouse.db").write_text("not a database" * 100)
    problems = {
        each["check"]: f"{each['message']} {each['remedy']}"
        for each in doctor(daemon)
        if each["status"] == "problem"
    }
    assert "Put the secret there" in problems["secrets"]
    assert 'Did you mean "needs"' in problems["workflows"]
    assert "agents.a.command" in problems["agents"]
    assert "rouse serve" in problems["daemon"]
    assert "from a backup" in problems["webhook"]

    daemon.config.write_text("max_agents = 0")
    done = daemon.cli("doctor")
    assert done.returncode == 1
    assert "max_agents: 0 is not allowed. Write 1 or more." in done.stdout


def test_an_agent_needs_a_cli_that_starts_in_the_sandbox_and_a_login(daemon, tmp_path_factory):
    program("bwrap")
    (library := tmp_path_factory.mktemp("elsewhere") / "library").write_text("echo 1.2.3")
    agent = stand_in_cli(daemon, f". {library}")
    daemon.configure(tables=agent, sandbox="bubblewrap")
    start, login = check(running.agents_start, daemon)
    assert "sandbox_readable" in start[1]
    assert "rouse login coder" in login[1]

    daemon.configure(f'sandbox_readable = ["{library}"]', agent, sandbox="bubblewrap")
    (lasting := daemon.folder / "state/agents/coder").mkdir(parents=True)
    (lasting / ".credentials.json").write_text("{}")
    assert check(running.agents_start, daemon) == [("ok", "coder: 1.2.3, with a saved login. None")]


def test_it_looks_where_the_running_daemon_looks(daemon, monkeypatch):
    def statuses():
        return {each["check"]: each["status"] for each in doctor(daemon)}

    for folder, name in (("bin", "only-in-this-shell"), ("credentials", "ci")):
        (daemon.folder / folder).mkdir()
        (daemon.folder / folder / name).write_text("text")
        (daemon.folder / folder / name).chmod(0o700)
    source = '[sources.ci]\nsecret_file = "$CREDENTIALS_DIRECTORY/ci"'
    daemon.configure(tables=f'[agents.a]\ncommand = ["only-in-this-shell"]\n{source}')
    daemon.start(["env", f"CREDENTIALS_DIRECTORY={daemon.folder}/credentials"])
    monkeypatch.setenv("PATH", f"{daemon.folder}/bin:{os.environ['PATH']}")
    assert statuses().items() >= {("agents", "problem"), ("secrets", "ok")}
    daemon.stop()
    assert statuses().items() >= {("agents", "ok"), ("secrets", "warning")}


def test_a_sandbox_that_cannot_start_is_a_problem(daemon, monkeypatch):
    (bwrap := daemon.folder / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
    bwrap.chmod(0o755)
    monkeypatch.setenv("PATH", f"{daemon.folder}:{os.environ['PATH']}")
    daemon.configure(sandbox="bubblewrap")
    [(status, said)] = check(running.sandbox_works, daemon)
    assert status == "problem"
    assert "(bwrap: No permissions). Install bubblewrap and let this user" in said


def test_a_secret_that_everyone_can_read_is_a_problem(daemon):
    with tempfile.NamedTemporaryFile("w", dir="/tmp") as secret:  # pytest's own folders are private
        print("a secret", file=secret, flush=True)
        daemon.configure(tables=f'[sources.ci]\nsecret_file = "{secret.name}"')
        assert check(files.secrets, daemon)[0][0] == "ok"
        os.fchmod(secret.fileno(), 0o644)
        [(status, said)] = check(files.secrets, daemon)
        credential = 'token_file = "$CREDENTIALS_DIRECTORY/github"'
        daemon.configure(github=credential, tables=f'[sources.ci]\nsecret_file = "{secret.name}"')
        assert [each[0] for each in check(files.secrets, daemon)] == ["problem", "warning"]
    assert status == "problem"
    assert f"chmod o= {secret.name}" in said


@pytest.mark.parametrize(("mib", "status"), [(99, "problem"), (100, "warning"), (2048, "ok")])
def test_the_disk_is_judged_by_what_is_free(daemon, monkeypatch, mib, status):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=mib * 2**20))
    assert check(files.disk, daemon)[0][0] == status


def test_a_full_shared_dir_is_a_problem_too(daemon, monkeypatch):
    (shared := daemon.folder / "shared").mkdir()
    daemon.configure('shared_dir = "shared"')
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=(path != shared) * 2**40))
    assert [status for status, _ in check(files.disk, daemon)] == ["ok", "problem"]


def test_a_workflow_that_everyone_can_write_is_a_problem(daemon):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        (file := Path(folder, "flow.yaml")).write_text("name: flow\nsteps: {a: {}}")
        file.chmod(0o666)
        daemon.configure(f'workflows_dir = "{folder}"')
        (status, said), _ = check(files.workflows, daemon)
    assert status == "problem"
    assert f"chmod o-w {file}" in said


def test_a_missing_git_is_a_problem(daemon, monkeypatch):
    monkeypatch.setenv("PATH", str(daemon.folder))
    assert [each["status"] for each in doctor(daemon) if each["check"] == "git"] == ["problem"]
