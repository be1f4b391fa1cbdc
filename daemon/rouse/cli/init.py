"""`rouse init`."""

import json
import os
import pwd
import re
import secrets
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import click

from rouse.bundled import bundled
from rouse.cli import places
from rouse.cli.options import json_option, named_config, standard_config
from rouse.cli.places import Places
from rouse.cli.text import print_json, say
from rouse.cli.units import PROGRAM, units
from rouse.config import Config, load_config
from rouse.core.errors import Invalid

_EXAMPLES = ("fix-issue.yaml", "notify.yaml")
_EVENTS = (
    "Check runs",
    "Issue comments",
    "Issues",
    "Pull request reviews",
    "Pull requests",
    "Statuses",
    "Workflow runs",
)
_ACCOUNT = "rouse"  # the system unit's User=


@click.command()
@click.option("--system", is_flag=True, help="A system service, in /etc/rouse. Run it as root.")
@click.option("--user", is_flag=True, help="A service of your own, in ~/.config/rouse.")
@json_option
def init(system: bool, user: bool, as_json: bool) -> None:
    """Write a config, a webhook secret, example workflows and, for a service, its units.

    With neither option they go into this folder, for `rouse serve`. With --config they go beside that file,
    which may exist already. Nothing is overwritten, and nothing is started.
    """
    if system and user:
        raise click.UsageError("Choose --system or --user, not both.")
    service = places.SYSTEM if system else places.of_user() if user else None
    named = named_config() or os.environ.get("ROUSE_CONFIG")
    path = Path(named or (service.config if service else "rouse.toml")).absolute()
    files = _Files(_account() if system else None)
    config = _set_up(files, path, service)
    webhook = {
        "url": f"{config.public_url or 'https://YOUR-HOST'}/webhooks/github",
        "content_type": "application/json",
        "secret_file": config.github.webhook_secret_file and str(config.github.webhook_secret_file),
        "events": _EVENTS,
    }
    steps = _next_steps(config, service)
    if as_json:
        print_json({"files": files.done, "next": [lines for _, lines in steps], "webhook": webhook})
        return
    for name, what in files.done.items():
        say(f"{what.capitalize():5} {name}")
    for number, (title, lines) in enumerate(steps, 1):
        say(f"\n{number}. {title}\n" + "\n".join(f"     {line}" for line in lines))
    file = webhook["secret_file"]
    secret = f"the line in {file}" if file else "set github.webhook_secret_file first"
    say(
        f"\n{len(steps) + 1}. Let GitHub reach {config.listener_url}/webhooks/ through a proxy or a tunnel,\n"
        "   and add a webhook in the repository's settings:\n"
        f"     Payload URL   {webhook['url']}\n"
        f"     Content type  {webhook['content_type']}\n"
        f"     Secret        {secret}\n"
        f"     Events        {', '.join(_EVENTS)}"
    )


class _Files:
    """Creates what is missing. Under a system service, the account may read it and not change it."""

    def __init__(self, account: pwd.struct_passwd | None) -> None:
        self.account = account
        self.done: dict[str, str] = {}

    def folder(self, path: Path, *, private: bool = False) -> bool:
        if path.exists():
            return False
        self.folder(path.parent)
        path.mkdir(0o700)
        self._permit(path, 0o755, private)
        return True

    def write(self, path: Path, text: str, *, private: bool = False) -> None:
        if os.path.lexists(path):
            self.done[str(path)] = "kept"
            return
        self.folder(path.parent)
        # A file appears whole or not at all, since the next `init` would keep a torn one.
        draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
        try:
            draft.touch(0o600, exist_ok=False)
            draft.write_text(text, encoding="utf-8")
            self._permit(draft, 0o644, private)
            path.hardlink_to(draft)
        except OSError as error:
            raise Invalid(f"Can't write {path}: {error.strerror}. Check its folder and the disk.") from None
        finally:
            with suppress(OSError):
                draft.unlink()
        self.done[str(path)] = "wrote"

    def private_folder(self, path: Path) -> bool:
        """The config may lie in a repository, and git is to take nothing from here."""
        if new := self.folder(path, private=True):
            (path / ".gitignore").write_text("*\n")
        return new

    def _permit(self, path: Path, mode: int, private: bool) -> None:
        if private and self.account:
            shutil.chown(path, group=self.account.pw_gid)
        path.chmod(mode & (0o777 if not private else 0o750 if self.account else 0o700))


