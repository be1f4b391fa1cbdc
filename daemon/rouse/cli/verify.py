"""`rouse verify`."""

import asyncio
import sys
from pathlib import Path

import click

from rouse.cli.options import current_config, json_option
from rouse.cli.text import print_json, say
from rouse.engine import verify as verifying
from rouse.store.database import StoreError, UnusableDatabase, open_reader


@click.command()
@json_option
def verify(as_json: bool) -> None:
    """Fold every run's log again, and compare it with the rows cached from it.

    It only reads the database, whether the daemon is up or down. It exits with 1 on a difference.
    """
    found = asyncio.run(_verify(current_config().database))
    if as_json:
        print_json(found._asdict())
    else:
        for difference in found.differences:
            say(difference)
        say(f"Runs: {found.runs:,}. Records: {found.records:,}. Differences: {len(found.differences):,}.")
    sys.exit(1 if found.differences else 0)


async def _verify(database: Path) -> verifying.Verified:
    async with open_reader(database) as reader:
        try:
            return await verifying.verify(reader)
        except StoreError as error:
            raise UnusableDatabase(f"Can't read {database}: {error}. Restore it from a backup.") from None
