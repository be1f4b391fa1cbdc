"""The Slurm executor on a real cluster, with no engine."""

import asyncio
import errno
import os
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from rouse.core.jobs import CommandJob, Placement, Secret
from rouse.processes.slurm import job as jobs
from rouse.processes.slurm.client import Client, Unanswered
from tests.support.parts import program
from tests.support.processes import Bench, process_files, until
from tests.support.slurm import CPUS, QUICK

TOKEN = "a-secret-for-the-cluster"
SECRETS = '[secrets.NPM]\nfile = "secrets/npm"\nworkflows = ["flow"]\n'
WAITS = "echo x >>starts; until [ -e go ]; do sleep 0.05; done; echo finished"


class Died(BaseException):
    pass


class Jobs(Bench):
    def __init__(self, folder, top='sandbox = "none"', slurm=QUICK):
        self.told = []
        super().__init__(folder, f"{top}\n{slurm}{SECRETS}", {"secrets/npm": TOKEN}, executor="slurm")

    def restart(self):
        async def listen(order, where):
            self.told.append(where)

        super().restart()
        self.processes.listen(listen)

    def job(self, script, env=None, **asked):
        return self.order(CommandJob(["sh", "-ec", script], env or {}, placement=Placement("slurm", asked)))

    async def running(self, order):
        """Starts it, and gives its task and Slurm's id once its script has begun."""
        task, _ = self.start(order)
        await until(lambda: (self.scratch() / "starts").exists() and self.told and self.told[-1].node)
        return task, self.told[-1].note.split()[-1]

    def starts(self):
        return (self.scratch() / "starts").read_text().count("x")


@pytest.fixture
def bench(cluster, tmp_path):
    return Jobs(tmp_path)


