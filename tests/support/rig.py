"""The engine in this process, under virtual time, with attempts that the test ends by hand."""

import itertools
import textwrap
from contextlib import AsyncExitStack

from rouse.config import load_config
from rouse.core import stimuli
from rouse.core.events import Event
from rouse.core.jobs import Report
from rouse.core.times import parse_duration
from rouse.engine.catalog import Catalog
from rouse.engine.link import Link
from rouse.engine.verify import verify
from rouse.rehearsal.stage import Understudy, VirtualClock, open_stage
from rouse.store.database import open_reader
from rouse.store.events import EventFilter


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.clock, self.worker = VirtualClock(), Understudy()
        self.link = Link()
        self.stage = None
        self._stack = AsyncExitStack()
        self._ids = itertools.count(1)
        (folder / "workflows").mkdir()
        self.configure()

    def configure(self, settings=""):
        path = self.folder / "rouse.toml"
        path.write_text(f'{settings}\n[agents.coder]\ncommand = ["true"]\n[sources.ci]\nsecret_file = "ci"\n')
        self.config = load_config(path)

    @property
    def engine(self):
        return self.stage.engine

    @property
    def database(self):
        return self.folder / "rouse.db"

    async def open(self):
        catalog = Catalog.load(self.config)
        stage = open_stage(self.config, catalog, self.database, self.clock, self.worker, self.link)
        self.stage = await self._stack.enter_async_context(stage)

    async def close(self):
        await self._stack.aclose()

    async def restart(self):
        await self.close()
        await self.open()

    async def differences(self):
        async with open_reader(self.database) as reader:
            return (await verify(reader)).differences

    async def define(self, text, name="flow"):
        (self.folder / "workflows" / f"{name}.yaml").write_text(f"name: {name}\n{textwrap.dedent(text)}")
        catalog = Catalog.load(self.config)
        assert not catalog.problems, catalog.problems
        await self.engine.reconfigure(self.config, catalog)
        await self.stage.settle()

    async def start(self, text=None, name="flow", **given):
        if text:
            await self.define(text, name)
        held, _ = await self.engine.start_run(self.engine.world.catalog.find(name), given)
        await self.stage.settle()
        return held.run.id

    async def show(self, run):
        return self.stage.queries.view(await self.stage.queries.held(run))

    async def status(self, run):
        return (await self.show(run))["status"]

    async def steps(self, run):
        return {name: step["status"] for name, step in (await self.show(run))["steps"].items()}

    async def events(self, **only):
        """Oldest first."""
        return (await self.stage.queries.events(EventFilter(**only), None, 1000))["events"][::-1]

    async def emit(self, type, subject=None, source="ci", id=None, time=None, **data):
        event = Event(id or f"e{next(self._ids)}", source, type, (subject,) if subject else (), time, data)
        stored = await self.engine.record_event(event)
        await self.stage.settle()
        return stored

    async def deliver(self, delivery):
        stored = await self.engine.deliveries.record(delivery)
        await self.stage.settle()
        return stored

    async def ask(self, run, request):
        await self.engine.ask(run, request)
        await self.stage.settle()

    async def answer(self, run, step, visit=1, approved=True, **more):
        await self.ask(run, stimuli.Answered(step=step, visit=visit, approved=approved, by="ada", **more))

    async def advance(self, duration):
        await self.stage.advance(parse_duration(duration))

    def working(self):
        return [order.step for order in self.worker.working]

    def order(self, step, run=None):
        [order] = [each for each in self.worker.working if each.step == step and run in (None, each.run)]
        return order

    async def finish(self, step, outcome="success", summary="", run=None, **report):
        report.setdefault("result", {"summary": summary})
        self.worker.finish(self.order(step, run), Report(outcome=outcome, **report))
        await self.stage.settle()
