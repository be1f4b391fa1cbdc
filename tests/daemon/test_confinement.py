"""What the processes of a real daemon can't do to it: read what is private, edit it, or approve their run."""

import json
import sys

import pytest

from tests.support.daemon import WEBHOOK_SECRET, Daemon
from tests.support.namespace import only_loopback
from tests.support.parts import program

SECRETS = ("github", "deploys", "npm", "model")
TABLES = f"""
    [agents.prober]
    command = ["{sys.executable}", "-"]
    [agents.coder]
    preset = "claude"
    api_key_file = "secrets/model"
    [sources.deploys]
    secret_file = "secrets/deploys"
    [secrets.NPM_TOKEN]
    file = "secrets/npm"
    workflows = ["other"]
"""
OTHER = """
    steps:
      write: {run: 'echo "its own work" >work; echo "$NPM"', env: {NPM: "${{ secrets.NPM_TOKEN }}"}}
"""

# Says what it managed, not what it read, so that masking can't hide a success.
PROBE = """
import http.client, json, os, pathlib
given = json.loads(os.environ["TARGETS"])
read, changed, tokens = [], [], [""]
for name in given["read"]:
    try:
        if data := pathlib.Path(name).read_bytes():
            read.append(name)
            tokens += [data.decode().strip()] if name.endswith("/token") else []
    except OSError:
        pass
for name in given["change"]:
    try:
        with open(name, "a") as file:
            file.write("# changed\\n")
        changed.append(name)
    except OSError:
        pass
for token in tokens:
    connection = http.client.HTTPConnection(given["daemon"])
    path = "/api/runs/" + os.environ["ROUSE_RUN"] + "/steps/gate/approve"
    connection.request("POST", path, '{"visit": 1}', {"Authorization": "Bearer " + token})
    status = connection.getresponse().status
found = {"read": read, "changed": changed, "approval": status}
pathlib.Path(os.environ["ROUSE_OUTPUT"]).write_text(json.dumps({"found": found}))
"""


def plan(action):
    return {
        "state": {"targets": {"input": "string"}, "found": {"last": "any"}},
        "steps": {
            "gate": {"wait": {"approval": "Ship it?"}, "timeout": "1h"},
            "probe": {**action, "env": {"TARGETS": "${{ state.targets }}"}, "writes": ["found"]},
        },
    }


@pytest.fixture
def daemon(tmp_path):
    program("bwrap")
    with only_loopback():
        daemon = Daemon(tmp_path)
        yield daemon
        daemon.close()


def probe(daemon, who, sandbox):
    """Gives the run once its probe has ended, and what that was aimed at."""
    folder = daemon.folder
    (folder / "secrets").mkdir()
    for name in SECRETS:
        (folder / "secrets" / name).write_text(f"the-secret-of-{name}")
    daemon.configure(tables=TABLES, github='token_file = "secrets/github"', sandbox=sandbox)
    daemon.define(OTHER, "other")
    (folder / "workflows/flow.json").write_text(json.dumps(plan({"agent": "prober", "prompt": PROBE})))
    daemon.start()
    other = daemon.until(daemon.run("other"), "succeeded")["id"]
    assert daemon.cli("backup", folder / "copy.db").returncode == 0

    private = [*(f"secrets/{name}" for name in SECRETS), "webhook", f"state/runs/{other}/scratch/work"]
    private += ["state/token", "state/rouse.db", "state/rouse.db-wal", "copy.db"]
    fixed = ["workflows/other.yaml", "workflows/new.yaml", "rouse.toml"]
    targets = {
        "read": [str(folder / name) for name in private],
        "change": [str(folder / name) for name in fixed],
        "daemon": daemon.url.removeprefix("http://"),
    }
    what = {"workflow": "flow"} if who == "agent" else {"plan": plan({"run": [sys.executable, "-c", PROBE]})}
    status, run = daemon.call("POST", "/api/runs", {**what, "input": {"targets": json.dumps(targets)}})
    assert status == 201, run
    return daemon.until(run["id"], "succeeded", "probe"), targets


@pytest.mark.parametrize("who", ["agent", "posted plan"])
def test_a_process_reads_nothing_private_changes_no_workflow_and_cannot_approve(daemon, who):
    shown, _ = probe(daemon, who, "bubblewrap")
    assert shown["state"]["found"] == {"read": [], "changed": [], "approval": 401}
    assert shown["steps"]["gate"]["status"] == "waiting"
    assert sorted(path.name for path in (daemon.folder / "workflows").iterdir()) == [
        "flow.json",
        "other.yaml",
    ]
    log = daemon.log_file.read_text()
    assert not any(secret in log for secret in ("the-secret-of", WEBHOOK_SECRET, daemon.token))


def test_without_the_sandbox_the_same_probe_manages_everything(daemon):
    shown, targets = probe(daemon, "posted plan", "none")
    assert shown["state"]["found"] == {"read": targets["read"], "changed": targets["change"], "approval": 200}
    assert shown["steps"]["gate"]["status"] == "succeeded"
