"""Carries out the orders that need a process: starts or adopts it, and reports how it ended."""

import asyncio
from pathlib import Path

from rouse.config import Config, Profile, Secrets
from rouse.core import limits
from rouse.core.errors import Invalid, did_you_mean
from rouse.core.jobs import AgentJob, CommandJob, Order, Report
from rouse.processes import environment, layout, output, reports, sandbox
from rouse.processes.executor import Executor
from rouse.processes.layout import Workdir
from rouse.processes.local import LocalExecutor
from rouse.processes.masking import Masker
from rouse.processes.wrapper import Files, Launch, size, wrap

_SMALL = 32 * limits.KIB  # so little is read faster than a thread is woken


class Processes:
    def __init__(self, config: Config, secrets: Secrets) -> None:
        self.boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._executor: Executor = LocalExecutor()
        self._masker = Masker()
        self.reconfigure(config, secrets)

    def reconfigure(self, config: Config, secrets: Secrets) -> None:
        """Holds for the launches that follow."""
        self._config = config
        self._secrets = secrets
        self._masker = self._masker.extended(secrets)
        self._inherited = environment.inherited()

    def has_ended(self, order: Order) -> bool:
        files = self._files(order)
        return self._rebooted(order) or (not self._executor.is_alive(files) and files.status() is not None)

    async def perform(self, order: Order, stop: asyncio.Event, workdir: Workdir | None = None) -> Report:
        """Starts the attempt, or adopts it, and waits until nothing of it is alive. Cancelling lets go."""
        files = self._files(order)
        if self._rebooted(order):
            (at_once := asyncio.Event()).set()
            await self._executor.supervise(files, None, at_once)
        elif files.folder.exists() and (self._executor.is_alive(files) or files.status()):
            await self._executor.supervise(files, None, stop)
        elif not stop.is_set():
            try:
                await self._executor.supervise(files, self._prepare(order, files, workdir), stop)
            except Invalid as error:
                return Report(outcome="failure", error=self._masker.text(str(error)))
            except OSError as error:
                cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
                remedy = "Check the disk, the permissions of state_dir and the daemon's limits."
                return Report(outcome="failure", error=f"It could not be started ({cause}). {remedy}")
        stopped = stop.is_set()
        if files.output_size() + size(files.updates) < _SMALL:
            return self._report(order, files, stopped)
        return await asyncio.to_thread(self._report, order, files, stopped)

    def read_output(
        self, run: str, step: str, visit: int, attempt: int, offset: int, *, final: bool
    ) -> tuple[str, int]:
        """The next piece of readable output, and the offset to ask for next. Offsets are opaque; start at 0.

        There is no more for now when the offset comes back unchanged. `final` says that the attempt is over.
        """
        files = Files(layout.attempt_folder(self._config, run, step, visit, attempt))
        return output.read_output(files, offset, self._masker, None, final=final)

    def _files(self, order: Order) -> Files:
        return Files(layout.attempt_folder(self._config, order.run, order.step, order.visit, order.attempt))

    def _rebooted(self, order: Order) -> bool:
        return order.boot not in ("", self.boot)

    def _profile(self, job: AgentJob) -> Profile:
        if profile := self._config.agents.get(job.profile):
            return profile
        hint = did_you_mean(job.profile, self._config.agents)
        raise Invalid(f'There is no agent "{job.profile}".{hint} Add [agents.{job.profile}] to the config.')

    def _prepare(self, order: Order, files: Files, workdir: Workdir | None) -> Launch:
        config, job = self._config, order.job
        assert isinstance(job, CommandJob | AgentJob)
        profile = self._profile(job) if isinstance(job, AgentJob) else None
        placed = job.placement if isinstance(job, CommandJob) else profile
        if placed and placed.executor != "local":
            raise Invalid(
                f'This version can\'t run processes on "{placed.executor}". Use executor = "local".'
            )
        step_env = environment.of_step(job.env, order, config, self._secrets)

        run_folder = files.folder.parent
        run_folder.mkdir(0o700, parents=True, exist_ok=True)
        files.folder.mkdir(exist_ok=True)
        files.shared.mkdir(exist_ok=True)
        if not workdir:
            workdir = Workdir(layout.scratch_folder(config, order.run))
            workdir.path.mkdir(exist_ok=True)

        env = dict(self._inherited)
        readable, writable = [*workdir.readable], [files.shared]
        confined = order.confined and config.sandbox != "none"
        if confined:
            home = layout.home_folder(config, order.run)
            if profile:
                home = layout.conversation_folder(config, order.run, order.step, order.visit)
            home.mkdir(exist_ok=True)
            env |= {"HOME": str(home), "TMPDIR": "/tmp"}
            writable.append(home)
            (readable if job.readonly else writable).append(workdir.path)

        prompt = None
        if isinstance(job, AgentJob):
            assert profile and profile.command
            argv, prompt = [*profile.command, *profile.args], job.prompt
            env |= profile.env
            readable += sandbox.program_paths(argv, env["PATH"])
        else:
            argv = job.argv
        env |= {**workdir.env, **step_env, **environment.of_attempt(order, files.updates)}
        environment.check(argv, env)

        launch = Launch(argv, env, workdir.path)
        if confined:
            launch = sandbox.confine(config, launch, readable, writable)
        relay = order.confined or profile is not None or argv[0] in ("sh", "/bin/sh")
        return wrap(files, launch, output_format="text", prompt=prompt, relay=relay)

    def _report(self, order: Order, files: Files, stopped: bool) -> Report:
        status = files.status()
        output.settle(files, self._masker)
        report = reports.of_command(order, files, status, self._masker)
        return reports.overruled(report, files, status, stopped=stopped, rebooted=self._rebooted(order))