@pytest.fixture
def instead(cluster, tmp_path, monkeypatch):
    """Puts a script in front of one of Slurm's clients, which it can call as $REAL."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=":")

    def put(name, script):
        (folder / name).write_text(f"#!/bin/sh\nREAL={cluster.folder}/bin/{name}\ncd {tmp_path}\n{script}\n")
        (folder / name).chmod(0o755)

    return put


async def test_the_request_reaches_slurm_over_the_configs_defaults(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "closed")
    bench = Jobs(tmp_path, slurm=f'{QUICK}cpus = 2\nmemory = "1G"\noptions = ["--time=7"]\n')
    report = await bench.perform(
        bench.job("scontrol show job $SLURM_JOB_ID", cpus=3, options=["--comment=a b; $(c)"])
    )
    for fact in ("CPUs/Task=3", "MinMemoryNode=1G", "TimeLimit=00:07:00", "Comment=a b; $(c)", "Requeue=0"):
        assert fact in report.result["summary"]


async def test_what_slurm_cannot_give_fails_at_once_in_its_words(bench, cluster):
    orders = {
        "invalid partition specified: nowhere": bench.job(
            "true", {"T": [Secret("NPM")]}, partition="nowhere"
        ),
        "Memory specification can not be satisfied": bench.job("true", memory="9T"),
        "Invalid generic resource": bench.job("true", options=["--gres=gpu:1"]),
        "CPU count per node can not be satisfied": bench.job("true", cpus=CPUS + 1),
        "Slurm can never start job": bench.job("true", options=["--time=61"]),
    }
    for words, report in zip(orders, await asyncio.gather(*map(bench.perform, orders.values())), strict=True):
        assert report.outcome == "failure"
        assert words in report.error
    assert not cluster.jobs()
    assert not bench.holders_of(TOKEN)


async def test_a_job_waits_while_every_node_is_drained(bench, cluster):
    cluster.call("scontrol", "update", "NodeName=n1,n2", "State=DRAIN", "Reason=Repairs")
    try:
        task, _ = bench.start(bench.job("true"))
        await until(lambda: task.done() or (bench.told and "(" in bench.told[-1].note))
    finally:
        cluster.call("scontrol", "update", "NodeName=n1,n2", "State=UNDRAIN")
    assert (await task).outcome == "success"


async def test_without_slurms_client_it_says_what_to_install(bench, monkeypatch):
    monkeypatch.setenv("PATH", str(bench.folder))
    assert "Install Slurm's client" in (await bench.run("true")).error


async def test_slurm_never_holds_a_secret(bench, cluster):
    order = bench.job('printf %s "$T" | wc -c', {"T": [Secret("NPM")]}, partition="closed")
    task, _ = bench.start(order)
    await until(lambda: bench.told and "PartitionDown" in bench.told[-1].note)
    [job] = cluster.jobs()
    assert TOKEN not in cluster.call("scontrol", "--details", "show", "job", job)
    assert TOKEN not in cluster.call("scontrol", "write", "batch_script", job, "-")
    stored = list(cluster.folder.glob(f"state/hash.*/job.{job}/*"))
    assert {path.name for path in stored} == {"environment", "script"}
    assert not [path for path in stored if TOKEN.encode() in path.read_bytes()]
    assert not [pid for pid, data in process_files("cmdline") if TOKEN.encode() in data]
    assert [path.stat().st_mode & 0o777 for path in bench.holders_of(TOKEN)] == [0o600]
    cluster.call("scontrol", "update", f"JobId={job}", "Partition=main")
    assert (await task).result["summary"] == str(len(TOKEN))
    assert not bench.holders_of(TOKEN)


async def test_a_daemon_that_dies_while_writing_the_secrets_leaves_no_copy(bench, monkeypatch):
    def die(draft, path):
        if path.name == "launch":
            raise Died
        return draft.rename(path)

    order = bench.job("true", {"T": [Secret("NPM")]})
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", die)
        patch.setattr(Path, "unlink", lambda *_, **__: None)
        with pytest.raises(Died):
            await bench.perform(order)
    assert bench.holders_of(TOKEN)
    assert (await bench.perform(order)).outcome == "success"
    assert not bench.holders_of(TOKEN)


async def test_a_full_disk_leaves_no_copy_of_the_secrets(bench, monkeypatch):
    def fsync(_):
        if bench.holders_of(TOKEN):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    assert "No space left" in (await bench.perform(bench.job("true", {"T": [Secret("NPM")]}))).error
    assert not bench.holders_of(TOKEN)


async def test_odd_paths_and_names_stay_text(cluster, tmp_path):
    benches = [Jobs(tmp_path / name) for name in ("100%j $(x) 'é'", "back\\slash%j")]
    orders = [bench.command("pwd", step="a,b|%x é") for bench in benches]
    reports = await asyncio.gather(*map(Jobs.perform, benches, orders, strict=True))
    for bench, order, report in zip(benches, orders, reports, strict=True):
        assert report.result["summary"] == str(bench.scratch())
        assert (bench.files(order).folder / "slurm.log").exists()


async def test_outside_the_sandbox_too_leftovers_end_before_the_report(bench):
    report = await bench.run("trap '' TERM; setsid sleep 90 & echo done")
    assert report.result["summary"] == "done"
    commands = dict(process_files("cmdline"))
    assert not [pid for pid in bench.survivors() if commands.get(pid, b"").startswith(b"sleep")]


async def test_the_sandbox_cannot_reach_slurm_even_where_its_folder_is_readable(cluster, tmp_path):
    program("bwrap")
    bench = Jobs(tmp_path, f'sandbox_readable = ["{cluster.folder}"]')
    script = (
        f"test -r {cluster.conf}; ls -A {cluster.folder}/munge; {cluster.clients['sbatch']} --wrap=true 2>&1"
    )
    env = {"SLURM_CONF": [str(cluster.conf)]}
    for report in await asyncio.gather(
        *(bench.run(script, env=env, executor=each) for each in ("slurm", "local"))
    ):
        assert report.outcome == "failure"
        assert report.result["summary"].startswith("sbatch: error: ")
        assert "munge/socket" in report.result["summary"]


async def test_the_sandbox_starts_on_a_node_that_lacks_the_daemons_own_folders(cluster, tmp_path, instead):
    """As with secrets under /etc/rouse, which only the daemon's machine has."""
    program("bwrap")
    bench = Jobs(tmp_path, "")
    (tmp_path / ".env").write_text("private")
    instead("sbatch", 'rm -r secrets; $REAL "$@"')
    report = await bench.run(
        f"test ! -s {tmp_path}/.env; test -s {tmp_path}/rouse.toml; cat /etc/resolv.conf"
    )
    assert (report.outcome, report.error) == ("success", None)


async def test_a_controller_that_cannot_give_its_config_is_only_unreachable(bench, cluster, instead):
    """In a configless cluster, each call first fetches slurm.conf."""
    cluster.stop("slurmctld")
    instead("sbatch", 'unset SLURM_CONF; SLURM_CONF_SERVER=127.0.0.1 $REAL "$@"')
    with pytest.raises(Unanswered):
        await Client().submit([], b"#!/bin/sh\n")


async def test_a_submission_whose_answer_was_lost_is_found_and_not_repeated(bench, cluster, instead):
    instead("sbatch", '$REAL "$@"; echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1')
    before = cluster.calls("sbatch")
    assert (await bench.run("echo x >>starts")).outcome == "success"
    assert (bench.starts(), cluster.calls("sbatch")) == (1, before + 1)


async def test_of_two_jobs_for_one_attempt_only_one_starts(bench, cluster, instead):
    instead("sbatch", 'cat >script; $REAL "$@" <script; $REAL "$@" <script')
    task, _ = await bench.running(bench.job(WAITS))
    await until(lambda: list(cluster.jobs().values()) == ["RUNNING"])
    (bench.scratch() / "go").touch()
    assert ((await task).outcome, bench.starts()) == ("success", 1)


