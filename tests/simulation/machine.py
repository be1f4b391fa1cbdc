"""What the engine runs on in a simulation. Nothing here has a thread or a real timer, so a seed repeats."""

import asyncio
import contextvars
import heapq
import sqlite3
from collections import deque
from dataclasses import dataclass

from rouse.core.jobs import AgentJob, Order, Report


class Life(asyncio.AbstractEventLoop):
    """The event loop of one daemon process. It can die between any two callbacks, so at any await."""

    def __init__(self):
        self.dead = False
        self.fuse = None  # [kind of point, how many of them to let pass]
        self.errors = []
        self.timers = []
        self._ready = deque()
        self._time = 0.0

    def point(self, kind):
        if self.fuse and self.fuse[0] == kind:
            self.fuse[1] -= 1
            self.dead |= self.fuse[1] < 0

    def run(self, callbacks=1_000_000):
        """Until nothing is ready. Says whether that came within so many callbacks."""
        asyncio._set_running_loop(self)
        try:
            for _ in range(callbacks):
                if self.dead or not self._ready:
                    break
                context, callback, arguments = self._ready.popleft()
                context.run(callback, *arguments)
                if self.fuse:
                    self.point("await")
        finally:
            asyncio._set_running_loop(None)
        if self.errors:
            raise self.errors[0]
        return self.dead or not self._ready

    def fire_timer(self):
        timer = heapq.heappop(self.timers)
        self._time = timer.when()
        if not timer.cancelled():
            self.call_soon(timer._run)

    def bury(self):
        """Unwinds its tasks. They no longer reach the database, a process or a caller."""
        self.dead = True
        asyncio._set_running_loop(self)
        try:
            while tasks := asyncio.all_tasks(self):
                for task in tasks:
                    task.cancel()
                while self._ready:
                    context, callback, arguments = self._ready.popleft()
                    context.run(callback, *arguments)
        finally:
            asyncio._set_running_loop(None)

    def call_soon(self, callback, *arguments, context=None):
        self._ready.append((context or contextvars.copy_context(), callback, arguments))

    def call_later(self, delay, callback, *arguments, context=None):
        timer = asyncio.TimerHandle(self._time + delay, callback, arguments, self, context)
        heapq.heappush(self.timers, timer)
        return timer

    def _timer_handle_cancelled(self, handle):
        pass

    def run_in_executor(self, executor, function, *arguments):
        future = self.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def time(self):
        return self._time

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        task = asyncio.Task(coroutine, loop=self, **options)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task):
        if not task.cancelled() and (error := task.exception()):
            self.errors.append(error)

    def call_exception_handler(self, context):
        self.errors.append(context.get("exception") or AssertionError(context["message"]))

    def get_debug(self):
        return False


class Wire:
    """Real SQLite behind aiosqlite's calls. Each call yields, and can fail as on a full disk."""

    def __init__(self, life, committed, target, **options):
        self.life = life
        self.db = sqlite3.connect(target, **options)
        self.outage = None  # [calls to let pass, calls to fail, whether SQLite rolls back by itself]
        self._committed = committed

    @property
    def in_transaction(self):
        return self.db.in_transaction

    @property
    def total_changes(self):
        return self.db.total_changes

    def _reach(self):
        if self.life.dead:
            raise asyncio.CancelledError
        if outage := self.outage:
            outage[0] -= 1
            if -outage[1] <= outage[0] < 0:
                if outage[2]:
                    self.db.rollback()
                raise sqlite3.OperationalError("database or disk is full")

    async def execute_fetchall(self, sql, parameters=()):
        self._reach()
        rows = self.db.execute(sql, parameters).fetchall()
        await asyncio.sleep(0)
        return rows

    async def executemany(self, sql, parameters):
        self._reach()
        self.db.executemany(sql, parameters)
        await asyncio.sleep(0)

    async def executescript(self, script):
        self._reach()
        self.db.executescript(script)

    async def create_function(self, *arguments, **options):
        self.db.create_function(*arguments, **options)

    async def commit(self):
        self.life.point("before a commit")
        await asyncio.sleep(0)
        self._reach()
        self.db.commit()
        try:
            self._committed()
        except Exception as error:  # the engine must not take it for its own
            self.life.errors.append(error)
            self.life.dead = True
        self.life.point("after a commit")
        await asyncio.sleep(0)

    async def rollback(self):
        self.db.rollback()
        await asyncio.sleep(0)

    async def close(self):
        self.db.close()


@dataclass(eq=False)
class Process:
    order: Order
    lingers: bool  # dies only some time after it is told to
    report: Report | None = None
    told: bool = False
    waiter: asyncio.Event | None = None
    ended_unseen: bool = False  # before the present daemon started


class Host:
    """The worker. Its processes outlive a daemon, but not a reboot."""

    def __init__(self, ordered, rng):
        self.boot = "0"
        self.processes = {}
        self.working = {}
        self._ordered = ordered
        self._rng = rng

    def end(self, process, report):
        process.report = report
        del self.working[process.order.id]
        if process.waiter:
            process.waiter.set()

    def reboot(self):
        self.boot = str(int(self.boot) + 1)
        for process in list(self.working.values()):
            self.end(process, _lost(process.order))

    def listen(self, listener):
        pass  # nothing here runs on a cluster

    def has_ended(self, order):
        return order.boot != self.boot or (order.id in self.processes and order.id not in self.working)

    async def perform(self, order, stop):
        life = asyncio.get_running_loop()
        if life.dead:
            raise asyncio.CancelledError
        self._ordered(order)
        if process := self.processes.get(order.id):
            assert order.adopted, f"{order.id} was launched twice"
            assert order.job == process.order.job, f"{order.id} came back as another job"
        else:
            process = self.processes[order.id] = self.working[order.id] = Process(
                order, self._rng.random() < 0.4
            )
            if order.boot != self.boot:
                self.end(process, _lost(order))
            life.point("after a launch")
        if not process.report:
            await self._watch(process, stop)
        return process.report

    async def _watch(self, process, stop):
        waiter = process.waiter = asyncio.Event()
        listening = asyncio.create_task(self._heed(process, stop))
        try:
            await waiter.wait()
        finally:
            listening.cancel()
            process.waiter = None

    async def _heed(self, process, stop):
        await stop.wait()
        process.told = True
        if not (process.lingers or process.report):
            self.end(process, Report(outcome="failure", error="It was stopped."))


def _lost(order):
    return Report(outcome="lost", error="The machine restarted.", resumable=isinstance(order.job, AgentJob))
