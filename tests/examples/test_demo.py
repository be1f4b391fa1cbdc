"""`rouse demo`, as a stranger runs it."""

import os
import pty
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.daemon import ROUSE
from tests.support.parts import program

STORY = (
    *('labelled "agent"', "opens pull request #2", "SIGKILL", "Waiting for CI", "check_suite", "CI is red"),
    *(
        "'top' != 'top-10'",
        "Kept digits",
        "CI is green",
        "comes with a test",
        "Approved",
        "is merged",
        "a-z0-9",
    ),
)


@pytest.fixture
def environment(tmp_path):
    """Afterwards, no file and no process may be left."""
    (scratch := tmp_path / "scratch").mkdir()
    yield {"PATH": os.environ["PATH"], "TMPDIR": str(scratch), "HOME": str(tmp_path)}
    assert list(scratch.iterdir()) == []
    left = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if bytes(scratch) in (process / "cmdline").read_bytes() + (process / "environ").read_bytes():
                left.append((process / "cmdline").read_bytes())
    assert left == []


def run_demo(environment):
    done = subprocess.run(
        [ROUSE, "demo"], env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(".*".join(map(re.escape, STORY)), done.stdout, re.DOTALL), done.stdout
    return done.stdout


def test_it_tells_the_whole_story_in_a_sandbox(environment):
    program("bwrap")
    assert "in a bubblewrap sandbox" in run_demo(environment)


def test_it_needs_no_bubblewrap_and_ignores_the_users_settings(environment, tmp_path):
    (tools := tmp_path / "tools").mkdir()
    for name in ("git", "sh", "rm"):
        (tools / name).symlink_to(shutil.which(name))
    (broken := tmp_path / ".gitconfig").write_text("[this is no config")
    # Not an address at all, so that using it fails and reaches nothing.
    settings = dict.fromkeys(("http_proxy", "HTTP_PROXY", "ALL_PROXY"), "nonsense://[")
    settings |= dict.fromkeys(("GIT_CONFIG_GLOBAL", "GIT_DIR", "ROUSE_CONFIG"), str(broken))
    assert "with no sandbox" in run_demo(environment | settings | {"PATH": str(tools)})


class Terminal:
    def __init__(self, environment):
        self.keyboard, theirs = pty.openpty()
        self.process = subprocess.Popen(
            [ROUSE, "demo"], env=environment, stdin=theirs, stdout=theirs, stderr=theirs
        )
        os.close(theirs)
        self.shown = ""

    def until(self, pattern):
        while not (found := re.search(pattern, self.shown)):
            try:
                self.shown += os.read(self.keyboard, 4096).decode()
            except OSError:
                pytest.fail(f"The demo ended without {pattern}:\n{self.shown}")
        return found[0]


@pytest.fixture
def terminal(environment):
    terminal = Terminal(environment | {"TERM": "dumb"})
    yield terminal
    terminal.process.terminate()
    terminal.process.wait()
    os.close(terminal.keyboard)


def test_on_a_terminal_it_offers_a_link_and_waits_for_enter(terminal):
    terminal.until(r"http://127\.0\.0\.1:\d+/sign-in\S+\s")
    assert "Approved" not in terminal.shown
    os.write(terminal.keyboard, b"\n")
    terminal.until("is merged")
    assert terminal.process.wait(30) == 0


@pytest.mark.parametrize("moment", ["Started the daemon", "SIGKILL", "CI is red"])
def test_ctrl_c_leaves_nothing(environment, moment):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([ROUSE, "demo"], env=environment, text=True, **pipes) as process:
        assert any(moment in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=30)
    assert (process.returncode, errors.strip()) == (130, "")
