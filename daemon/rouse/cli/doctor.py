"""`rouse doctor`."""

import os
import pwd
import sys
from collections.abc import Iterator
from contextlib import suppress

import click

from rouse.cli.checkup import CHECKS
from rouse.cli.checkup.finding import Finding, Setup, ok, problem, warning
from rouse.cli.options import config_path, json_option
from rouse.cli.text import plain, print_json
from rouse.config import Config, load_config
from rouse.core.errors import RouseError
from rouse.statedir import daemons_environment

_MARKS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "problem": ("✗", "red")}


@click.command()
@click.option(
    "--repo",
    "repos",
    multiple=True,
    metavar="OWNER/NAME",
    help="Try the token here. Default: where the latest webhooks came from.",
)
@json_option
def doctor(repos: tuple[str, ...], as_json: bool) -> None:
    """Check the set-up, and say how to mend what is wrong. It exits with 1 on a problem, not on a warning.

    Run it as the daemon's user. Root takes on the user who owns state_dir.
    """
    found = []
    width = max(len(name) for name, _ in CHECKS)
    for name, finding in _examine(repos):
        found.append({"check": name, **finding._asdict()})
        if not as_json:
            mark, color = _MARKS[finding.status]
            text = plain("\n".join(filter(None, (finding.message, finding.remedy))))
            indented = text.replace("\n", "\n" + " " * (width + 4))
            click.echo(f"{click.style(mark, fg=color)} {name:{width}}  {indented}")
    healthy = all(each["status"] != "problem" for each in found)
    if as_json:
        print_json({"ok": healthy, "findings": found})
    sys.exit(0 if healthy else 1)


def _examine(repos: tuple[str, ...]) -> Iterator[tuple[str, Finding]]:
    try:
        path = (found := config_path()) and found.absolute()
        _become_owner(load_config(path))
        # Read again, since the new user may not be able to, and has another ~.
        os.environ.update(daemons_environment(load_config(path)))
        config = load_config(path)  # now with systemd's credentials
    except RouseError as error:
        yield "config", problem(str(error), "The other checks need the config, so mend it first.")
        return
    missing = warning(
        "There is no config file, so every key has its default.", "Write one with `rouse init`."
    )
    yield "config", ok(str(config.path)) if config.path else missing
    for name, check in CHECKS:
        try:
            for finding in check(Setup(config, repos)):
                yield name, finding
        except RouseError as error:
            yield name, problem(str(error))
        except OSError as error:
            yield name, problem(f"{error.filename}: {error.strerror}.", "Run this as the daemon's user.")


def _become_owner(config: Config) -> None:
    """Root may do what the daemon may not, and would leave files that the daemon can't open."""
    if os.geteuid() or not config.state_dir.exists() or not (owner := config.state_dir.stat().st_uid):
        return
    with suppress(KeyError):
        account = pwd.getpwuid(owner)
        os.initgroups(account.pw_name, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(owner)
        os.environ.update(HOME=account.pw_dir, USER=account.pw_name, LOGNAME=account.pw_name)
