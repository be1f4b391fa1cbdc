"""`rouse backup` and `rouse restore`."""

from pathlib import Path

import click

from rouse.cli.options import current_config, json_option
from rouse.cli.text import print_json, say
from rouse.core.limits import MIB
from rouse.engine import backup as backups
from rouse.statedir import hold_state_dir

_path = click.argument("path", type=click.Path(path_type=Path, readable=False))


@click.command()
@_path
@json_option
def backup(path: Path, as_json: bool) -> None:
    """Write a consistent copy of the database to the new file PATH, whether the daemon is up or down.

    Output, workspaces, logins and the token are not in it.
    """
    saved = backups.back_up(current_config(), path)
    if as_json:
        print_json(saved._asdict())
    else:
        say(f"Wrote {saved.path}. Runs: {saved.runs:,}. Size: {saved.bytes / MIB:,.1f} MiB.")


@click.command()
@_path
@click.option("--replace", is_flag=True, help="Set the present database aside, and end its processes.")
@json_option
def restore(path: Path, replace: bool, as_json: bool) -> None:
    """Make the backup PATH the database of this config's state_dir. The daemon must be stopped.

    Runs go on from where they were in the backup, so stop the daemon that it was taken from too.
    """
    config = current_config()
    backups.check_restorable(config, path)
    with hold_state_dir(config):
        restored = backups.restore(config, path, replace=replace)
    if as_json:
        print_json(restored._asdict())
        return
    say(f"Restored {restored.path}. Runs: {restored.runs:,}.")
    if restored.set_aside:
        say(f"What was there is now in {restored.set_aside}.")
    if restored.interrupted:
        say(f"At work in the backup, and lost unless their results are here: {_few(restored.interrupted)}.")
    if restored.without_workspace:
        say(
            f"These runs lack their workspace: {_few(restored.without_workspace)}. "
            f"Copy runs/ and mirrors/ of the old daemon into {config.files_dir}, or cancel them."
        )
    say("Start the daemon to go on.")


def _few(runs: list[str]) -> str:
    return ", ".join(runs[:10]) + (f" and {len(runs) - 10:,} more" if len(runs) > 10 else "")