@pytest.mark.parametrize("script", ["kill -9 $PPID", '$REAL "$@"; kill -9 $PPID'], ids=["before", "after"])
async def test_a_daemon_that_dies_in_sbatch_leaves_one_start(bench, cluster, instead, script):
    instead("sbatch", script)
    order, before = bench.job("echo x >>starts"), cluster.calls("sbatch")
    with bench.daemon(order) as daemon:
        assert daemon.wait() == -9
    instead("sbatch", '$REAL "$@"')
    assert (await bench.perform(replace(order, adopted=True))).outcome == "success"
    assert (bench.starts(), cluster.calls("sbatch")) == (1, before + 1)


async def test_a_requeued_job_is_lost_and_does_not_start_again(bench, cluster):
    task, job = await bench.running(bench.job(WAITS))
    cluster.call("scontrol", "update", f"JobId={job}", "Requeue=1")
    cluster.call("scontrol", "requeue", job)
    report = await task
    assert (report.outcome, bench.starts()) == ("lost", 1)
    assert "back in its queue" in report.error
    await until(lambda: not cluster.jobs())


async def test_a_preempted_job_is_lost_even_if_it_exits_with_0(bench, cluster):
    task, _ = await bench.running(bench.job(f"trap 'exit 0' TERM; {WAITS}"))
    cluster.call("sbatch", "-p", "urgent", "-N2", "--exclusive", "-o", "/dev/null", "--wrap=true")
    report = await task
    assert report.outcome == "lost"
    assert "preempted" in report.error


async def test_a_job_over_its_memory_fails_and_says_so(bench):
    script = f"{sys.executable} -c 'import time; held = b\"x\" * 100_000_000; time.sleep(60)'"
    report = await bench.perform(bench.job(script, memory="20M", options=["--acctg-freq=task=1"]))
    assert report.outcome == "failure"
    assert "ran out of memory on n" in report.error


async def test_the_state_that_cgroups_give_for_memory_fails_too(bench, instead):
    """This cluster has no cgroups, so the state is written into squeue's answer."""
    instead("squeue", '$REAL "$@" | sed "s/|COMPLETED|/|OUT_OF_MEMORY|/"')
    assert "ran out of memory" in (await bench.run("kill -9 $$")).error


async def test_a_node_without_the_shared_folder_fails_with_the_remedy(bench, instead):
    instead("sbatch", 'sed "s,/launch,/absent," | $REAL "$@"')
    report = await bench.run("true")
    assert report.outcome == "failure"
    assert "shared folder" in report.error
    assert "absent" in report.error


async def test_a_result_that_shows_late_is_not_taken_for_lost(cluster, tmp_path, monkeypatch):
    """As behind NFS's cache: the folder looks unchanged until well after Slurm has called the job ended."""
    bench, look = Jobs(tmp_path, slurm='[slurm]\npoll = "100ms"\n'), jobs.look
    monkeypatch.setattr(jobs, "look", lambda files, before: before)
    task, _ = bench.start(bench.job("echo x >>starts"))
    await until(lambda: (bench.scratch() / "starts").exists() and not cluster.jobs())
    asked = cluster.calls("squeue")
    await until(lambda: cluster.calls("squeue") > asked + 3)
    assert not task.done()
    monkeypatch.setattr(jobs, "look", look)
    assert (await task).outcome == "success"


async def test_jobs_outlive_a_reboot_and_slurms_memory_of_them(bench, instead):
    finishes = bench.job(WAITS)
    vanishes = bench.job(": >up; until [ -e go ]; do sleep 0.05; done; kill -9 0")
    tasks = [bench.start(vanishes)[0], (await bench.running(finishes))[0]]
    await until((bench.scratch() / "up").exists)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    bench.restart()
    bench.processes.boot = bench.processes.boot[::-1]
    assert not bench.processes.has_ended(finishes)
    (bench.scratch() / "go").touch()
    await until(lambda: bench.processes.has_ended(finishes))
    instead("squeue", "true")
    assert (await bench.perform(finishes)).result["summary"] == "finished"
    assert (await bench.perform(vanishes)).outcome == "lost"
    assert bench.starts() == 1


async def test_one_query_a_round_serves_all_jobs_and_none_is_made_without_jobs(bench, cluster):
    started = [bench.start(bench.job("true", partition="closed")) for _ in range(20)]
    await until(lambda: len(cluster.jobs()) == 20)
    loop = asyncio.get_running_loop()
    began, before = loop.time(), cluster.calls("squeue")
    await until(lambda: cluster.calls("squeue") >= before + 5)
    assert cluster.calls("squeue") - before <= (loop.time() - began) / 0.1 + 1
    for _, stop in started:
        stop.set()
    assert {(await task).error for task, _ in started} == {"It was stopped."}
    assert not cluster.jobs()
    assert asyncio.all_tasks() == {asyncio.current_task()}
