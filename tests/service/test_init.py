import json
import os
import re
import subprocess
import sys
import zipfile

import pytest

from rouse.cli.units import units
from rouse.config import load_config
from tests.support.daemon import ROUSE
from tests.support.parts import ROOT, program


def rouse(home, *arguments, command=(ROUSE,), **variables):
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "ROUSE_CONFIG": ""} | variables
    env = {name: value for name, value in env.items() if value is not None}
    done = subprocess.run([*command, *arguments], cwd=home, env=env, capture_output=True, text=True, umask=0)
    assert "Traceback" not in done.stderr
    return done


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def verify(folder, scope):
    command = [program("systemd-analyze"), f"--{scope}", "verify", "--man=no", *folder.glob("rouse.*")]
    env = {"XDG_RUNTIME_DIR": str(folder), "HOME": str(folder), "SYSTEMD_UNIT_PATH": f"{folder}:"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    # It exits with 0 on a misspelt key, and may also complain of the machine's own units.
    assert (done.returncode, re.findall(r".*rouse\..*", done.stderr)) == (0, [])


def test_what_it_writes_is_private_and_starts(daemon):
    home = daemon.folder
    daemon.config.unlink()
    (home / "workflows").rmdir()
    said = rouse(home, "init").stdout
    daemon_secret = (home / "secrets/webhook").read_text().strip()
    assert "/webhooks/github" in said
    assert daemon_secret not in said
    modes = {
        name: (home / name).stat().st_mode & 0o777
        for name in ("rouse.toml", "secrets", "secrets/webhook", "state")
    }
    assert modes == {"rouse.toml": 0o644, "secrets": 0o700, "secrets/webhook": 0o600, "state": 0o700}

    daemon.config.write_text(daemon.config.read_text().replace(":8787", ":0"))
    daemon.start()
    assert daemon.deliver("ping", {"zen": "Hello"}, secret=daemon_secret) == 202
    assert daemon.logged("daemon.ready")[0]["workflows"] == 2
    assert {line["level"] for line in daemon.logged()} == {"info"}


def test_a_second_run_changes_nothing_and_brings_no_example_back(tmp_path):
    rouse(tmp_path, "init", "--user")
    (tmp_path / ".config/rouse/workflows/fix-issue.yaml").unlink()
    (tmp_path / ".config/systemd/user/rouse.socket").write_text("mine")
    before = contents(tmp_path)
    assert set(json.loads(rouse(tmp_path, "init", "--user", "--json").stdout)["files"].values()) == {"kept"}
    assert contents(tmp_path) == before


def test_a_users_units_verify_and_the_config_is_found_unasked(tmp_path):
    (home := tmp_path / "Zoë 100% $HOME").mkdir()
    assert "--config" not in rouse(home, "init", "--user", ROUSE_CONFIG=None).stdout
    verify(home / ".config/systemd/user", "user")
    escaped = f"{tmp_path}/Zoë 100%% $$HOME/.config/rouse/rouse.toml"
    assert f'--config "{escaped}"\n' in (home / ".config/systemd/user/rouse.service").read_text()
    assert (home / ".config/rouse/rouse.toml").exists()  # so the look-up ends before /etc
    assert f"running on {home}/.local/state/rouse." in rouse(home, "ls", ROUSE_CONFIG=None).stderr
    assert f"running on {home}/state." in rouse(home, "ls", ROUSE_CONFIG="").stderr


def test_the_systems_units_verify_and_follow_the_config(tmp_path):
    (tmp_path / "a.toml").write_text('listen = "localhost:9000"\nstate_dir = "my state"')
    for name, text in units("system", load_config(tmp_path / "a.toml")).items():
        (tmp_path / name).write_text(text)
    verify(tmp_path, "system")
    assert "\nListenStream=127.0.0.1:9000\n" in (tmp_path / "rouse.socket").read_text()
    assert f'\nReadWritePaths="{tmp_path}/my state" /tmp' in (tmp_path / "rouse.service").read_text()


@pytest.mark.parametrize(
    ("config", "said"),
    [('listen = "127.0.0.1:0"', "needs a fixed port"), ("max_agents = 0", "Write 1 or more")],
)
def test_a_config_that_cannot_serve_gets_no_units(tmp_path, config, said):
    (tmp_path / "a.toml").write_text(config)
    done = rouse(tmp_path, "init", "--user", "--config", "a.toml")
    assert done.returncode == 1
    assert said in done.stderr
    assert list(tmp_path.iterdir()) == [tmp_path / "a.toml"]


def test_it_works_from_the_wheel(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    (site / "rouse/_bundled/systemd/user/rouse.socket").write_text("from the wheel")
    done = rouse(tmp_path, "init", "--user", command=(sys.executable, "-m", "rouse"), PYTHONPATH=str(site))
    assert done.returncode == 0, done.stderr
    assert (tmp_path / ".config/systemd/user/rouse.socket").read_text() == "from the wheel"