def _account() -> pwd.struct_passwd:
    if os.geteuid():
        raise Invalid("Only root can set up a system service. Use sudo, or choose --user.")
    try:
        account = pwd.getpwnam(_ACCOUNT)
    except KeyError:
        raise Invalid(
            f'There is no user "{_ACCOUNT}". Add it: sudo useradd --system --create-home {_ACCOUNT}'
        ) from None
    try:
        subprocess.run(
            [*PROGRAM, "--version"],
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=os.getgrouplist(_ACCOUNT, account.pw_gid),
            cwd="/",
            capture_output=True,
            check=True,
        )
    except OSError, subprocess.CalledProcessError:
        raise Invalid(
            f'The user "{_ACCOUNT}" can\'t run Rouse with {PROGRAM[0]}. '
            "Install it and its Python where every user may read them, such as /opt/rouse."
        ) from None
    return account


def _set_up(files: _Files, path: Path, service: Places | None) -> Config:
    text = (bundled("config") / "rouse.toml").read_text(encoding="utf-8")
    text = text.replace("# webhook_secret_file =", "webhook_secret_file =", 1)
    if service:
        state = json.dumps(str(service.state), ensure_ascii=False)
        text = re.sub(r'(?m)^state_dir = ".*?" *', lambda _: f"state_dir = {state}  ", text)
    files.write(path, text)
    config = load_config(path)  # it may be the operator's own, with other paths
    rendered = units(service.scope, config) if service else {}

    if (secret := config.github.webhook_secret_file) and secret.is_absolute():  # else systemd's credential
        files.private_folder(secret.parent)
        files.write(secret, secrets.token_hex(32) + "\n", private=True)
    # Only in a new folder: an example that was removed must not come back and start runs.
    if files.folder(config.workflows_dir):
        for name in _EXAMPLES:
            example = (bundled("config") / "workflows" / name).read_text(encoding="utf-8")
            files.write(config.workflows_dir / name, example)
    if files.private_folder(config.state_dir) and files.account:
        shutil.chown(config.state_dir, files.account.pw_uid)
        config.state_dir.chmod(0o700)
    if service:
        for name, unit in rendered.items():
            files.write(service.units / name, unit)
    return config


def _next_steps(config: Config, service: Places | None) -> list[tuple[str, list[str]]]:
    assert config.path
    system = service is places.SYSTEM
    found = standard_config()
    option = "" if found and found.absolute() == config.path else f" --config {_quote(config.path)}"
    rouse = f"{f'sudo -u {_ACCOUNT} ' if system else ''}rouse{option}"
    steps = []
    if not config.github.token_file:
        token = _quote(config.path.parent / "secrets/github")
        put = f"sudo install -m 640 -g {_ACCOUNT}" if system else "install -m 600"
        title = f"Paste a GitHub token, then Ctrl-D, and uncomment token_file in {config.path.name}:"
        steps.append((title, [f"{put} /dev/stdin {token}"]))
    if presets := [name for name, profile in config.agents.items() if profile.preset]:
        steps.append(
            ("Sign the agents in, or give them keys:", [f"{rouse} login {name}" for name in presets])
        )
    if service:
        systemctl = "sudo systemctl" if system else "systemctl --user"
        start = [f"{systemctl} daemon-reload", f"{systemctl} enable --now rouse"]
        steps.append(("Start it:", start if system else [*start, "loginctl enable-linger"]))
    else:
        steps.append(("Start it:", [f"{rouse} serve"]))
    return [*steps, ("Check it:", [f"{rouse} doctor"])]


def _quote(path: Path) -> str:
    return shlex.quote(str(path))
