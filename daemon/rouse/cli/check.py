"""`rouse check` and `rouse schema`, which need no daemon."""

import sys
from collections import UserDict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import click

from rouse.authoring.compiler import Surroundings
from rouse.authoring.files import read_definition, workflow_files
from rouse.authoring.mermaid import mermaid
from rouse.authoring.schema import workflow_schema
from rouse.cli.client import Answer
from rouse.cli.options import current_config, json_option
from rouse.cli.text import plain, print_json, say
from rouse.config import Config
from rouse.core.errors import Invalid
from rouse.core.updates import input_schema
from rouse.core.workflow import Child, Workflow
from rouse.engine.catalog import Catalog, Entry, compile_entry, surroundings_of


@click.command()
@click.argument("paths", metavar="[FILE]...", nargs=-1, type=click.Path(path_type=Path, readable=False))
@click.option("--mermaid", "as_graph", is_flag=True, help="Print each workflow's graph as Mermaid.")
@json_option
def check(paths: tuple[Path, ...], as_graph: bool, as_json: bool) -> None:
    """Check workflow files, or folders of them; by default, workflows_dir.

    With a config, the agents, sources and secrets that they name are checked too.
    """
    config = current_config()
    if not paths and not config.workflows_dir.is_dir():
        raise Invalid(f"There is no folder {config.workflows_dir}. Name the files to check.")
    paths = paths or (config.workflows_dir,)
    files = [file for path in paths for file in (workflow_files(path) if path.is_dir() else [path])]
    if not files:
        raise Invalid(f"There is no workflow file in {paths[0]}. Name the files to check.")
    checker = _Checker(config)
    results: list[Answer] = []
    for file in files:
        try:
            entry = checker.load(file)
        except Invalid as error:
            results.append({"file": str(file), "problems": error.problems, "warnings": ()})
            continue
        workflow = entry.workflow
        found = {"name": workflow.name, "input": input_schema(workflow), "warnings": entry.warnings}
        graph = {"mermaid": mermaid(workflow)} if as_graph else {}
        results.append({"file": str(file), "problems": (), **found, **graph})
    if as_json:
        print_json({"files": results})
    else:
        for result in results:
            _print(result, as_graph)
    sys.exit(1 if any(result["problems"] for result in results) else 0)


def _print(result: Answer, as_graph: bool) -> None:
    """A graph has stdout to itself."""
    for problem in result["problems"]:
        say(problem, err=as_graph)
    for warning in result["warnings"]:
        click.secho(f"Warning: {plain(warning)}", fg="yellow", err=as_graph)
    if count := len(result["problems"]):
        click.secho(f"✗ {plain(result['file'])}: {count} problem{'s' * (count > 1)}", fg="red", err=as_graph)
    elif as_graph:
        click.echo(result["mermaid"], nl=False)
    else:
        click.secho(f"✓ {plain(result['file'])}", fg="green")


class _Anything(UserDict[str, Collection[str]]):
    """Has every name. Without a config, no agent or secret can be called unknown."""

    def __contains__(self, name: object) -> bool:
        return True

    def __getitem__(self, name: str) -> Collection[str]:
        return self


class _Checker:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.surroundings: Surroundings = surroundings_of(config)
        if not config.path:
            anything = _Anything()
            self.surroundings = replace(self.surroundings, profiles=anything, secrets=anything)
        self.installed = cache(lambda: Catalog.load(config) if config.path else Catalog())
        self.beside = cache(self._beside)

    def load(self, file: Path) -> Entry:
        if file.absolute().parent.resolve() == self.config.workflows_dir.resolve():
            # The daemon's own verdict, which also finds a name that two files claim.
            if problems := self.installed().problems.get(file.name):
                raise Invalid(*problems)
            for entry in self.installed().entries.values():
                if entry.definition.filename == file.name:
                    return entry
        definition = read_definition(file)
        entry = compile_entry(definition, self.surroundings)
        if not any(isinstance(step.action, Child) for step in entry.workflow.steps.values()):
            return entry
        known = {name: each.workflow for name, each in self.installed().entries.items()}
        known |= self.beside(file.parent) | {entry.workflow.name: entry.workflow}
        return compile_entry(definition, replace(self.surroundings, workflows=known))

    def _beside(self, folder: Path) -> dict[str, Workflow]:
        workflows = []
        for file in workflow_files(folder):
            if file.suffix.lower() != ".py":  # loading it would run a program that nobody named
                with suppress(Invalid):
                    workflows.append(compile_entry(read_definition(file), self.surroundings).workflow)
        return {workflow.name: workflow for workflow in workflows}


@click.command()
@click.option("--json", is_flag=True, expose_value=False, hidden=True)
def schema() -> None:
    """Print the JSON Schema of workflow files, for an editor."""
    print_json(workflow_schema())
