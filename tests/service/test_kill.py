import json
from pathlib import Path

import pytest

from tests.support.daemon import Daemon, eventually
from tests.support.parts import program

# It leaves on SIGTERM as if all were well.
AGENT = """[agents.a]\ncommand = ["sh", "-c", "trap 'exit 0' TERM; sleep 300 & touch began; wait"]"""


def at_work(daemon, sandbox):
    daemon.configure(tables=AGENT, sandbox=sandbox)
    daemon.define("steps: {a: {agent: a, prompt: Work.}}")
    run = daemon.start().run()
    eventually((daemon.folder / f"state/runs/{run}/scratch/began").exists)
    return run


def processes(run):
    def has(path):
        try:
            return f"ROUSE_RUN={run}".encode() in path.read_bytes()
        except OSError:
            return False

    return list(filter(has, Path("/proc").glob("[0-9]*/environ")))


@pytest.mark.parametrize("sandbox", ["none", "bubblewrap"])
def test_it_ends_what_a_stopped_daemon_left_and_that_counts_as_lost(daemon, sandbox):
    program("bwrap")
    run = at_work(daemon, sandbox)
    refused = daemon.cli("kill")
    assert refused.returncode == 1
    assert "Stop it first" in refused.stderr
    daemon.stop()
    assert processes(run)
    assert json.loads(daemon.cli("kill", "--json").stdout) == {"ended": [{"run": run, "attempt": "a.1.1"}]}
    assert not processes(run)
    assert daemon.cli("kill").stdout == "Nothing was running.\n"
    assert daemon.start().until(run, "failed")["steps"]["a"]["outcome"] == "lost"


def test_it_leaves_another_daemons_agents_alone(daemon, tmp_path_factory):
    run = at_work(daemon, "none")
    other = Daemon(tmp_path_factory.mktemp("other"))
    assert "--config" in other.cli("kill").stderr
    (other.folder / "state").mkdir()
    assert other.cli("kill").stdout == "Nothing was running.\n"
    assert processes(run)
