"""The workflows that can be started: those in `workflows_dir`, and posted plans."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rouse.authoring.compiler import Surroundings, compile_definition
from rouse.authoring.files import read_definition, workflow_files
from rouse.config import Config
from rouse.core.errors import Invalid, NotFound, did_you_mean
from rouse.core.events import GITHUB, ROUSE, ROUSE_TYPES
from rouse.core.workflow import Child, Definition, Workflow
from rouse.github.catalog import KNOWN_TYPES, OPEN_TYPES


class Entry(NamedTuple):
    digest: str
    definition: Definition
    workflow: Workflow
    warnings: tuple[str, ...] = ()


def compile_entry(definition: Definition, surroundings: Surroundings | None) -> Entry:
    compiled = compile_definition(definition, surroundings)
    content = f"{definition.format}\n{definition.posted}\n{definition.text}".encode()
    digest = hashlib.blake2b(content, digest_size=12).hexdigest()
    return Entry(digest, definition, compiled.workflow, compiled.warnings)


def surroundings_of(config: Config) -> Surroundings:
    return Surroundings(
        profiles=config.agents,
        sources=(GITHUB, ROUSE, *config.sources),
        secrets={name: secret.workflows for name, secret in config.secrets.items()},
        workflows=None,
        event_types={GITHUB: KNOWN_TYPES | OPEN_TYPES, ROUSE: ROUSE_TYPES},
    )


class Catalog:
    """Never changes once loaded: a reload makes another."""

    def __init__(self, surroundings: Surroundings | None = None) -> None:
        self.surroundings = surroundings
        self.entries: dict[str, Entry] = {}
        self.problems: dict[str, tuple[str, ...]] = {}
        """By file name. Such a file's last good version, if it had one, is still among the entries."""

    @classmethod
    def load(
        cls, config: Config, previous: Catalog | None = None, files: list[Path] | None = None
    ) -> Catalog:
        catalog = cls(base := surroundings_of(config))
        last_good = (
            {entry.definition.filename: entry for entry in previous.entries.values()} if previous else {}
        )
        loaded: dict[str, Entry] = {}

        def attempt(path: Path, surroundings: Surroundings) -> None:
            try:
                loaded[path.name] = compile_entry(read_definition(path), surroundings)
            except Invalid as error:
                catalog.problems[path.name] = error.problems
                loaded.pop(path.name, None)
                if path.name in last_good:
                    loaded[path.name] = last_good[path.name]

        files = workflow_files(config.workflows_dir) if files is None else files
        for path in files:
            attempt(path, base)
        # Child runs can be checked only once every workflow is known.
        catalog.surroundings = replace(base, workflows={e.workflow.name: e.workflow for e in loaded.values()})
        for path in files:
            if path.name not in catalog.problems and _has_children(loaded[path.name].workflow):
                attempt(path, catalog.surroundings)
        # A name stays with the file that had it, so that a stray copy can't take it over.
        for filename in sorted(loaded, key=lambda filename: filename not in last_good):
            name = loaded[filename].workflow.name
            holder = catalog.entries.setdefault(name, loaded[filename]).definition.filename
            if holder != filename:
                catalog.problems[filename] = (f'{filename}: {holder} is also named "{name}". Rename one.',)
        return catalog

    def find(self, name: str) -> Entry:
        if entry := self.entries.get(name):
            return entry
        for filename, problems in self.problems.items():
            if Path(filename).stem == name:
                raise Invalid(*problems)
        broken = f" These files did not load: {', '.join(self.problems)}." if self.problems else ""
        raise NotFound(f'There is no workflow "{name[:80]}".{did_you_mean(name, self.entries)}{broken}')

    def plan(self, definition: Definition) -> Entry:
        return compile_entry(definition, self.surroundings)


def _has_children(workflow: Workflow) -> bool:
    return any(isinstance(step.action, Child) for step in workflow.steps.values())
