"""Starts a peer in a process of its own, and gives it the face that `waking.Rouse` has."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.bench.harness import CLIENTS, pss_mib
from tests.support.daemon import eventually
from tests.support.parts import ROOT

PYTHON = ROOT / ".venv/peers/bin/python"
POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin/postgres"), default=None)
# Rouse's processes get LANG too, and loading a locale is part of starting one.
ENVIRONMENT = {
    "PATH": os.defpath,
    "LANG": os.environ.get("LANG", "C"),
    "LANGSMITH_TRACING": "false",
    "DO_NOT_TRACK": "1",
}


def is_installed(module):
    command = [PYTHON, "-c", f"import {module}"]
    return PYTHON.exists() and not subprocess.run(command, env=ENVIRONMENT, capture_output=True).returncode


class Peer:
    def __init__(self, module, store, prefix, server=None, options=()):
        self._command = [*prefix, PYTHON, "-m", f"tests.bench.contenders.{module}", store, *options]
        self._server = server

    def start(self):
        self.process = subprocess.Popen(
            self._command, cwd=ROOT, env=ENVIRONMENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._answer()

    def kill(self):
        with self.process:
            self.process.kill()

    def park(self, then, count, first=0, clients=CLIENTS):
        return self._ask("park", then, count, first, clients)

    def wake(self, then, count, first=0, clients=CLIENTS):
        return self._ask("wake", then, count, first, clients)

    def settle(self, count):
        self._ask("settle", count)

    def latencies(self, count):
        return self._ask("latencies", count)

    def memory(self):
        pids = [self.process.pid]
        if server := self._server:
            pids += [server, *Path(f"/proc/{server}/task/{server}/children").read_text().split()]
        return sum(map(pss_mib, pids))

    def _ask(self, *call):
        print(json.dumps(call), file=self.process.stdin, flush=True)
        return self._answer()

    def _answer(self):
        line = self.process.stdout.readline()
        assert line, f"{self._command[-2]} has crashed"
        return json.loads(line)


@contextmanager
def _running(peer):
    try:
        peer.start()
        yield peer
    finally:
        peer.kill()


@contextmanager
def langgraph(prefix=(), options=()):
    with (
        tempfile.TemporaryDirectory(prefix="rouse-bench-") as folder,
        _running(Peer("on_langgraph", f"{folder}/db", prefix, options=options)) as peer,
    ):
        yield peer


@contextmanager
def dbos_sqlite(prefix=()):
    with (
        tempfile.TemporaryDirectory(prefix="rouse-bench-") as folder,
        _running(Peer("on_dbos", f"sqlite:///{folder}/db", prefix)) as peer,
    ):
        yield peer


@contextmanager
def dbos_postgres(prefix=()):
    """A new cluster with the default settings. Here it is the server that flushes, so it gets `prefix`."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rouse-bench-"))
        shutil.chown(folder, "postgres")
        quiet = {"user": "postgres", "cwd": folder, "env": ENVIRONMENT, "stdout": subprocess.DEVNULL}
        initdb = [POSTGRES.with_name("initdb"), "-D", "data", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(initdb, check=True, **quiet)
        os.sync()
        command = [*prefix, POSTGRES, "-D", "data", "-k", folder]
        server = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL, **quiet))
        stack.callback(server.send_signal, signal.SIGQUIT)
        eventually(
            lambda: not subprocess.run([POSTGRES.with_name("pg_isready"), "-h", folder], **quiet).returncode
        )
        url = "postgresql://postgres@127.0.0.1/bench"
        yield stack.enter_context(_running(Peer("on_dbos", url, (), server.pid)))
