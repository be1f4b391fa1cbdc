"""Carries out the orders that need a process: starts or adopts it, and reports how it ended."""

import asyncio
import os
import shutil
from contextlib import suppress
from dataclasses import replace as amended
from functools import partial
from pathlib import Path

import structlog
from msgspec.structs import replace

from rouse.config import Config, Profile, Secrets
from rouse.core import limits, placement
from rouse.core.errors import Invalid
from rouse.core.jobs import LOCAL, SLURM, AgentJob, CommandJob, Order, Report
from rouse.processes import agents, environment, layout, output, reports, sandbox
from rouse.processes.executor import Executor, Fate, Listener, nobody
from rouse.processes.layout import Workdir
from rouse.processes.local import LocalExecutor
from rouse.processes.masking import Masker
from rouse.processes.presets import PRESETS
from rouse.processes.slurm import job as slurm_job
from rouse.processes.slurm.executor import SlurmExecutor
from rouse.processes.wrapper import SCRIPT, Files, Launch, disk_is_full, size, wrap

log = structlog.get_logger()

_SMALL = 32 * limits.KIB  # so little is read faster than a thread is woken
_BOOT_ID = 36  # the characters of `boot` that are the machine's; a restored database adds its own


class Processes:
    def __init__(self, config: Config, secrets: Secrets) -> None:
        self.boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._slurm = SlurmExecutor()
        self._executors: dict[str, Executor] = {LOCAL: LocalExecutor(), SLURM: self._slurm}
        self._listener: Listener = nobody
        self._masker = Masker()
        self.reconfigure(config, secrets)

    def reconfigure(self, config: Config, secrets: Secrets) -> None:
        """Holds for the launches that follow."""
        self._config = config
        self._secrets = secrets
        self._masker = self._masker.extended(secrets)
        self._inherited = environment.inherited()
        self._slurm.reconfigure(config)

    def listen(self, listener: Listener) -> None:
        """It is told where each attempt on a cluster is."""
        self._listener = listener

    def has_ended(self, order: Order) -> bool:
        if order.executor == LOCAL and self._rebooted(order):
            return True
        return self._executors[order.executor].has_ended(self._files(order))

    async def perform(self, order: Order, stop: asyncio.Event, workdir: Workdir | None = None) -> Report:
        """Starts the attempt, or adopts it, and waits until nothing of it is alive. Cancelling lets go."""
        files, fate = self._files(order), None
        try:
            if self._rebooted(order):
                (at_once := asyncio.Event()).set()
                await self._supervise(order, files, None, at_once)
            elif self._executors[order.executor].has_begun(files):
                fate = await self._supervise(order, files, None, stop)
            elif await self._has_room(order, stop):
                fate = await self._launch(order, files, workdir, stop)
        except Invalid as error:
            return Report(outcome="failure", error=self._masker.text(str(error)))
        stopped = stop.is_set()
        quick = isinstance(order.job, CommandJob) and order.executor == LOCAL
        if quick and files.output_size() + size(files.updates) < _SMALL:
            return self._report(order, files, fate, stopped)
        return await asyncio.to_thread(self._report, order, files, fate, stopped)

    def read_output(
        self, run: str, step: str, visit: int, attempt: int, offset: int, *, final: bool
    ) -> tuple[str, int]:
        """The next piece of readable output, and the offset to ask for next. Offsets are opaque; start at 0.

        There is no more for now when the offset comes back unchanged. `final` says that the attempt is over.
        """
        files = Files(layout.attempt_folder(self._config, run, step, visit, attempt))
        if not (status := files.status()):
            return "", offset
        describe = PRESETS[status.format].describe if status.format in PRESETS else None
        return output.read_output(files, offset, self._masker, describe, final=final)

    def _files(self, order: Order) -> Files:
        return Files(layout.attempt_folder(self._config, order.run, order.step, order.visit, order.attempt))

    def _rebooted(self, order: Order) -> bool:
        """A cluster's jobs outlive this machine, but not the database that ordered them."""
        if order.executor == LOCAL:
            return order.boot not in ("", self.boot)
        return order.boot[_BOOT_ID:] != self.boot[_BOOT_ID:]

    def _preset(self, order: Order) -> str | None:
        profile = self._config.agents.get(order.job.profile) if isinstance(order.job, AgentJob) else None
        return profile.preset if profile else None

    async def _supervise(
        self, order: Order, files: Files, launch: Launch | None, stop: asyncio.Event
    ) -> Fate | None:
        tell = partial(self._listener, order)
        return await self._executors[order.executor].supervise(files, launch, stop, tell)

    async def _has_room(self, order: Order, stop: asyncio.Event) -> bool:
        """Waits out a full disk, on which an attempt could only fail. False if it is stopped first."""
        if disk_is_full(self._config.files_dir):
            log.warning("attempt.held", run=order.run, step=order.step)
            while disk_is_full(self._config.files_dir) and not stop.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), 1)
        return not stop.is_set()

    async def _launch(
        self, order: Order, files: Files, workdir: Workdir | None, stop: asyncio.Event
    ) -> Fate | None:
        try:
            # Resuming looks through what earlier attempts wrote, which can be much. A shared folder is slow.
            if order.resumes or order.executor != LOCAL:
                launch = await asyncio.to_thread(self._prepare, order, files, workdir)
            else:
                launch = self._prepare(order, files, workdir)
            fate = None if stop.is_set() else await self._supervise(order, files, launch, stop)
            if not (stop.is_set() or fate or os.access(files.claim, os.F_OK)):
                raise OSError(0, output.tail(files.stderr, self._masker, 200) or "the wrapper wrote no claim")
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
            folder = "shared_dir" if self._config.shared_dir else "state_dir"
            remedy = f"Check the disk, the permissions of {folder} and the daemon's limits."
            raise Invalid(f"It could not be started ({cause}). {remedy}") from None
        return fate

    def _prepare(self, order: Order, files: Files, workdir: Workdir | None) -> Launch:
        config, job = self._config, order.job
        assert isinstance(job, CommandJob | AgentJob)
        profile = agents.find_profile(config, job.profile) if isinstance(job, AgentJob) else None
        elsewhere = order.executor != LOCAL
        step_env = environment.of_step(job.env, order, config, self._secrets)

        layout.make_folder(layout.run_folder(config, order.run))
        layout.make_folder(files.folder)
        layout.make_folder(files.shared)
        if not workdir:
            workdir = Workdir(layout.scratch_folder(config, order.run))
            layout.make_folder(workdir.path)

        confined = order.confined and config.sandbox != "none"
        if isinstance(job, CommandJob):
            call = agents.Invocation(job.argv, {})
        elif profile and not profile.preset:
            call = agents.Invocation([*(profile.command or ()), *profile.args], profile.env, job.prompt)
        else:
            credential = self._secrets.agents.get(job.profile)
            call = agents.invoke(config, order, files, workdir.path, credential, confined=confined)

        env = {**self._inherited, **workdir.env}
        if confined:
            home = layout.home_folder(config, order.run)
            if profile:  # no other step may leave start-up files for an agent
                home = layout.conversation_folder(config, order.run, order.step, order.visit)
            home.mkdir(exist_ok=True)
            env |= {"HOME": str(home), "TMPDIR": "/tmp"}
        env |= call.env
        search = env["PATH"]  # the operator's: a step must not choose what the sandbox shows
        env |= step_env | environment.of_attempt(order, files.updates)
        environment.check(call.argv, env)

        launch = Launch(call.argv, env, workdir.path)
        if confined:
            readable, writable = (
                [*workdir.readable, *call.readable],
                [Path(files.shared), home, *call.writable],
            )
            (readable if job.readonly else writable).append(workdir.path)
            if profile:
                readable += sandbox.program_paths(call.argv, profile, search)
            launch = sandbox.confine(config, launch, readable, writable, elsewhere=elsewhere)
        relay = elsewhere or order.confined or profile is not None or call.argv[0] in ("sh", "/bin/sh")
        launch = wrap(
            files,
            launch,
            output_format=self._preset(order) or "text",
            prompt=call.prompt,
            relay=relay,
            script=slurm_job.SCRIPT if elsewhere else SCRIPT,
        )
        return amended(launch, options=self._options(job, profile)) if elsewhere else launch

    def _options(self, job: CommandJob | AgentJob, profile: Profile | None) -> list[str]:
        own = profile.slurm.model_dump() if profile and profile.slurm else {}
        if isinstance(job, CommandJob) and job.placement:
            own = job.placement.options
        return placement.sbatch_options(self._config.slurm.model_dump(), own)

    def _report(self, order: Order, files: Files, fate: Fate | None, stopped: bool) -> Report:
        status = files.status()
        if status and status.format in PRESETS:  # as it was launched, whatever the config says now
            output.settle(files, self._masker.for_json())
            report = replace(agents.report(self._config, order, files, status, self._masker), resumable=True)
        else:
            output.settle(files, self._masker)
            report = reports.of_command(order, files, status, self._masker)
            if self._preset(order) and not (status and status.pid):
                report = replace(report, resumable=True)
        fate = fate and fate._replace(error=output.readable(fate.error, self._masker))
        report = reports.overruled(
            report, files, status, fate, stopped=stopped, rebooted=self._rebooted(order)
        )
        report = reports.with_disk_trouble(report, files)
        if isinstance(order.job, AgentJob) and report.outcome == "success":
            # Nothing is left to resume, and a CLI's own transcript is not masked.
            home = layout.conversation_folder(self._config, order.run, order.step, order.visit)
            shutil.rmtree(home, ignore_errors=True)
        return report
