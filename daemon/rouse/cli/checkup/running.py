"""Checks that run something: the sandbox, the agents' programs and the daemon."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rouse.cli.checkup.finding import Finding, Setup, ok, problem, warning
from rouse.cli.client import Client, Unreachable
from rouse.cli.text import line
from rouse.config import Config, Profile
from rouse.core.errors import Invalid
from rouse.processes import agents, environment, layout, sandbox
from rouse.processes.presets import PRESETS
from rouse.processes.presets.base import LOGIN
from rouse.processes.wrapper import Launch, size

_SECONDS = 30


def sandbox_works(setup: Setup) -> Iterator[Finding]:
    if setup.config.sandbox == "none":
        yield warning(
            "It is off, so an agent can read Rouse's token and approve its own work.",
            'Set sandbox = "bubblewrap" in the config.',
        )
        return
    worked, said = _try(setup.config, ["true"], Profile(command=["true"]))
    yield ok("bubblewrap works.") if worked else problem(f"It could not start ({said}).", sandbox.REMEDY)


def git_is_there(_: Setup) -> Iterator[Finding]:
    found = shutil.which("git")
    yield ok(found) if found else problem("It is not on the PATH, and workspaces need it.", "Install git.")


def agents_start(setup: Setup) -> Iterator[Finding]:
    config = setup.config
    for name, profile in config.agents.items():
        try:
            yield from _preset(config, name, profile) if profile.preset else _command(name, profile)
        except Invalid as error:
            yield problem(f"{name}: {error}")


def _command(name: str, profile: Profile) -> Iterator[Finding]:
    """It is not run, since it may know no harmless option."""
    first = (profile.command or [""])[0]
    if found := shutil.which(first, path=profile.env.get("PATH")):
        yield ok(f"{name}: {found}")
    else:
        yield problem(
            f'{name}: "{first}" was not found, or is not executable.',
            f"Install it, or give its path in agents.{name}.command.",
        )


def _preset(config: Config, name: str, profile: Profile) -> Iterator[Finding]:
    preset, argv = PRESETS[profile.preset or ""], agents.program(config, name)
    worked, said = _try(config, [*argv, "--version"], profile)
    if not worked:
        yield problem(
            f"{name}: {argv[0]} does not start ({said}).",
            f"Reinstall {preset.package}, or add what it needs to sandbox_readable.",
        )
    lasting = layout.profile_folder(config, name)
    if profile.api_key_file or profile.oauth_token_file:
        login = "a key file"
    elif size(lasting / preset.login_file) or size(lasting / LOGIN / preset.login_file):
        login = "a saved login"
    else:
        # Its env may point the CLI at a provider that needs neither.
        yield (warning if profile.env else problem)(
            f"{name}: it has no login and no key.",
            f"Run `rouse login {name}`, or set agents.{name}.api_key_file.",
        )
        return
    if worked:
        yield ok(f"{name}: {said}, with {login}.")


def _try(config: Config, argv: list[str], profile: Profile) -> tuple[bool, str]:
    """Runs a command as an agent would be run. Gives whether it succeeded, and its last line."""
    with tempfile.TemporaryDirectory(prefix="rouse-doctor-") as scratch:
        home = Path(scratch)
        env = environment.inherited() | {"HOME": scratch, "TMPDIR": scratch} | profile.env
        launch = Launch(argv, env | {"ROUSE_OUTPUT": str(home / "updates.json")}, home)
        if config.sandbox != "none":
            readable = sandbox.program_paths(argv, profile, env["PATH"])
            launch = sandbox.confine(config, launch, readable, [home])
        try:
            done = subprocess.run(
                launch.argv,
                env=launch.env,
                cwd=launch.cwd,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return False, f"no answer in {_SECONDS} s"
        except OSError as error:
            return False, str(error.strerror)
    said = (done.stderr if done.returncode else done.stdout).strip().rpartition("\n")[2]
    return done.returncode == 0, line(said, 200) or f"exit code {done.returncode}"


def daemon(setup: Setup) -> Iterator[Finding]:
    client = Client(setup.config.path)
    try:
        total = client.get("/api/runs", limit=1)["total"]
    except Unreachable:
        yield problem(
            f"No daemon answers for {client.state_dir}.",
            "Start it with `rouse serve`, or see `systemctl status rouse`.",
        )
    else:
        yield ok(f"It answers at {client.url}. Runs: {total:,}.")
