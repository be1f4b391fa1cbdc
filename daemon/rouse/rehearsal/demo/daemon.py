"""The demo's daemon: `rouse serve` as a child process, on a config of its own in a scratch folder."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import aiohttp

from rouse.bundled import bundled
from rouse.config import Config, load_config
from rouse.core.errors import Invalid, RouseError
from rouse.core.values import Json
from rouse.processes.sandbox import confine
from rouse.processes.tree import Tree
from rouse.processes.wrapper import Files, Launch
from rouse.rehearsal.standin import StandIn

WORKFLOW = "fix-issue"

_CONFIG = """\
listen = "127.0.0.1:0"
sandbox = "{sandbox}"
[github]
api_url = "{api_url}"
token_file = "secrets/github"
webhook_secret_file = "secrets/webhook"
[agents.coder]
command = [{python}, "-I", "./agent.py", "coder"]
[agents.reviewer]
command = [{python}, "-I", "./agent.py", "reviewer"]
"""


class Daemon:
    def __init__(self, folder: Path, github: StandIn, session: aiohttp.ClientSession) -> None:
        self.url = ""
        self._folder = folder
        self._github = github
        self._session = session
        self._process: subprocess.Popen[bytes] | None = None
        workflow = (bundled("config") / f"workflows/{WORKFLOW}.yaml").read_text(encoding="utf-8")
        files = {
            f"workflows/{WORKFLOW}.yaml": workflow.replace("settle: 30s", "settle: 1s"),  # this CI is quick
            "agent.py": Path(__file__).with_name("agent.py").read_text(),
            "secrets/github": github.token,
            "secrets/webhook": github.hook.secret,
        }
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        self.config = self._configure("bubblewrap")
        if not _can_confine(self.config):
            self.config = self._configure("none")

    def _configure(self, sandbox: str) -> Config:
        python = json.dumps(sys.executable, ensure_ascii=False)
        path = self._folder / "rouse.toml"
        path.write_text(_CONFIG.format(sandbox=sandbox, api_url=self._github.api_url, python=python), "utf-8")
        return load_config(path)

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    async def start(self) -> None:
        address, log = self.config.state_dir / "url", self._folder / "daemon.log"
        address.unlink(missing_ok=True)
        # No proxy and no git settings of the user's. With another HOME, Python must be told its path.
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(self._folder.with_name("home")),
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        }
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rouse", "serve", "--config", str(self.config.path)],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C is for the demo, which then ends things in order
            )
        while not address.exists():
            if self._process.poll() is not None:
                raise RouseError(f"The demo's daemon did not start:\n{log.read_text(errors='replace')}")
            await asyncio.sleep(0.02)
        self.url = address.read_text().strip()
        self._github.hook.url = f"{self.url}/webhooks/github"

    async def stop(self, how: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(how)
            await asyncio.to_thread(self._process.wait)

    async def close(self) -> None:
        """Also ends the attempts, which are made to outlive a daemon."""
        await self.stop(signal.SIGTERM)
        for output in self.config.state_dir.glob("runs/*/*/stdout"):
            await Tree(Files(output.parent), None).end(0, ())

    async def call(self, path: str, body: Json = None) -> Json:
        """A POST if there is a body, else a GET."""
        headers = {"Authorization": f"Bearer {self.config.token_file.read_text().strip()}"}
        method = "GET" if body is None else "POST"
        try:
            async with self._session.request(method, self.url + path, json=body, headers=headers) as response:
                answer = await response.json()
        except aiohttp.ClientError as error:
            raise RouseError(f"The demo's daemon did not answer ({error}). Run the demo again.") from None
        if not response.ok:
            raise RouseError(f"The demo's daemon refused {method} {path}: {answer['error']['message']}")
        return answer


def _can_confine(config: Config) -> bool:
    try:
        launch = confine(config, Launch([sys.executable, "-V"], {"ROUSE_OUTPUT": ""}, Path("/")), (), ())
    except Invalid:
        return False
    return subprocess.run(launch.argv, env=launch.env, capture_output=True).returncode == 0
