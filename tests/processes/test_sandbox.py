"""What a sandboxed process can and can't reach, for root and for an ordinary user."""

import json
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

import rouse
from rouse.processes.layout import Workdir
from tests.support.parts import program
from tests.support.processes import Bench, until

NOBODY = 65534
CONFIG = """
[github]
token_file = "secrets/github"
webhook_secret_file = "webhook"
[agents.reader]
command = ["sh", "./reader.sh"]
"""
PRIVATE = [
    *("secrets/github", "secrets/unlisted", "webhook", ".env"),
    *("state/token", "state/rouse.db", "state/runs/r2/scratch/work", "state/agents/coder/auth.json"),
    *("../home/.ssh/id_ed25519", "../home/.config/gh/hosts.yml", "../home/.git-credentials", "../home/notes"),
]
FILES = {"workflows/flow.yaml": "name: flow", "reader.sh": 'sh -s; cat "${0%/*}/workflows/flow.yaml"'}


@pytest.fixture
def bench():
    program("bwrap")
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users
        yield Bench(Path(folder, "config"), CONFIG, FILES | {name: f"private {name}" for name in PRIVATE})


@pytest.fixture(params=["this user", "nobody"])
def perform(request, bench):
    """Performs an order in a daemon of that user's, whose home lies beside the config."""
    uid = NOBODY if request.param == "nobody" else None
    if uid and os.geteuid():
        pytest.skip("only root can change user")

    def perform(order):
        if uid:
            subprocess.run(["chown", "-R", f"{uid}:{uid}", bench.folder.parent], check=True)
        env = {
            "PATH": os.defpath,
            "HOME": str(bench.folder.with_name("home")),
            "DAEMON_ONLY": "private environment",
        }
        with bench.daemon(order, uid, env=env, cwd="/") as daemon:
            return json.loads(daemon.stdout.read())

    return perform


def test_nothing_private_can_be_read(bench, perform):
    paths = " ".join(f"{bench.folder}/{name}" for name in PRIVATE)
    script = f"""for file in {paths} /etc/shadow; do [ -z "$(cat $file)" ] || echo "read $file"; done
        grep -l 'DAEMON_ONL[Y]' /proc/[0-9]*/environ; grep -l 'stand_in_daemo[n]' /proc/[0-9]*/cmdline
        ls -A /run; grep CapEff /proc/self/status | tr -d '0\t'"""
    assert perform(bench.agent("reader", script))["result"]["summary"] == "CapEff:\nname: flow"
    posted = perform(bench.command(["sh", "-c", script], posted=True))
    assert posted["result"]["summary"] == "CapEff:"


def test_only_its_own_folders_can_be_written(bench, perform):
    order = bench.command("", step="s")
    files = bench.files(order)
    names = ("rouse.toml", "reader.sh", "new", "workflows/flow.yaml", "workflows/new.yaml", "../home/.bashrc")
    paths = [
        *(bench.folder / name for name in names),
        Path(files.claim),
        Path(files.stdout),
        Path(rouse.__path__[0], "new"),
    ]
    before = {path: path.read_bytes() for path in paths if path.exists()}
    listed = " ".join(map(str, paths))
    script = f"""for file in {listed} /usr/new; do (: >>$file) && echo $file; done
        : >mine; : >~/mine; : >/tmp/mine; exit 7"""
    report = perform(bench.command(script, step="s"))
    assert report["result"] == {"summary": "", "exit_code": 7}
    assert {path: path.read_bytes() for path in before} == before


def test_a_socket_in_the_home_is_out_of_reach(bench, perform):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{bench.folder.parent}/home/bus")
        assert perform(bench.command(["test", "-S", path]))["result"]["exit_code"] == 1


async def test_a_steps_variables_take_effect_only_inside(bench):
    report = await bench.run(["/bin/true"], env={"LD_DEBUG": ["libs"]}, step="s")
    started = [
        line for line in bench.output(bench.command("", step="s")).splitlines() if "transferring" in line
    ]
    assert report.outcome == "success"
    assert [line.split()[-1] for line in started] == ["/bin/true"]


async def test_a_replaced_secret_stays_hidden(bench):
    script = f": >started; until [ -e go ]; do sleep 0.01; done; test ! -s {bench.folder}/webhook"
    task, _ = bench.start(bench.command(script))
    await until((bench.scratch() / "started").exists)
    (bench.folder / "fresh").write_text("rotated")
    (bench.folder / "fresh").rename(bench.folder / "webhook")
    (bench.scratch() / "go").touch()
    assert (await task).outcome == "success"


