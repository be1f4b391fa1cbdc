"""A real `rouse serve` in a scratch folder, on a free loopback port."""

import hmac
import http.client
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path
from urllib.parse import urlsplit

ROUSE = str(Path(sys.executable).with_name("rouse"))
WEBHOOK_SECRET = "a-webhook-secret"


def eventually(check, seconds=30):
    """Waits until `check` gives something true, and gives that."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {check.__code__}"
        time.sleep(0.01)
    return value


class Daemon:
    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "rouse.toml"
        self.log_file = folder / "daemon.log"
        self.process = None
        self.url = None
        (folder / "workflows").mkdir()
        (folder / "webhook").write_text(WEBHOOK_SECRET + "\n")
        self.configure()

    def configure(self, top="", tables="", github="", sandbox="none"):
        """`top` holds top-level keys, `github` keys of that table, and `tables` whole other tables."""
        self.config.write_text(
            f'listen = "127.0.0.1:0"\nsandbox = "{sandbox}"\n{top}\n'
            f'[github]\nwebhook_secret_file = "webhook"\n{github}\n{textwrap.dedent(tables)}'
        )

    def define(self, text, name="flow"):
        (self.folder / "workflows" / f"{name}.yaml").write_text(f"name: {name}\n{textwrap.dedent(text)}")

    def start(self, prefix=()):
        before = len(self.logged("daemon.ready"))
        with self.log_file.open("ab") as log:
            command = [*prefix, ROUSE, "serve", "--config", self.config]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def ready():
            assert self.process.poll() is None, self.log_file.read_text()
            return self.logged("daemon.ready")[before:]

        self.url = eventually(ready)[0]["url"]
        self.token = (self.folder / "state" / "token").read_text().strip()
        return self

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how)
        return self.process and self.process.wait(30)

    def kill(self):
        self.stop(signal.SIGKILL)

    def reload(self):
        before = len(self.logged("daemon.reloaded"))
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: len(self.logged("daemon.reloaded")) > before)

    def close(self):
        """Cancels what is still at work, since processes outlive the daemon."""
        if self.process and self.process.poll() is None:
            for run in self.get("/api/runs?status=running&limit=1000")["runs"]:
                self.call("POST", f"/api/runs/{run['id']}/cancel")
        self.stop()

    def logged(self, event=None):
        lines = self.log_file.read_text().split("\n")[:-1] if self.log_file.exists() else []
        parsed = [json.loads(line) for line in lines if line.startswith("{")]
        return [line for line in parsed if event in (None, line["event"])]

    def call(self, method, path, body=None, headers=None):
        """The status and the decoded answer. `headers` replaces the token."""
        if not isinstance(body, bytes | None):
            body = json.dumps(body).encode()
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=30)
        try:
            sent = {"Authorization": f"Bearer {self.token}"} if headers is None else headers
            connection.request(method, path, body, sent)
            response = connection.getresponse()
            text = response.read().decode()
            return response.status, json.loads(text) if "json" in response.getheader(
                "Content-Type", ""
            ) else text
        finally:
            connection.close()

    def get(self, path):
        status, answer = self.call("GET", path)
        assert status == 200, answer
        return answer

    def run(self, workflow="flow", **given):
        status, answer = self.call("POST", "/api/runs", {"workflow": workflow, "input": given})
        assert status == 201, answer
        return answer["id"]

    def show(self, run):
        return self.get(f"/api/runs/{run}")

    def until(self, run, status, step=None):
        """Waits for the run, or one of its steps, to have this status, and gives the run."""

        def reached():
            shown = self.show(run)
            if (shown["steps"][step] if step else shown)["status"] == status:
                return shown
            assert not shown["ended_at"], shown
            return None

        return eventually(reached)

    def emit(self, type, subject=None, source="ci", **more):
        return self.call("POST", "/api/events", {"source": source, "type": type, "subject": subject, **more})[
            0
        ]

    def deliver(self, kind, payload, guid=None, secret=WEBHOOK_SECRET, content_type="application/json"):
        """Sends a signed GitHub webhook, and gives the status."""
        body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        headers = {
            "Content-Type": content_type,
            "X-GitHub-Event": kind,
            "X-GitHub-Delivery": guid or str(uuid.uuid4()),
            "X-Hub-Signature-256": "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest(),
        }
        return self.call("POST", "/webhooks/github", body, headers)[0]

    def cli(self, *arguments, **options):
        environment = os.environ | {"ROUSE_CONFIG": str(self.config)}
        return subprocess.run([ROUSE, *arguments], env=environment, capture_output=True, text=True, **options)
