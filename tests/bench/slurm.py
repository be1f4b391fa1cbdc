"""What Slurm adds to a launch, and what following 10 or 200 jobs costs the daemon and the controller."""

import os
import time
from pathlib import Path

import pytest

from rouse.core.times import parse_instant
from tests.bench.harness import Figure, pss_mib, scratch_daemon
from tests.support.daemon import eventually
from tests.support.slurm import started_cluster

LAUNCHES = 10
WINDOW = 10  # seconds
WORKFLOWS = {
    "local": 'steps: {work: {run: [date, "+%s%3N"]}}',
    "slurm": 'steps: {work: {run: [date, "+%s%3N"], executor: slurm}}',
    "long": "steps: {work: {run: [sleep, 600], executor: slurm, slurm: {partition: crowded, memory: 50M}}}",
}


def cpu_seconds(pid):
    """Its own, and that of the clients that it has called."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def launch(daemon, workflow):
    """Milliseconds from the run's start to its process's, and from there to the recorded result."""
    run = daemon.run(workflow)
    shown = daemon.until(run, "succeeded")
    began = parse_instant(shown["started_at"])
    started = int(shown["steps"]["work"]["result"]["summary"])
    return started - began, parse_instant(shown["ended_at"]) - started


def following(daemon, cluster, count, before):
    spent = cpu_seconds(daemon.process.pid)
    for _ in range(count - before):
        daemon.run("long")
    eventually(lambda: len(daemon.logged("attempt.placed")) == LAUNCHES + count or time.sleep(0.2), 300)
    if before:
        each = (cpu_seconds(daemon.process.pid) - spent) / (count - before) * 1000
        yield Figure("CPU of the daemon and sbatch to start a job", "ms", [each])
    calls, spent = cluster.calls("squeue"), cpu_seconds(daemon.process.pid)
    time.sleep(WINDOW)
    calls, spent = cluster.calls("squeue") - calls, cpu_seconds(daemon.process.pid) - spent
    yield Figure(f"{count} jobs running: calls for status", f"in {WINDOW} s", [calls])
    yield Figure(f"{count} jobs running: CPU of the daemon and squeue", "% of a core", [spent / WINDOW * 100])
    yield Figure(f"{count} jobs running: the daemon's memory", "MiB PSS", [pss_mib(daemon.process.pid)])


def measure():
    try:
        with started_cluster() as cluster, cluster.entered(), scratch_daemon() as daemon:
            for name, text in WORKFLOWS.items():
                daemon.define(text, name)
            daemon.start()
            for where in ("local", "slurm"):
                starts, ends = zip(*(launch(daemon, where) for _ in range(LAUNCHES)), strict=True)
                yield Figure(f"From a run's start to its process's, {where}", "ms", list(starts))
                yield Figure(f"From the process to its recorded result, {where}", "ms", list(ends))
            yield from following(daemon, cluster, 10, 0)
            yield from following(daemon, cluster, 200, 10)
    except pytest.skip.Exception as missing:
        yield f"Not measured: {missing.msg}"
