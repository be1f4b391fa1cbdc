"""Checks Slurm and the shared folder, by sending one real job the way a step's would go."""

import asyncio
import secrets
import shutil
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from rouse.cli.checkup.finding import Finding, Setup, ok, problem, warning
from rouse.config import Config, Secrets
from rouse.core import placement
from rouse.core.errors import Invalid
from rouse.core.jobs import SLURM, CommandJob, Order, Whereabouts
from rouse.core.workflow import Command
from rouse.engine.catalog import Catalog
from rouse.processes import layout
from rouse.processes.launcher import Processes
from rouse.processes.slurm.client import Client, Unanswered

QUEUE_SECONDS = 30
_CACHE_SECONDS = 1
_MOUNTS = Path("/proc/self/mounts")
_PROBE = "timeout 5 squeue --noheader --me >/dev/null 2>&1 && echo reached; true"


def slurm(setup: Setup) -> Iterator[Finding]:
    """Says nothing where nothing uses a cluster."""
    config = setup.config
    requests = _requests(config)
    if not (requests or "slurm" in config.model_fields_set):
        return

    async def collect() -> list[Finding]:
        return [finding async for finding in _examine(config, requests)]

    yield from _mounts(config)
    yield from asyncio.run(collect())


def _requests(config: Config) -> dict[str, list[str]]:
    asked = {
        f"agent {name}": profile.slurm.model_dump() if profile.slurm else {}
        for name, profile in config.agents.items()
        if profile.executor == SLURM
    }
    for name, entry in Catalog.load(config).entries.items():
        for step in entry.workflow.steps.values():
            if isinstance(step.action, Command) and step.action.placement:
                asked[f"step {step.name} of {name}"] = step.action.placement.options
    return {who: placement.sbatch_options(config.slurm.model_dump(), own) for who, own in asked.items()}


def _mounts(config: Config) -> Iterator[Finding]:
    if _nfs_options(config.state_dir) is not None:
        yield problem(
            f"{config.state_dir} is on NFS, where SQLite is not safe.",
            "Put state_dir on this machine's disk, and give the shared folder as shared_dir.",
        )
    options = _nfs_options(config.files_dir)
    if options is not None and int(options.get("acregmax", 60)) > _CACHE_SECONDS:
        yield warning(
            f"NFS caches attributes in {config.files_dir}, so git may miss another machine's changes.",
            f"Mount it with actimeo={_CACHE_SECONDS}, here and on the nodes.",
        )


def _nfs_options(folder: Path) -> dict[str, str] | None:
    mounts = {
        Path(fields[1].replace("\\040", " ")): fields
        for fields in map(str.split, _MOUNTS.read_text(errors="replace").splitlines())
    }
    real = folder.resolve()
    fields = next((mounts[path] for path in (real, *real.parents) if path in mounts), None)
    if not fields or fields[2] not in ("nfs", "nfs4"):
        return None
    return dict(option.partition("=")[::2] for option in fields[3].split(","))


async def _examine(config: Config, requests: dict[str, list[str]]) -> AsyncIterator[Finding]:
    client = Client()
    try:
        await client.jobs()
        yield ok("The controller answers.")
        for who, options in requests.items():
            try:
                await client.submit([*options, "--parsable", "--test-only"], b"#!/bin/sh\n")
            except Invalid as error:
                yield problem(f"{who}: {error}")
    except Unanswered as error:
        yield problem(f"Slurm does not answer ({error}).", "Check slurmctld, munge and slurm.conf.")
        return
    yield await _probe(config)


async def _probe(config: Config) -> Finding:
    processes, stop, seen = Processes(config, Secrets()), asyncio.Event(), Whereabouts("no word from Slurm")

    async def note(_: Order, where: Whereabouts) -> None:
        nonlocal seen
        seen = where

    processes.listen(note)
    run, job = f"doctor-{secrets.token_hex(4)}", CommandJob(["sh", "-c", _PROBE])
    order = Order(run=run, workflow="", step="probe", visit=1, attempt=1, job=job, executor=SLURM)
    asyncio.get_running_loop().call_later(QUEUE_SECONDS, stop.set)
    try:
        config.files_dir.mkdir(0o700, parents=True, exist_ok=True)
        report = await processes.perform(order, stop)
    finally:
        shutil.rmtree(layout.run_folder(config, run), ignore_errors=True)
    if stop.is_set():
        return warning(
            f"A trial job had not finished after {QUEUE_SECONDS} s: {seen.note}.",
            "So the shared folder is unchecked. Try again when the cluster has room.",
        )
    if report.outcome != "success":
        return problem(f"A trial job failed. {report.error}")
    if config.sandbox != "none" and report.result["summary"]:
        return problem(
            f"The sandbox on {seen.node} can reach Slurm, so a process could submit a job outside it.",
            "Keep munge's socket under /run, and keep /run out of sandbox_readable.",
        )
    return ok(f"A trial job ran on {seen.node}, which shares {config.files_dir}.")
