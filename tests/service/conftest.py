import os
import socket
import subprocess
import sys

import pytest

from tests.support.daemon import ROUSE, eventually

# As systemd does before exec: the port becomes descriptor 3, for this pid.
_PASS = """
import os, sys
os.dup2(int(sys.argv[1]), 3)
os.execve(sys.argv[2], sys.argv[2:], os.environ | {"LISTEN_PID": str(os.getpid()), "LISTEN_FDS": "1"})
"""


class Manager:
    """Plays systemd: holds the port from one daemon to the next, and hears what each says."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.port = socket.create_server(("127.0.0.1", 0))
        self.notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.notices.bind("")  # a free abstract name
        self.notices.settimeout(30)
        self.address = "@" + self.notices.getsockname()[1:].decode()

    def start(self, stderr=None, **variables):
        daemon, port = self.daemon, self.port.fileno()
        with daemon.log_file.open("ab") as log:
            daemon.process = subprocess.Popen(
                [sys.executable, "-c", _PASS, str(port), ROUSE, "serve", "--config", daemon.config],
                env=os.environ | {"NOTIFY_SOCKET": self.address} | variables,
                stderr=stderr or log,
                pass_fds=[port],
            )
        ready = self.hear("READY=1")
        daemon.url = f"http://127.0.0.1:{self.port.getsockname()[1]}"
        daemon.token = (daemon.folder / "state/token").read_text().strip()
        return ready

    def hear(self, text):
        """The next notice that holds this text."""
        return eventually(lambda: text in (notice := self.notices.recv(4096).decode()) and notice)


@pytest.fixture
def manager(daemon):
    manager = Manager(daemon)
    with manager.port, manager.notices:
        yield manager
        daemon.close()
