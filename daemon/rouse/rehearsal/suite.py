"""Scenario files on disk, and the workflows that they are played on."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rouse.authoring.document import Document, read_document
from rouse.authoring.files import read_definition, read_text, workflow_files
from rouse.core.errors import Invalid
from rouse.core.workflow import Child
from rouse.engine.catalog import Entry, compile_entry
from rouse.rehearsal.player import Played, play
from rouse.rehearsal.reading import read_scenarios
from rouse.rehearsal.scenario import Scenario, results_in

_SUFFIXES = (".test.yaml", ".test.yml", ".test.json")


@dataclass(frozen=True, slots=True)
class Suite:
    """The scenarios of one file."""

    scenarios: list[Scenario]
    workflow_file: Path
    main: Entry
    others: Mapping[str, Entry]  # what its child runs need

    async def play(self, scenario: Scenario) -> Played:
        return await play(scenario, self.main, self.others)

    def unused_defaults(self, played: list[Played]) -> list[str]:
        """Once every scenario has been played."""
        used = {path for each in played for path in each.used}
        paths = (result.path for each in self.scenarios for result in results_in(each.steps))
        locate = self.scenarios[0].document.locate
        return [
            locate(path, "no scenario used this result. Correct or remove it.")
            for path in dict.fromkeys(paths)
            if path[0] == "defaults" and path not in used
        ]


def scenario_files(path: Path) -> list[Path]:
    """A file is taken whatever its name. A folder is searched, with its subfolders that aren't hidden."""
    if not path.is_dir():
        return [path]
    found = []
    for folder, folders, names in path.walk():
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [
            folder / name for name in names if name.lower().endswith(_SUFFIXES) and name[0] not in ".#~"
        ]
    if not found:
        raise Invalid(f"There is no scenario file in {path}. Their names end in .test.yaml or .test.json.")
    return sorted(found)


def load_suite(file: Path, workflow: Path | None = None) -> Suite:
    """With `workflow`, that file takes the place of the scenarios' own."""
    document = read_document(read_text(file), "json" if file.suffix.lower() == ".json" else "yaml", str(file))
    if not isinstance(document.data, dict) or "scenarios" not in document.data:
        raise Invalid(
            document.locate(
                (), 'this is no scenario file: "scenarios" is missing. Add it, or name another file.'
            )
        )
    return suite_of(document, workflow or _own_workflow(file, document), file.parent)


def suite_of(document: Document, workflow: Path, *folders: Path) -> Suite:
    """Child workflows are looked for beside the workflow, and then in `folders`."""
    main = load_workflow(workflow)
    others = _children_of(main, (workflow.parent, *folders))
    known = {name: entry.workflow for name, entry in others.items()}
    return Suite(read_scenarios(document, main.workflow, known), workflow, main, others)


def load_workflow(file: Path) -> Entry:
    return compile_entry(read_definition(file), None)


def _own_workflow(file: Path, document: Document) -> Path:
    if isinstance(named := document.data.get("workflow"), str):
        if not (file.parent / named).is_file():
            cause = f"there is no file {file.parent / named}."
            raise Invalid(document.locate(("workflow",), f"{cause} Give its path from this file's folder."))
        return file.parent / named
    stem = file.stem.removesuffix(".test")
    for each in workflow_files(file.parent):
        if each.stem == stem and each.name != file.name:
            return each
    cause = f"no workflow file beside this one is called {stem}."
    raise Invalid(document.locate((), f'{cause} Give its path as "workflow", or with --workflow.'))


def _called(entry: Entry) -> Iterator[str]:
    return (step.action.workflow for step in entry.workflow.steps.values() if isinstance(step.action, Child))


def _children_of(main: Entry, folders: tuple[Path, ...]) -> dict[str, Entry]:
    found, wanted = {main.workflow.name: main}, list(_called(main))
    files = [file for folder in dict.fromkeys(folders) for file in workflow_files(folder)] if wanted else []
    while wanted:
        if (name := wanted.pop()) not in found and (entry := _find(name, files)):
            found[name] = entry
            wanted += _called(entry)
    return found


def _find(name: str, files: list[Path]) -> Entry | None:
    for file in files:
        if file.stem == name and (entry := load_workflow(file)).workflow.name == name:
            return entry
    for file in files:
        if file.suffix.lower() != ".py":  # loading it would run a program that nobody named
            with suppress(Invalid):
                if (entry := load_workflow(file)).workflow.name == name:
                    return entry
    return None
