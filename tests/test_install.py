"""The wheel is all that a user has."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

from tests.support.parts import ROOT


def run(*command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_demo_runs_from_the_wheel_which_holds_none_of_a_checkouts_secrets(tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    others = shutil.ignore_patterns(
        ".*_cache", ".venv", ".git", "__pycache__", "node_modules", "tests", "state", "secrets"
    )
    shutil.copytree(ROOT, source, ignore=others)
    for private in ("secrets/github", "state/token"):
        (source / "config" / private).parent.mkdir()
        (source / "config" / private).write_text("private")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    shutil.rmtree(source)
    [wheel] = tmp_path.glob("roused-*.whl")
    with zipfile.ZipFile(wheel) as packed:
        assert not [name for name in packed.namelist() if packed.read(name) == b"private"]

    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        venv / "bin/python",
        "install",
        "--no-deps",
        "--no-index",
        wheel,
    )
    # Lends this environment's libraries, but not its .pth files, one of which leads to the checkout.
    [packages] = venv.glob("lib/python*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    outside = {"cwd": tmp_path, "env": {"PATH": os.environ["PATH"]}}

    script = "from rouse.bundled import bundled; print(bundled('config'))"
    config = run(venv / "bin/python", "-c", script, **outside).strip()
    assert config == str(packages / "rouse/_bundled/config")
    assert "is merged" in run(venv / "bin/rouse", "demo", **outside)
