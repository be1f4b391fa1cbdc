"""What one run's records ask of the rest of a batch: past events to hear, and child runs to tend."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from rouse.core import limits, records, stimuli
from rouse.core.errors import Invalid, NotFound
from rouse.core.run import Run
from rouse.core.subscriptions import ForEvent
from rouse.core.workflow import Child
from rouse.engine.loader import Held
from rouse.store import events as stored_events
from rouse.store import runs as stored_runs

if TYPE_CHECKING:
    from rouse.engine.batch import Batch

_PAGE = 200
_SPENDING = (records.Exited, records.ChildEnded, records.ChildSpent)


def follow_up(batch: Batch, held: Held, new: Sequence[records.Record]) -> None:
    run, parent = held.run, held.run.origin.parent
    untold = sum(record.cost_usd or 0 for record in new if isinstance(record, _SPENDING))
    for record in new:
        match record:
            case records.Subscribed(subscriptions=subscriptions):
                if any(
                    isinstance(each, ForEvent) and each.after < batch.cursor
                    for each in subscriptions.values()
                ):
                    # First, so that no newer event gets in before an older one.
                    batch.later(partial(_look_back, batch, run.id, record), first=True)
            case records.ChildStarted():
                batch.later(partial(_start_child, batch, held, record))
            case records.ChildrenStopped():
                batch.later(partial(_ask_children, batch, record.children, _stopped_by(run.id)))
            case records.Paused() | records.Resumed():
                request = stimuli.Pause() if run.paused else stimuli.Resume()
                for name in run.active:
                    if children := run.steps[name].children:
                        batch.later(partial(_ask_children, batch, children.unfinished, request))
            case records.RunEnded() if parent:
                news = stimuli.ChildFinished(
                    step=parent.step,
                    index=parent.index,
                    child=run.id,
                    status=record.status,
                    output=record.output,
                    error=record.error,
                    cost_usd=untold or None,
                )
                batch.later(partial(_tell_parent, batch, parent.run, news))
                untold = 0
    if run.ended and (
        held.damage or any(isinstance(step.action, Child) for step in held.workflow.steps.values())
    ):
        stored_runs.forget_nested(batch.tx, run.id)
    if parent and untold:
        # At once, or children that work side by side could each spend the whole budget.
        charge = stimuli.ChildCharged(step=parent.step, child=run.id, cost_usd=untold)
        batch.later(partial(_tell_parent, batch, parent.run, charge))


async def _look_back(batch: Batch, run_id: str, record: records.Subscribed) -> None:
    """Offers a wait the events recorded between where it listens from and now, oldest first."""
    wanted = [each for each in record.subscriptions.values() if isinstance(each, ForEvent)]
    seen = 0
    while True:
        pages = [await stored_events.since(batch.tx, each, max(each.after, seen), _PAGE) for each in wanted]
        events = sorted({event.seq: event for page in pages for event in page}.items())[:_PAGE]
        for seq, event in events:
            if batch.held[run_id].run.steps[record.step].subscriptions is not record.subscriptions:
                return
            for effect in await batch.tell(run_id, stimuli.Heard(event, record.step)):
                await stored_events.add_effect(batch.tx, seq, effect)
        if len(events) < _PAGE:
            return
        seen = events[-1][0]


async def _start_child(batch: Batch, parent: Held, record: records.ChildStarted) -> None:
    run = batch.held[parent.run.id].run
    action, children = parent.workflow.steps[record.step].action, run.steps[record.step].children
    assert isinstance(action, Child)
    if not children or children.runs.get(record.index) != record.child or record.index in children.errors:
        return  # stopped before it could start
    depth = run.origin.parent.depth + 1 if run.origin.parent else 1
    top, most = await _top_of(batch, run), limits.NESTED_RUNS
    if top is not run and await stored_runs.count_nested(batch.tx, top.id) > most:
        why = f"Its children started over {most:,} runs between them. Use fewer items, or split the work."
        await batch.decide(top.id, stimuli.Cancel(why, "failed"))
        return
    try:
        batch.start(
            batch.world.catalog.find(action.workflow),
            children.inputs[record.index],
            run_id=record.child,
            parent=records.Parent(run.id, record.step, record.index, depth),
            chain=(*run.origin.chain, run.workflow),
            budget_usd=run.budget_left,
        )
    except (Invalid, NotFound) as error:
        news = stimuli.ChildFinished(
            step=record.step,
            index=record.index,
            child=record.child,
            status="failed",
            error=f"not started: {error}",
        )
        await batch.decide(run.id, news)


async def _top_of(batch: Batch, run: Run) -> Run:
    """The highest run that is waiting for this one, or else itself."""
    while (parent := run.origin.parent) and (held := await batch.get(parent.run)) and not held.run.ended:
        run = held.run
    return run


async def stop_orphans(batch: Batch, parent: str) -> None:
    """For a run that can no longer be read."""
    await _ask_children(batch, await stored_runs.active_children(batch.tx, parent), _stopped_by(parent))


def _stopped_by(parent: str) -> stimuli.Cancel:
    return stimuli.Cancel(f"Stopped by its parent, run {parent}")


async def _ask_children(batch: Batch, children: Sequence[str], request: stimuli.Request) -> None:
    await batch.load(children)
    for child in children:
        if (held := batch.held.get(child)) and not held.run.ended:
            await batch.decide(child, request)


async def _tell_parent(batch: Batch, parent: str, news: stimuli.ChildFinished | stimuli.ChildCharged) -> None:
    if await batch.get(parent):
        await batch.decide(parent, news)
