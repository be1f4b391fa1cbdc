"""One history: the real engine on real SQLite, the moves that the world makes on it, and the checks."""

import asyncio
import shutil
import sqlite3
import sys
from contextlib import ExitStack, closing, contextmanager
from functools import lru_cache
from random import Random
from unittest.mock import patch

from rouse.config import load_config
from rouse.core.jobs import Report
from rouse.engine import alarms, batch, loader, relay, writer
from rouse.engine.clock import RunIds
from rouse.engine.engine import Engine
from rouse.engine.verify import verify
from rouse.rehearsal.stage import VirtualClock
from rouse.store import database
from tests.simulation.machine import Host, Life, Wire
from tests.simulation.moves import MOVES, News
from tests.simulation.oracle import DAY, JOURNAL, Oracle
from tests.simulation.workflows import scene

# Thresholds that short histories would never reach. Each history lowers some.
_KNOBS = (
    (loader, "_SNAPSHOT_AFTER", 600),
    (loader, "_LONG_LOG", 2),
    (loader, "_CACHE_BYTES", 0),
    (batch, "_ALLOWANCE_OF_RUN", 2),
    (batch, "_ALLOWANCE_OF_ITEM", 4),
    (writer, "_BATCH_LIMIT", 2),
    (alarms, "_AT_ONCE", 1),
    (relay, "_PAGE", 2),
)
_CRASH_POINTS = ("await", "await", "before a commit", "after a commit", "after a launch")


class _Log:
    """Takes the place of the engine's loggers. An exception that is logged fails the history."""

    def info(self, event, **fields):
        pass

    debug = warning = info

    def error(self, event, exc_info=None, **fields):
        if exc_info:
            asyncio.get_running_loop().errors.append(exc_info)


@contextmanager
def simulating(folder):
    """Gives `play(scene, seed, moves, counts)`."""
    with closing(sqlite3.connect(folder / "empty.db", autocommit=True)) as db:
        scripts = database.migrations()
        db.executescript(
            f"{''.join(scripts)}{JOURNAL} PRAGMA user_version = {len(scripts)}; PRAGMA journal_mode = WAL"
        )
    (folder / "rouse.toml").write_text("")
    config = load_config(folder / "rouse.toml")

    def play(number, seed, moves, counts):
        with ExitStack() as stack:
            history = History(folder, config, scene(number), seed, counts, stack)
            try:
                history.play(moves)
            except Exception as error:
                error.add_note(f"moves: {' '.join(history.trace)}")
                raise

    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("rouse.engine.") and hasattr(module, "log"):
                stack.enter_context(patch.object(module, "log", _Log()))
        stack.enter_context(patch.object(batch, "_BREATHE_SECONDS", float("inf")))  # it reads real time
        stack.enter_context(patch.object(database, "migrations", lambda: scripts))
        stack.enter_context(patch.object(loader, "compile_definition", _compiled))
        yield play


_compiled = lru_cache(maxsize=64)(loader.compile_definition)


