"""`rouse export` and `rouse replay`. They only read the database, whether the daemon is up or down."""

import asyncio
import difflib
import sys
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from rouse.cli.client import Answer
from rouse.cli.history import in_full
from rouse.cli.options import current_config, json_option
from rouse.cli.text import line, print_json, say, to_json
from rouse.core.records import Record
from rouse.core.values import Json, detached
from rouse.core.view import instant
from rouse.engine.clock import wall_clock
from rouse.rehearsal import export as exporting
from rouse.rehearsal import replay as replaying
from rouse.rehearsal.history import Recording, read_recording
from rouse.rehearsal.suite import load_workflow
from rouse.store.database import StoreError, UnusableDatabase, open_reader

_MOST_LINES = 40


async def _read(database: Path, run: str) -> Recording:
    async with open_reader(database) as reader:
        try:
            return await read_recording(reader, run)
        except (StoreError, msgspec.DecodeError) as error:
            raise UnusableDatabase(f"Can't read {database}: {error}. Restore it from a backup.") from None


@click.command()
@click.argument("run")
@json_option
def export(run: str, as_json: bool) -> None:
    """Print a finished run as a scenario for `rouse test`. Save it beside the workflow, as NAME.test.yaml."""
    exported = asyncio.run(exporting.export(asyncio.run(_read(current_config().database, run))))
    if as_json:
        print_json(exported.data)
    else:
        click.echo(exported.text.encode(), nl=False)  # YAML has escaped every control


@click.command()
@click.argument("run")
@click.option(
    "--with",
    "file",
    required=True,
    type=click.Path(path_type=Path, readable=False),
    help="The edited workflow.",
)
@click.option("--path-only", is_flag=True, help="Let prompts, arguments, deadlines and values differ.")
@json_option
def replay(run: str, file: Path, path_only: bool, as_json: bool) -> None:
    """Give a run's results to an edited workflow, and name the first record at which it would act otherwise.

    Nothing is launched or changed. It exits with 1 on a divergence.
    """
    recording = asyncio.run(_read(current_config().database, run))
    found = replaying.replay(
        recording.workflow,
        recording.log,
        load_workflow(file).workflow,
        path_only=path_only,
        until=wall_clock(),
    )
    divergence = None
    if found.divergence:
        n, recorded, now, why = found.divergence
        divergence = {"n": n, "recorded": _shown(n, recorded), "now": _shown(n, now), "why": why}
    if as_json:
        state = {name: {"recorded": old, "now": new} for name, (old, new) in found.state.items()}
        print_json({"run": run, **found._asdict(), "divergence": divergence, "state": state})
    else:
        say("\n".join(_lines(run, found, divergence)))
    sys.exit(1 if divergence else 0)


def _shown(n: int, record: Record | None) -> Answer | None:
    return None if record is None else {"n": n} | detached(record) | {"at": instant(record.at)}


def _lines(run: str, found: replaying.Replayed, divergence: Answer | None) -> Iterator[str]:
    if divergence:
        old, new = divergence["recorded"], divergence["now"]
        yield f"Run {run} diverges at record {divergence['n']:,} of {found.records:,}."
        yield f"Recorded: {in_full(old) if old else 'nothing more'}"
        yield f"Now:      {in_full(new) if new else divergence['why'] or 'nothing would happen'}"
        if old and new and (old["type"], old.get("step")) == (new["type"], new.get("step")):
            yield from list(_changes("", old, new))[:_MOST_LINES]
    else:
        yield f"No divergence in the {found.records:,} records of run {run}."
    for name, (was, now) in found.state.items():
        yield f"But state.{name} would end as {line(to_json(now), 200)}, not {line(to_json(was), 200)}."
    if found.unchecked:
        yield (
            f"Records not checked: {found.unchecked:,}. The run's own workflow doesn't give them again: "
            "it isn't pure, or Rouse has changed since."
        )


def _changes(path: str, old: Json, new: Json) -> Iterator[str]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(f"{path}.{key}".strip("."), old.get(key), new.get(key))
        return
    if path.endswith(("deadline", "until")):
        old, new = instant(old), instant(new)
    yield f"  {path}:"
    sides = (value.splitlines() if isinstance(value, str) else [to_json(value)] for value in (old, new))
    for each in list(difflib.unified_diff(next(sides), next(sides), n=0))[2:]:
        if not each.startswith("@@"):
            yield f"    {each[0]} {line(each[1:], 300)}"
