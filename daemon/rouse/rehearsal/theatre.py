"""Sets a stage for one scenario: the engine, with all that would reach the real world taken out."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import replace

import structlog
from structlog.typing import EventDict, WrappedLogger

from rouse.authoring.shapes import TypeShape
from rouse.authoring.types import ANY
from rouse.config import Config
from rouse.core import limits
from rouse.core.jobs import Order, Report
from rouse.core.schedule import Lane
from rouse.core.values import Json
from rouse.core.workflow import Channel, Child, Command, Definition, Scope, Sleep, Step, Wait, Workflow
from rouse.engine.catalog import Catalog, Entry
from rouse.engine.clock import RunIds
from rouse.engine.slots import Slots
from rouse.rehearsal.expectations import GIVEN_INPUT
from rouse.rehearsal.scenario import Scenario
from rouse.rehearsal.stage import Stage, Understudy, VirtualClock, open_stage

_FOR_EVER = 1000 * limits.DEADLINE
_PLENTY = 1_000_000

STAND_IN = Workflow(
    name="given child",
    steps={"idle": Step(name="idle", action=Wait({"": Sleep(lambda _: _FOR_EVER)}))},
    start=("idle",),
    channels={GIVEN_INPUT: Channel(kind="input", update=TypeShape(ANY))},
    timeout=_FOR_EVER,
)
"""Runs in place of a child whose end the scenario gives."""

_hushed = ContextVar("hushed", default=False)


def _hush(_logger: WrappedLogger, _level: str, line: EventDict) -> EventDict:
    if _hushed.get():
        raise structlog.DropEvent
    return line


class _Lingering(Understudy):
    """A stopped attempt lives on until it is told to end, as a real process does for a moment."""

    async def perform(self, order: Order, stop: asyncio.Event) -> Report:
        return await super().perform(order, asyncio.Event())


class _NoSlots(Slots):
    def take(self, used: Mapping[Lane, int]) -> None:
        return None


@asynccontextmanager
async def set_stage(scenario: Scenario, main: Entry, others: Mapping[str, Entry]) -> AsyncIterator[Stage]:
    # In place, since loggers keep the list. Only this task and those that it starts are hushed.
    if _hush not in (processors := structlog.get_config()["processors"]):
        processors.insert(0, _hush)
    config = Config().model_copy(update={"max_processes": _PLENTY, "max_agents": _PLENTY})
    clock = VirtualClock(scenario.run["started_at"]) if "started_at" in scenario.run else VirtualClock()
    catalog = Catalog()
    catalog.entries[STAND_IN.name] = Entry(STAND_IN.name, Definition("yaml", "", ""), STAND_IN)
    for name, entry in {**others, main.workflow.name: main}.items():
        workflow = entry.workflow
        steps = {
            step.name: _given(_local(step))
            if scenario.manual or (name, step.name) in scenario.given_children
            else _local(step)
            for step in workflow.steps.values()
        }
        triggers = workflow.triggers if entry is main else ()
        catalog.entries[name] = entry._replace(workflow=replace(workflow, steps=steps, triggers=triggers))
    with _hushed.set(True):
        worker = _Lingering() if scenario.manual else Understudy()
        async with open_stage(config, Catalog(), clock=clock, worker=worker) as stage:
            engine, world = stage.engine, stage.engine.world
            # Verdicts on CI come from the scenario, and no schedule starts another run.
            world.observers.clear()
            engine.schedulers[:] = [] if scenario.manual else [engine.alarms]
            world.catalog, world.ids = catalog, RunIds(clock, lambda _: 0)
            world.url = scenario.run.get("url", world.url)
            if scenario.manual:
                world.slots = _NoSlots(config)
            yield stage


def _local(step: Step) -> Step:
    """A scenario has no cluster's queue to wait in."""
    if isinstance(action := step.action, Command) and action.placement:
        return replace(step, action=replace(action, placement=None))
    return step


def _given(step: Step) -> Step:
    if not isinstance(action := step.action, Child):
        return step

    def wrapped(scope: Scope) -> dict[str, Json]:
        return {GIVEN_INPUT: action.input(scope)}

    return replace(step, action=replace(action, workflow=STAND_IN.name, input=wrapped))