class History:
    def __init__(self, folder, config, scene, seed, counts, stack):
        self.scene, self.seed, self.counts, self.trace = scene, seed, counts, []
        rng = self.rng = Random(seed)
        for module, name, low in _KNOBS:
            if rng.random() < 0.3:
                stack.enter_context(patch.object(module, name, low))
        # Each history has a temper of its own: some moves are far more common, and some never come.
        self.weights = [
            weight * rng.choice((0, 1, 1, 1, 3) if weight < 8 else (1, 2)) for weight in MOVES.values()
        ]
        self.path = shutil.copy(folder / "empty.db", folder / "rouse.db")
        self.clock = VirtualClock()
        self.oracle = oracle = Oracle(self.path, scene.plans, self.clock, counts.seen)
        stack.callback(oracle.db.close)
        self.host = oracle.host = Host(oracle.ordered, rng)
        oracle.config = config.model_copy(
            update={"max_processes": rng.randint(1, 4), "max_agents": rng.randint(1, 2)}
        )
        oracle.catalog = scene.catalogs[0]
        self.news = News(self)
        self.late = False  # alarms that are due have not fired yet
        self.life = self.wire = self.engine = self._stop = None
        stack.enter_context(patch.object(database.aiosqlite, "connect", self._connect))
        stack.callback(self._bury)

    def play(self, moves):
        self._start()
        for move in moves:
            self.rng.seed(self.seed << 32 | move)
            [kind] = self.rng.choices(list(MOVES), self.weights)
            if not self.oracle.open and self.rng.random() < 0.5:
                kind = "start"
            kind = getattr(self, kind)() or kind if hasattr(self, kind) else self.news.send(kind)
            self.trace.append(kind)
            self.counts.moves[kind] += 1
            self._settle()
        self._drain()
        self.counts.histories += 1

    # The daemon

    async def _connect(self, target, **options):
        self.wire = Wire(self.life, self.oracle.committed, target, **options)
        return self.wire

    async def _serve(self):
        oracle, ids = self.oracle, RunIds(self.clock, self.rng.getrandbits)
        async with database.open_writer(self.path) as connection:
            engine = Engine(connection, oracle.config, oracle.catalog, self.host, self.clock, ids)
            engine.listeners.add(oracle.check_memory)
            async with engine.running(schedule=False):
                self.engine = engine
                await self._stop.wait()

    def _start(self, fuse=None):
        self.life, self.engine, self._stop = Life(), None, asyncio.Event()
        self.life.fuse = fuse
        for process in self.host.processes.values():
            process.ended_unseen = process.report is not None
        self._serving = self.life.create_task(self._serve())
        self.life.run()
        if self.life.dead:
            self._bury()
            self._start()
        self.life.fuse = None
        assert self.engine, "the daemon did not start"

    def _bury(self):
        self.life.bury()
        self.wire.db.close()

    def _passes(self, schedulers=None):
        due = [
            each
            for each in schedulers or self.engine.schedulers
            if each.due is not None and each.due <= self.clock.now
        ]
        for each in due:
            each.due = None
            self.life.create_task(each.run_pass())
        return due

    def _run(self):
        assert self.life.run(), "the engine never comes to rest"

    def _settle(self, schedulers=None):
        self._run()
        self.wire.outage = None
        if self.life.timers and self.late:
            return  # what a failed store put off is offered again only after the next move
        while self.life.timers:
            self.life.fire_timer()
            self._run()
        if not self.late:
            for _ in range(2000):
                if not self._passes(schedulers):
                    break
                self._run()
            else:
                raise AssertionError("an alarm keeps firing")
        self.oracle.check_at_rest(None if self.late else self.clock.now)
        # Two for the daemon, and for each process the engine's one and at most one of the host's.
        tasks = 2 + sum(2 - process.told for process in self.host.working.values())
        assert len(asyncio.all_tasks(self.life)) == tasks, "a waiting run holds a task"
        self.late &= self.rng.random() < 0.6

    def _drain(self):
        """With no more news and no new schedule's runs, time alone must end every run."""
        self.trace.append("drain")
        self.late = False
        schedulers = [each for each in self.engine.schedulers if each is not self.engine.ticker.scheduler]
        for turn in range(400):
            self._settle(schedulers)
            if not self.oracle.open:
                break
            if dying := [process for process in self.host.working.values() if process.told]:
                for process in dying:
                    self.host.end(process, Report(outcome="failure"))
            else:
                due = self.engine.alarms.due
                assert due is not None, "runs are active, and no alarm is set"
                self.clock.now = max(due, self.clock.now + (91 * DAY if turn > 3 else 0))
        assert not self.oracle.open, "a run never ends"
        checked = self.life.create_task(verify(database.Reader(self.wire)))
        self._run()
        assert checked.result().differences == []

    # Moves other than news

    def burst(self):
        """Several things at once: in one batch, or while another is being written."""
        for _ in range(self.rng.randint(2, 5)):
            if self.rng.random() < 0.15:
                self._passes()
            else:
                self.news.send()
            self.life.run(self.rng.choice((0, 0, 0, 3, 10)))

    def store_failure(self):
        self.wire.outage = [self.rng.randrange(10), self.rng.choice((1, 1, 3, 100)), self.rng.random() < 0.5]
        self.late |= self.rng.random() < 0.5
        self.burst()

    def crash(self):
        point = self.rng.choice(_CRASH_POINTS)
        self.life.fuse = [
            point,
            self.rng.randrange(30) if point == "await" else self.rng.choice((0, 0, 0, 1)),
        ]
        self.burst()
        self._run()
        kind = f"crash {'at an await' if point == 'await' else point}" if self.life.dead else "crash at rest"
        self._bury()
        self._downtime()
        return kind

    def reboot(self):
        self.news.send()
        self.life.run(self.rng.randrange(25))
        self._bury()
        self.host.reboot()
        self._downtime()

    def restart(self):
        self.news.send()
        self.life.run(self.rng.randrange(25))
        self._stop.set()
        self._run()
        assert self._serving.done(), "the daemon does not stop"
        self._bury()
        self._downtime()

    def _downtime(self):
        rng = self.rng
        for process in list(self.host.working.values()):
            if rng.random() < 0.4:
                self.host.end(process, self.news.report_of(process))
        self.clock.now += rng.choice((0, 0, 1000, 1000, 2 * 3_600_000, -60_000))
        self._start(["await", rng.randrange(40)] if rng.random() < 0.2 else None)

    def reload(self):
        self._run()
        oracle = self.oracle
        oracle.catalog = self.rng.choice(self.scene.catalogs)
        oracle.config = oracle.config.model_copy(update={"max_processes": self.rng.randint(1, 4)})
        self.life.create_task(self.engine.reconfigure(oracle.config, oracle.catalog))

    def _span(self):
        """Often to a deadline, or just either side of one."""
        due = self.engine.alarms.due
        if due is not None and self.rng.random() < 0.4:
            return max(due - self.clock.now + self.rng.choice((-1, 0, 0, 1)), 0)
        return self.rng.choice((1, 1000, 1000, 30_000, 60_000, 60_000, 600_000, 3_600_000))

    def advance(self):
        """Time passes, and alarms fire on time."""
        until, self.late = self.clock.now + self._span(), False
        for _ in range(4):
            self._settle()
            due = min((each.due for each in self.engine.schedulers if each.due is not None), default=until)
            if due >= until:
                break
            self.clock.now = due
        self.clock.now = until

    def clock_forward(self):
        self.clock.now += self._span()
        self.late = True

    def clock_back(self):
        self.clock.now -= self.rng.choice((1, 60_000, 3_600_000, DAY))
        self.late = True

    def weeks_pass(self):
        self.clock.now += self.rng.choice((31, 31, 91, 181)) * DAY
        self.late = self.rng.random() < 0.5
