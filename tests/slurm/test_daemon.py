"""A real daemon that sends its processes to a real cluster."""

import json
import os
import signal
import subprocess
import time

import pytest

from rouse.core.times import parse_instant
from tests.support.agents import KEY, scripted_profile
from tests.support.daemon import ROUSE, Daemon, eventually
from tests.support.model_server import ModelServer, Return, Shell
from tests.support.parts import program
from tests.support.slurm import CPUS, NODES, QUICK

AGENT = """#!/bin/sh
echo "$ROUSE_ATTEMPT" >>starts
echo "working on $SLURMD_NODENAME"
until [ -e go ]; do sleep 0.05; done
"""
PROFILE = f"""
[agents.coder]
command = ["./agent"]
executor = "slurm"
slurm = {{ cpus = {CPUS // 2} }}
"""
WORK = "steps: {work: {agent: coder, prompt: Work., timeout: 1m}}"


class Site(Daemon):
    """Its shared folder lies apart from its database."""

    def __init__(self, folder):
        (folder / "config").mkdir()
        super().__init__(folder / "config")
        self.shared = folder / "shared"
        (self.folder / "agent").write_text(AGENT)
        (self.folder / "agent").chmod(0o755)
        self.set_up()
        self.define(WORK)

    def set_up(self, tables=PROFILE, top=""):
        top += f'\nshared_dir = "{self.shared}"\nmax_agents = 1\nmax_processes = 1'
        self.configure(top, QUICK + tables, sandbox="bubblewrap")

    def step(self, run):
        return self.show(run)["steps"]["work"]

    def starts(self, run):
        path = self.shared / "runs" / run / "scratch/starts"
        return path.read_text().split() if path.exists() else []

    def release(self, run):
        (self.shared / "runs" / run / "scratch/go").touch()

    def at_work(self):
        run = self.run()
        eventually(lambda: self.starts(run) and self.step(run)["status"] == "running")
        return run

    def notes(self, run):
        records = self.get(f"/api/runs/{run}/log")["records"]
        return [record["note"] for record in records if record["type"] == "step.noted"]


@pytest.fixture
def site(cluster, tmp_path):
    program("bwrap")
    site = Site(tmp_path)
    yield site
    site.close()
    assert not [line for line in site.logged() if "exception" in line]


def test_agents_fill_both_nodes_and_each_starts_once_through_a_sigkill(site, cluster):
    site.start()
    runs = [site.run() for _ in range(5)]

    def placed():
        steps = {run: site.step(run) for run in runs}
        running = {
            run: step for run, step in steps.items() if step["status"] == "running" and site.starts(run)
        }
        return (
            len(running) == 4
            and any("(Resources)" in step.get("note", "") for step in steps.values())
            and running
        )

    running = eventually(placed)
    [last] = set(runs) - running.keys()
    assert sorted(step["node"] for step in running.values()) == sorted(NODES * 2)
    assert (site.step(last)["status"], "deadline" in site.step(last)) == ("queued", False)
    assert "is queued: Slurm job" in site.show(last)["activity"]
    notes = {run: site.notes(run) for run in running}

    site.kill()
    first, *others = running
    site.release(first)
    eventually(lambda: site.starts(last))  # it leaves the queue while no daemon looks
    began = time.time() * 1000
    site.start()
    assert site.show(first)["status"] == "succeeded"
    assert parse_instant(site.until(last, "running", "work")["steps"]["work"]["deadline"]) <= began + 60_000
    for run in others:
        assert (site.step(run)["deadline"], site.notes(run)) == (running[run]["deadline"], notes[run])
    for run in runs:
        site.release(run)
    for run in runs:
        site.until(run, "succeeded")
        assert site.starts(run) == ["1"]
    assert site.cli("verify").returncode == 0


def test_the_node_and_live_output_show_and_cancel_ends_the_job(site, cluster):
    run = site.start().at_work()
    node = site.step(run)["node"]
    command = [ROUSE, "logs", "-f", run, "--config", site.config]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert follower.stdout.readline() == f"── work · visit 1 · attempt 1 · on {node} ──\n"
            assert follower.stdout.readline() == f"working on {node}\n"
            page = site.get(f"/runs/{run}?step=work")
            assert f"<dt>Node</dt><dd>{node}</dd>" in page
        finally:
            site.call("POST", f"/api/runs/{run}/cancel")
    eventually(lambda: not cluster.jobs())


