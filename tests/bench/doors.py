"""The ways by which users reach a daemon: API, webhook, pages, CLI and MCP."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from tests.bench.harness import request, send_all
from tests.support.daemon import ROUSE, WEBHOOK_SECRET, eventually


class Doors(ExitStack):
    def __init__(self, daemon):
        super().__init__()
        self.daemon = daemon
        self._chat = self._probe = None
        daemon.configure(tables='[sources.ci]\nsecret_file = "webhook"')

    def restart(self):
        self.close()
        self.daemon.stop()
        self.daemon.start()
        self.get("/")  # the pages are imported on first use, which the part `pages` times
        self._probe = self.spawn(sys.executable, "-I", Path(__file__).with_name("probe.py"), self.daemon.url)

    def longest_stall(self):
        """In milliseconds, since this was last asked."""
        print(file=self._probe.stdin, flush=True)
        return float(self._probe.stdout.readline())

    def spawn(self, *command):
        """A program that ends when its stdin does."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return self.enter_context(subprocess.Popen(command, text=True, **pipes))

    def get(self, path):
        """Reads the answer, and spends no time on parsing it."""
        send_all(self.daemon, [request(self.daemon, path)], 200, clients=1)

    def post(self, path, body, expect=200):
        status, answer = self.daemon.call("POST", path, body)
        assert status == expect, answer
        return answer

    def start_all(self, workflow, inputs):
        starts = [request(self.daemon, "/api/runs", {"workflow": workflow, "input": each}) for each in inputs]
        send_all(self.daemon, starts, 201)

    def webhooks(self, events, clients=1):
        headers = {"Authorization": f"Bearer {WEBHOOK_SECRET}"}
        send_all(
            self.daemon,
            [request(self.daemon, "/webhooks/ci", each, headers) for each in events],
            202,
            clients,
        )

    def cli(self, *arguments):
        command = [ROUSE, "--config", self.daemon.config, *arguments]
        ended = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        assert not ended.returncode, ended.stderr

    def open_chat(self):
        self._chat = self.spawn(ROUSE, "mcp", "--config", self.daemon.config)
        client = {"name": "bench", "version": "1"}
        self._ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
        self._tell(method="notifications/initialized")

    def mcp(self, tool, **arguments):
        result = self._ask("tools/call", name=tool, arguments=arguments)
        assert not result.get("isError"), result

    def until(self, workflow, status, count=1):
        """By the list, which is cheap to ask for however large the runs have grown."""
        path = f"/api/runs?workflow={workflow}&status={status}&limit=1"
        eventually(lambda: self.daemon.get(path)["total"] >= count or time.sleep(0.01), 600)

    def _tell(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self._chat.stdin, flush=True)

    def _ask(self, method, **params):
        self._tell(id=time.monotonic_ns(), method=method, params=params)
        return json.loads(self._chat.stdout.readline())["result"]