async def test_readonly_and_readable_folders_cannot_be_written(bench):
    clone, mirror = bench.folder / "state/runs/r1/clone", bench.folder / "state/mirrors/one"
    for folder in (clone, mirror):
        folder.mkdir(parents=True)
        (folder / "file").write_text(f"{folder.name} ")
    script = f"cat file {mirror}/file; touch new || touch {mirror}/new || echo refused"
    report = await bench.run(script, Workdir(clone, readable=(mirror,)), readonly=True)
    assert report.result["summary"] == "clone one refused"


async def test_follows_links_without_uncovering_anything(tmp_path):
    program("bwrap")
    for name in ("disk", "tools", "config"):
        (tmp_path / name).mkdir()
    (tmp_path / "config/state").symlink_to(tmp_path / "disk")
    (tmp_path / "link").symlink_to("config")
    files = {"state/token": "private", "../tools/tool": "shown", "../other": "private"}
    for readable in ("../tools", "../tools', '../disk"):
        bench = Bench(tmp_path / "link", f"sandbox_readable = ['{readable}']", files)
        paths = " ".join(
            f"{tmp_path}/{name}" for name in ("tools/tool", "other", "disk/token", "link/state/token")
        )
        report = await bench.run(f'cat {paths} || echo {{}} >"$ROUSE_OUTPUT"', run=f"r{len(readable)}")
        assert (report.result["summary"], report.updates) == ("shown", {})


async def test_every_link_on_the_way_to_a_program_is_there(tmp_path):
    """As in a home that is reached through a link, or for a resolv.conf that points through /var/run."""
    program("bwrap")
    files = {"../disk/versions/1/agent": "#!/bin/sh\necho ran", "../disk/notes": "private"}
    (tmp_path / "home").symlink_to("disk")
    (tmp_path / "disk/bin").mkdir(parents=True)
    (tmp_path / "disk/bin/agent").symlink_to(tmp_path / "home/current/agent")
    (tmp_path / "disk/current").symlink_to("versions/1")
    bench = Bench(tmp_path / "config", '[agents.coder]\ncommand = ["../home/bin/agent"]', files)
    report = await bench.perform(bench.agent("coder"))
    assert (report.error, report.result["summary"]) == (None, "ran")


async def test_what_the_operators_variables_name_is_shown_but_not_a_steps(tmp_path, monkeypatch):
    program("bwrap")
    monkeypatch.setenv("SSL_CERT_DIR", f"{tmp_path}/absent:{tmp_path}/certs")
    env = f'{{ PATH = "{tmp_path}/node/bin:/usr/bin:/bin", NODE_EXTRA_CA_CERTS = "{tmp_path}/ca.pem" }}'
    files = {"../certs/a": "one ", "../ca.pem": "two ", "../node/bin/tool": "#!/bin/sh\necho three"}
    files["../own.pem"] = "private"
    bench = Bench(tmp_path / "config", f'[agents.coder]\ncommand = ["sh"]\nenv = {env}', files)
    script = f'cat {tmp_path}/certs/a "$NODE_EXTRA_CA_CERTS" "$SSL_CERT_FILE"; tool'
    report = await bench.perform(bench.agent("coder", script, {"SSL_CERT_FILE": [f"{tmp_path}/own.pem"]}))
    assert report.result["summary"] == "one two three"


async def test_a_config_in_a_shared_folder_does_not_uncover_it(tmp_path, monkeypatch):
    program("bwrap")
    monkeypatch.setenv("HOME", str(tmp_path))
    bench = Bench(tmp_path / ".config", files={"other/login": "private"})
    assert (await bench.run(["ls", str(bench.folder)])).result["summary"] == "rouse.toml\nstate"


async def test_only_an_unconfined_order_goes_without(bench):
    command = ["test", "-e", str(bench.config.token_file)]
    assert (await bench.run(command, confined=False)).outcome == "success"
    assert (await bench.run(command)).outcome == "failure"


async def test_refuses_to_launch_where_bubblewrap_does_not_work(tmp_path, monkeypatch):
    broken = "#!/bin/sh\necho 'bwrap: No permissions to create a new namespace' >&2; exit 1"
    bench = Bench(tmp_path, files={"broken/bwrap": broken})
    for folder, cause in (("missing", "not on the daemon's PATH"), ("broken", "No permissions")):
        monkeypatch.setenv("PATH", str(tmp_path / folder))
        report = await bench.run(["/bin/touch", "ran"])
        assert report.outcome == "failure"
        assert cause in report.error
        assert 'sandbox = "none"' in report.error
    assert not (bench.scratch() / "ran").exists()
