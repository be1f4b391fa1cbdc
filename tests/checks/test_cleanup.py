import asyncio

from rouse.core import stimuli
from rouse.core.jobs import Report

FLOW = "workspace: {repo: acme/app}\nsteps: {work: {run: ['true'], next: end}, side: {run: ['true']}}"


def record_releases(rig):
    released = []

    async def release(run):
        released.append((run, rig.working()))

    rig.link.release = release
    return released


async def test_a_clone_goes_after_success_once_nothing_is_alive(rig):
    released = record_releases(rig)
    cancelled = await rig.start(FLOW)
    await rig.ask(cancelled, stimuli.Cancel())
    succeeded = await rig.start()
    await rig.finish("work")
    await rig.restart()
    assert released == [(succeeded, [])]


async def test_a_clone_that_a_stop_left_behind_goes_after_the_restart(rig):
    released = record_releases(rig)
    run = await rig.start(FLOW)
    rig.worker.finish(rig.order("work"), Report(outcome="success"))
    while rig.engine.dispatcher.attempts:
        await asyncio.wait([each.task for each in rig.engine.dispatcher.attempts.values()])
    assert released == []
    await rig.restart()
    assert released == [(run, [])]
