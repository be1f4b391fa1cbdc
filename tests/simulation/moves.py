"""The moves, and those that are news for the engine. Each answer is held against what is on disk just then."""

import asyncio
from itertools import count

from msgspec.structs import replace

from rouse.core import stimuli
from rouse.core.errors import Conflict, NotFound, Unavailable
from rouse.core.events import Event
from rouse.core.jobs import AgentJob, Report
from tests.simulation.workflows import NAMES, OUTSIDERS_TEXT, SHAS, TYPES
from tests.support.ci import check

NEWS = {
    "start": 8,
    "event": 16,
    "finish": 22,
    "check": 4,
    "answer": 6,
    "repeat": 2,
    "conflict": 1,
    "delayed": 3,
}
NEWS |= {"cancel": 1, "pause": 2, "resume": 4, "retry": 4, "bad_item": 1}
MOVES = NEWS | {"burst": 4, "store_failure": 3, "crash": 4, "reboot": 1, "restart": 0.5, "reload": 0.5}
MOVES |= {"advance": 8, "clock_forward": 4, "clock_back": 2, "weeks_pass": 0.7}


class Poison(Exception):
    pass


class News:
    def __init__(self, history):
        self.history, self.rng, self.oracle = history, history.rng, history.oracle
        self._ids = count(1)
        self._sent, self._delayed, self._keys = [], [], {}

    def send(self, kind=None):
        """Gives the kind that it sent: an event, where the one asked for has nothing to act on."""
        kind = kind or self.rng.choices(list(NEWS), list(NEWS.values()))[0]
        if getattr(self, kind)() is False:
            return self.send("start" if len(self.oracle.open) < 2 else "event")
        return kind

    def _call(self, call, acknowledged, refusals=()):
        async def caller():
            life = asyncio.get_running_loop()
            try:
                answer = await call(self.history.engine)
            except (Unavailable, *refusals):
                return
            if not life.dead:
                acknowledged(answer)

        self.history.life.create_task(caller())

    def start(self):
        rng = self.rng
        if len(self.oracle.open) > 8:
            return False
        key = rng.choice((None, None, None, "k1", "k2"))
        name, given = rng.choice(NAMES[:1] + NAMES), {"n": rng.randrange(3)}
        if key:
            name, given = NAMES[0], {"n": 1}
        elif rng.random() < 0.3:
            given["items"] = rng.choice(([], [2], [0, 1, 2]))

        def acknowledged(answer):
            run = answer[0].run.id
            assert run in self.oracle.runs, "a run was acknowledged, and is not on disk"
            assert not key or self._keys.get(key) not in self.oracle.runs.keys() - {run}, "one key, two runs"
            self._keys[key] = run

        entry = self.oracle.catalog.entries[name]
        self._call(lambda engine: engine.start_run(entry, given, key), acknowledged)
        return None

    def _event(self):
        rng = self.rng
        subjects = tuple(rng.sample(("job0", "job1", "job2"), rng.randrange(3)))
        time = rng.choice((None, "2020-01-01T00:00:00Z", "2040-01-01T00:00:00Z"))
        data = {"n": rng.randrange(3), "text": OUTSIDERS_TEXT}
        return Event(f"e{next(self._ids)}", "ci", rng.choice(TYPES), subjects, time, data)

    def _deliver(self, news):
        """An event, or a delivery from GitHub."""
        event = getattr(news, "event", news)
        key, stored = (event.source, event.id), self.oracle.stored
        known = stored.get(key)

        def acknowledged(answer):
            assert key in stored or (known and not answer), "an event was acknowledged, and is not on disk"
            assert not (answer and stored[key] is known), "a repeat was taken for news"

        self._sent.append(news)
        self._call(
            lambda engine: engine.record_event(news) if news is event else engine.deliveries.record(news),
            acknowledged,
        )

    def event(self):
        if self.rng.random() < 0.2:
            self._delayed.append(self._event())
        self._deliver(self._event())

    def check(self):
        rng = self.rng
        sha, name, number = rng.choice(SHAS), rng.choice(("build", "test")), next(self._ids)
        both = []
        for conclusion in (None, rng.choice(("success", "success", "failure"))):
            delivery = check(name, conclusion, sha, id=number)
            both.append(replace(delivery, event=replace(delivery.event, id=f"d{number}{conclusion}")))
            self.oracle.checks[both[-1].event.id] = sha, name, number, conclusion
        self._deliver(both.pop(rng.random() < 0.7))
        self._delayed += both

    def delayed(self):
        return bool(self._delayed) and self._deliver(
            self._delayed.pop(self.rng.randrange(len(self._delayed)))
        )

    def repeat(self):
        return bool(self._sent) and self._deliver(self.rng.choice(self._sent))

    def conflict(self):
        """The id of a stored event, with other content."""
        recent = [
            e for e in self.oracle.events[-20:] if e.source == "ci" and e.at > self.history.clock.now - 10**9
        ]
        if not recent:
            return False
        event = Event(self.rng.choice(recent).id, "ci", "other")

        def acknowledged(_):
            raise AssertionError("other content under a known id was accepted")

        return self._call(lambda engine: engine.record_event(event), acknowledged, (Conflict,))

    def bad_item(self):
        """A fault in the engine itself, once the item has changed something. It must fail alone."""
        event = replace(self._event(), id="poison")

        async def work(batch):
            await batch.record(event)
            await batch.settle()
            await batch.tx.rows("SELECT 1")
            raise Poison

        self._call(lambda engine: engine.writer.submit(work), None, (Poison,))

    def report_of(self, process):
        rng, order = self.rng, process.order
        agent = isinstance(order.job, AgentJob)
        cost = rng.choice((None, 0.25, 0.5)) if agent else None
        [outcome] = rng.choices(("success", "failure", "lost", "limit", "silent"), (14, 3, 1, 1, 1))
        if outcome == "limit":
            return Report(outcome="failure", not_before=self.history.clock.now + 60_000)
        if outcome in ("failure", "lost"):
            return Report(outcome=outcome, error="It went wrong.", cost_usd=cost, resumable=agent)
        values = {"total": rng.randrange(5), "flag": rng.random() < 0.5, "notes": ["x"] * rng.randrange(3)}
        values["pass"] = rng.choice((None, *[{"to": "y" if order.step.endswith("x") else "x"}] * 2))
        updates = {name: values[name] for name in (order.schema or {}).get("properties", ())}
        result = {"summary": "Done."}
        return Report(
            outcome="success", result=result, updates=None if outcome == "silent" else updates, cost_usd=cost
        )

    def finish(self):
        host = self.history.host
        if not host.working:
            return False
        process = self.rng.choice(list(host.working.values()))
        return host.end(process, self.report_of(process))

    def _ask(self, run, request, holds):
        length = run.length

        def acknowledged(held):
            assert run.id not in self.oracle.runs or run.length >= held.run.length, (
                "an answer came before its commit"
            )
            assert holds(length), f"{request} was acknowledged, and had no effect"

        self._call(lambda engine: engine.ask(run.id, request), acknowledged, (Conflict, NotFound))

    def _has(self, run, length, *kinds):
        query = "SELECT body ->> 'type' FROM records WHERE run = ? AND n > ?"
        return not {kind for (kind,) in self.oracle.db.execute(query, (run.id, length))}.isdisjoint(kinds)

    def _control(self, runs, request, kind, already):
        if not runs:
            return False
        run = self.rng.choice(runs)
        was = already(run)
        if kind == "run.ended":
            self.oracle.cancels.add(run.id)
        return self._ask(run, request, lambda length: was or self._has(run, length, kind, "run.ended"))

    def cancel(self):
        return self._control(
            list(self.oracle.open.values()), stimuli.Cancel(), "run.ended", lambda run: run.ended
        )

    def pause(self):
        return self._control(
            list(self.oracle.open.values()), stimuli.Pause(), "run.paused", lambda run: run.paused
        )

    def resume(self):
        runs = [run for run in self.oracle.open.values() if run.paused]
        return self._control(runs, stimuli.Resume(), "run.resumed", lambda run: False)

    def retry(self):
        if not self.oracle.runs or len(self.oracle.open) > 8:
            return False
        run = self.rng.choice(list(self.oracle.runs.values()))
        step = self.rng.choice(list(run.spec["steps"])) if self.rng.random() < 0.4 else None
        return self._ask(run, stimuli.Retry(step), lambda length: self._has(run, length, "run.retried"))

    def answer(self):
        asking = [
            (run, step)
            for run in self.oracle.open.values()
            for step in run.active.values()
            if step.wait and step.wait.asks is not None
        ]
        if not asking:
            return False
        run, step = self.rng.choice(asking)
        visit, approved = step.visit - (self.rng.random() < 0.15), self.rng.random() < 0.7
        self.oracle.answers.setdefault((run.id, step.name, visit), set()).add(
            "success" if approved else "rejected"
        )
        updates = {"total": 3} if approved and "writes" in step.spec else None
        request = stimuli.Answered(step=step.name, visit=visit, approved=approved, by="ada", updates=updates)
        return self._ask(run, request, lambda length: self._has(run, length, "visit.ended"))