def test_the_timeout_counts_only_once_the_job_runs_and_then_ends_it(site, cluster):
    site.define("steps: {work: {run: sleep 60, executor: slurm, slurm: {partition: closed}, timeout: 300ms}}")
    run = site.start().run()
    eventually(lambda: "PartitionDown" in site.step(run).get("note", ""))
    asked = cluster.calls("squeue")
    eventually(lambda: cluster.calls("squeue") > asked + 4)
    assert site.step(run)["status"] == "queued"
    assert len(site.notes(run)) == len(set(site.notes(run)))
    [job] = cluster.jobs()
    cluster.call("scontrol", "update", f"JobId={job}", "Partition=main")
    assert site.until(run, "failed")["steps"]["work"]["outcome"] == "timeout"
    eventually(lambda: not cluster.jobs())


def test_a_dead_node_loses_its_attempt_and_a_retry_runs_on_the_other(site, cluster):
    site.define("steps: {work: {agent: coder, prompt: Work., retry: {attempts: 2}}}")
    run = site.start().at_work()
    node = site.step(run)["node"]
    cluster.crash(node)
    # As the controller does by itself after SlurmdTimeout.
    cluster.call("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=Not responding")
    eventually(lambda: site.starts(run) == ["1", "2"])
    site.release(run)
    assert site.until(run, "succeeded")["steps"]["work"]["node"] != node
    [deferred] = site.logged("attempt.deferred")
    assert (deferred["outcome"], deferred["error"]) == (
        "lost",
        f"The job on {node} was lost: its node failed.",
    )


def test_a_restart_of_the_controller_loses_nothing(site, cluster):
    going = site.start().at_work()
    cluster.stop("slurmctld")
    eventually(lambda: site.logged("slurm.unreachable"))
    waiting = site.run()
    assert "Unable to contact slurm controller" in eventually(lambda: site.step(waiting).get("note"))
    assert [site.step(run)["status"] for run in (going, waiting)] == ["running", "queued"]
    cluster.start("slurmctld")
    eventually(lambda: site.starts(waiting))
    for run in (going, waiting):
        site.release(run)
        site.until(run, "succeeded")
        assert site.starts(run) == ["1"]
    assert site.logged("slurm.recovered")


@pytest.mark.parametrize("command", ["kill", "restore"])
def test_kill_and_restore_end_the_jobs_of_a_stopped_daemon(site, cluster, command, tmp_path):
    run = site.start().at_work()
    site.stop(signal.SIGTERM)
    if command == "kill":
        assert site.cli("kill").stdout == f"Ended {run} work.1.1\n"
    else:
        site.cli("backup", tmp_path / "copy", check=True)
        site.cli("restore", tmp_path / "copy", "--replace", check=True)
    assert not cluster.jobs()
    assert site.start().until(run, "failed")["steps"]["work"]["outcome"] == "lost"


def test_claude_code_works_on_a_node_in_a_workspace_that_is_all_in_the_shared_folder(site, tmp_path):
    origin = tmp_path / "origin"
    git = ["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.org", "-C", origin]
    origin.mkdir()
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "The first commit"], check=True)
    look = Shell(f"git log --format=%s >seen; ls {site.shared}/runs >>seen")
    with ModelServer(look, Return({"done": True})) as model:
        table, files = scripted_profile("claude", model.url)
        (site.folder / "secrets").mkdir()
        (site.folder / "secrets/coder").write_text(files["secrets/coder"])
        site.set_up(table.replace("preset =", 'executor = "slurm"\npreset ='))
        site.define(f"""
            state: {{done: {{last: boolean}}}}
            workspace: {{repo: "{origin}"}}
            steps:
              work: {{agent: coder, prompt: Work., writes: [done]}}
              look: {{needs: [work], run: cat seen}}
        """)
        site.start()
        (site.shared / "runs/another").mkdir()
        run = site.run()
        shown = site.until(run, "succeeded")
    assert shown["steps"]["work"]["node"] in NODES
    assert shown["steps"]["look"]["result"]["summary"] == f"The first commit\n{run}"
    assert {path.name: path.stat().st_mode & 0o777 for path in site.shared.iterdir()} == dict.fromkeys(
        ("runs", "mirrors", "agents"), 0o700
    )
    assert any((site.shared / "mirrors").iterdir())
    assert not [path for path in (site.folder / "state").iterdir() if path.is_dir()]
    assert not [
        path for path in site.shared.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()
    ]


def test_the_doctor_tries_each_request_and_one_job(site):
    site.define("steps: {work: {run: make, executor: slurm, slurm: {partition: nowhere}}}")
    findings = json.loads(site.cli("doctor", "--json").stdout)["findings"]
    answers, refused, ran = (each for each in findings if each["check"] == "slurm")
    assert [each["status"] for each in (answers, refused, ran)] == ["ok", "problem", "ok"]
    assert refused["message"].startswith("step work of flow: Slurm refused the job: invalid partition")
    assert ran["message"].endswith(f"which shares {site.shared}.")
    assert not os.listdir(site.shared / "runs")  # noqa: PTH208
