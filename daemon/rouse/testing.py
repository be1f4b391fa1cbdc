"""Scenarios from Python tests. Nothing here needs pytest itself, a config or a daemon."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from rouse.authoring.document import read_document
from rouse.core.values import Json, encode
from rouse.rehearsal import scenario as model
from rouse.rehearsal.expectations import trace_of
from rouse.rehearsal.player import Played
from rouse.rehearsal.suite import Suite, load_suite, scenario_files, suite_of

__all__ = ["Rehearsed", "Scenario", "ScenarioFailed", "scenario", "scenarios"]

type _File = str | PathLike[str]


class ScenarioFailed(AssertionError):
    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


@dataclass(frozen=True, slots=True)
class Rehearsed:
    """The run of a scenario that passed. It is empty where a trigger was rightly ignored."""

    status: str | None
    path: list[str]
    state: dict[str, Json]
    output: Json
    steps: dict[str, dict[str, Json]]  # as the API shows them
    prompts: dict[str, list[str]]  # by step, one for each visit that had one


class Scenario:
    def __init__(self, suite: Suite, scenario: model.Scenario) -> None:
        self._suite = suite
        self._scenario = scenario
        self.name = scenario.name

    def __repr__(self) -> str:
        return f"{self._suite.workflow_file.name}: {self.name}"

    def play(self) -> Rehearsed:
        """Raises `ScenarioFailed` with every problem."""
        __tracebackhide__ = True
        # On a thread, so that it works whether or not this one has an event loop.
        with ThreadPoolExecutor(1) as thread:
            return _outcome(thread.submit(asyncio.run, self._suite.play(self._scenario)).result())

    async def play_async(self) -> Rehearsed:
        __tracebackhide__ = True
        return _outcome(await self._suite.play(self._scenario))


def _outcome(played: Played) -> Rehearsed:
    __tracebackhide__ = True
    if played.problems:
        raise ScenarioFailed(*played.problems)
    run, trace = played.run or {}, trace_of(played.log)
    prompts = {step: list(by_visit.values()) for step, by_visit in trace.prompts.items()}
    return Rehearsed(
        run.get("status"), trace.path, run.get("state", {}), run.get("output"), run.get("steps", {}), prompts
    )


def scenarios(*paths: _File, workflow: _File | None = None) -> list[Scenario]:
    """Those in these files and folders. With `workflow`, they are played on that file instead."""
    files = [file for path in paths for file in scenario_files(Path(path))]
    suites = [load_suite(file, None if workflow is None else Path(workflow)) for file in files]
    return [Scenario(suite, each) for suite in suites for each in suite.scenarios]


def scenario(workflow: _File, /, **keys: Json) -> Scenario:
    """One scenario for a workflow file, with the keys that it would have in a scenario file."""
    document = read_document(encode({"scenarios": {"inline": keys}}).decode(), "json", "<scenario>")
    suite = suite_of(document, Path(workflow))
    return Scenario(suite, suite.scenarios[0])
