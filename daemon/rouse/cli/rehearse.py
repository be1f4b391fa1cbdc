"""`rouse test`, which needs no daemon and no config."""

import asyncio
import sys
import textwrap
from pathlib import Path

import click

from rouse.cli.client import Answer
from rouse.cli.options import current_config, json_option
from rouse.cli.text import plain, print_json, say
from rouse.core.errors import Invalid
from rouse.rehearsal.coverage import Route, routes_of, routes_taken
from rouse.rehearsal.expectations import trace_of
from rouse.rehearsal.suite import load_suite, scenario_files

_FILE = click.Path(path_type=Path, readable=False)


@click.command()
@click.argument("paths", metavar="[FILE|FOLDER]...", nargs=-1, type=_FILE)
@click.option("--workflow", type=_FILE, help="Play the scenarios on this workflow file instead of their own.")
@click.option("-k", "only", metavar="TEXT", default="", help="Play only scenarios whose name has this text.")
@json_option
def test(paths: tuple[Path, ...], workflow: Path | None, only: str, as_json: bool) -> None:
    """Play scenario files, or folders of them; by default, those in workflows_dir.

    The real engine runs under virtual time, and nothing is launched. It exits with 1 if a scenario fails.
    """
    if not paths and not (paths := (current_config().workflows_dir,))[0].is_dir():
        raise Invalid(f"There is no folder {paths[0]}. Name the scenario files to play.")
    files = dict.fromkeys(file for path in paths for file in scenario_files(path))
    routes: dict[Path, dict[Route, bool]] = {}
    results = []
    for file in files:
        results.append(asyncio.run(_play_file(file, workflow, only, routes)))
        if not as_json:
            _print_file(results[-1])
    scenarios = [each for result in results for each in result["scenarios"]]
    broken = sum(bool(result["problems"]) for result in results)
    if not (scenarios or broken):
        raise Invalid(f'No scenario has "{only}" in its name. Leave out -k to play them all.')
    failed = sum(not each["passed"] for each in scenarios)
    untaken = {file: [route for route, taken in known.items() if not taken] for file, known in routes.items()}
    if as_json:
        coverage = [
            {
                "workflow": str(file),
                "total": len(routes[file]),
                "untaken": [each._asdict() for each in missed],
            }
            for file, missed in untaken.items()
        ]
        print_json(
            {"passed": len(scenarios) - failed, "failed": failed, "files": results, "routes": coverage}
        )
    else:
        for file, missed in untaken.items():
            if missed:
                say(f"\nRoutes of {file} that no scenario took ({len(missed)} of {len(routes[file])}):")
                say("\n".join(f"  {route}" for route in missed))
        files_said = f" Files with problems: {broken}." if broken else ""
        say(f"\nPassed: {len(scenarios) - failed}. Failed: {failed}.{files_said}")
    sys.exit(1 if failed or broken else 0)


async def _play_file(
    file: Path, workflow: Path | None, only: str, routes: dict[Path, dict[Route, bool]]
) -> Answer:
    try:
        suite = load_suite(file, workflow)
    except Invalid as error:
        return {"file": str(file), "workflow": None, "problems": error.problems, "scenarios": []}
    chosen = [each for each in suite.scenarios if only.casefold() in each.name.casefold()]
    played = [await suite.play(each) for each in chosen]
    if played:
        main = suite.main.workflow
        known = routes.setdefault(suite.workflow_file, dict.fromkeys(routes_of(main), False))
        known |= {route: True for each in played for route in routes_taken(main, each.log) if route in known}
    whole = len(chosen) == len(suite.scenarios) and not any(each.problems for each in played)
    return {
        "file": str(file),
        "workflow": str(suite.workflow_file),
        "problems": suite.unused_defaults(played) if whole else [],
        "scenarios": [
            {
                "name": scenario.name,
                "passed": not each.problems,
                "problems": each.problems,
                "status": each.run and each.run["status"],
                "path": trace_of(each.log).path,
            }
            for scenario, each in zip(chosen, played, strict=True)
        ],
    }


def _print_file(result: Answer) -> None:
    if result["scenarios"] or result["problems"]:
        click.secho(plain(result["file"]), bold=True)
    for each in result["scenarios"]:
        mark, colour = ("✓", "green") if each["passed"] else ("✗", "red")
        click.secho(f"  {mark} {plain(each['name'])}", fg=colour)
        for problem in each["problems"]:
            say(textwrap.indent(problem, "    "))
    for problem in result["problems"]:
        click.secho(textwrap.indent(plain(problem), "  "), fg="red")
