"""Removes the clone of a run that succeeded. One that failed or was cancelled keeps it, for a retry."""

from functools import partial

import structlog

from rouse.core.decide import Decision
from rouse.core.run import Run
from rouse.engine.alarms import Scheduler
from rouse.engine.batch import Batch, Observer
from rouse.engine.clock import Clock
from rouse.engine.dispatcher import Dispatcher
from rouse.engine.link import Link
from rouse.engine.writer import Writer
from rouse.store import workspaces as stored

log = structlog.get_logger()


class Cleanup(Observer):
    def __init__(self, clock: Clock, writer: Writer, link: Link, dispatcher: Dispatcher) -> None:
        self._writer = writer
        self._link = link
        self._dispatcher = dispatcher
        self.scheduler = Scheduler(clock, self._pass)

    def on_decision(self, batch: Batch, before: Run | None, decision: Decision) -> None:
        run = decision.run
        if run.workspace and _is_spent(run):
            batch.later(partial(stored.mark_spent, batch.tx, run.id, run.length))
            batch.after_commit.append(partial(self.scheduler.expect, batch.now))

    async def _pass(self) -> int | None:
        if (found := await self._writer.insist(_next)) is None:
            return None
        run_id, length, spent = found
        # A retry may have been committed with that answer. Nothing yields between here and the clone's
        # renaming, and a later attempt makes a new one.
        if spent and self._link.release and all(key[0] != run_id for key in self._dispatcher.attempts):
            try:
                await self._link.release(run_id)
            except Exception as error:
                log.warning("workspace.not_removed", run=run_id, step=None, cause=str(error))
        await self._writer.insist(lambda batch: stored.forget(batch.tx, run_id, length))
        return 0


def _is_spent(run: Run) -> bool:
    return run.ended is not None and run.ended.status == "succeeded" and not run.alive


async def _next(batch: Batch) -> tuple[str, int, bool] | None:
    if (row := await stored.next_spent(batch.tx.unflushed)) is None:
        return None
    held = await batch.get(row[0])
    return *row, held is None or _is_spent(held.run)
