"""A `Processes` on a scratch config, with short ways to give it orders."""

import asyncio
import itertools
import subprocess
import sys
from pathlib import Path

from rouse.config import load_config, load_secrets
from rouse.core.jobs import AgentJob, CommandJob, Order
from rouse.core.values import encode
from rouse.processes import layout
from rouse.processes.launcher import Processes
from rouse.processes.wrapper import Files
from tests.support.parts import ROOT


class Bench:
    def __init__(self, folder, config="", files=None, executor="local"):
        self.executor = executor
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in {"rouse.toml": config, **(files or {})}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
            if text.startswith("#!"):
                (folder / name).chmod(0o755)
        self.config = load_config(folder / "rouse.toml")
        self._steps = itertools.count(1)
        self.restart()

    def restart(self):
        self.processes = Processes(self.config, load_secrets(self.config))

    def order(self, job, **fields):
        defaults = {
            "run": "r1",
            "workflow": "flow",
            "step": f"s{next(self._steps)}",
            "visit": 1,
            "attempt": 1,
            "executor": self.executor,
        }
        return Order(job=job, **{**defaults, "boot": self.processes.boot, **fields})

    def command(self, command, env=None, readonly=False, **fields):
        argv = ["sh", "-ec", command] if isinstance(command, str) else command
        return self.order(CommandJob(argv, env or {}, readonly), **fields)

    def agent(self, profile, prompt="Do the work.", env=None, readonly=False, **fields):
        return self.order(AgentJob(profile, prompt, env or {}, readonly), **fields)

    async def perform(self, order, workdir=None):
        return await self.processes.perform(order, asyncio.Event(), workdir)

    async def run(self, command, workdir=None, **fields):
        return await self.perform(self.command(command, **fields), workdir)

    def start(self, order):
        stop = asyncio.Event()
        return asyncio.create_task(self.processes.perform(order, stop)), stop

    def daemon(self, order, uid=None, **options):
        """Another process that performs the order and prints its report."""
        script = ROOT / "tests/processes/stand_in_daemon.py"
        argv = [sys.executable, script, self.config.path, encode(order), *([str(uid)] if uid else [])]
        return subprocess.Popen(argv, stdout=subprocess.PIPE, **options)

    def files(self, order):
        return Files(layout.attempt_folder(self.config, order.run, order.step, order.visit, order.attempt))

    def scratch(self, run="r1"):
        return layout.scratch_folder(self.config, run)

    def read(self, order, offset=0, final=True):
        place = (order.run, order.step, order.visit, order.attempt)
        return self.processes.read_output(*place, offset, final=final)

    def output(self, order, final=True):
        pieces, offset = [], 0
        while (piece := self.read(order, offset, final))[1] != offset:
            pieces.append(piece[0])
            offset = piece[1]
        return "".join(pieces)

    def survivors(self):
        """The pids that were launched from this bench and still live."""
        return [pid for pid, data in process_files("environ") if bytes(self.config.state_dir) in data]

    def holders_of(self, text):
        """The files under `state_dir` that hold this text."""
        files = (
            path for path in self.config.state_dir.rglob("*") if path.is_file() and not path.is_symlink()
        )
        return [path for path in files if text.encode() in path.read_bytes()]


def process_files(name):
    for path in Path("/proc").glob(f"[0-9]*/{name}"):
        try:
            yield int(path.parent.name), path.read_bytes()
        except OSError:
            continue


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value
