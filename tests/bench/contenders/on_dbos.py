"""DBOS, with async workflows so that a waiting one holds no thread: `recv` parks it, and `send` wakes it."""

import asyncio
import sys
from collections import defaultdict
from concurrent.futures import Future

import uvloop
from dbos import DBOS, SetWorkflowID

from tests.bench.contenders.serving import Load, launch

DAY = 24 * 3600

DBOS(
    config={
        "name": "bench",
        "application_version": "1",
        "system_database_url": sys.argv[1],
        "log_level": "ERROR",
        "enable_otlp": False,
    }
)
# Recovered workflows may run on another loop. A handle would tell the same by polling, which is slower.
# Each is set just before the last write of its phase, so the last few writes go untimed.
listening, finished = defaultdict(Future), defaultdict(Future)


@DBOS.step()
async def act(then):
    return await launch(then)


@DBOS.workflow()
async def flow(then):
    listening[DBOS.workflow_id].set_result(None)
    assert await DBOS.recv_async("done", timeout_seconds=DAY)
    printed = await act(then)
    finished[DBOS.workflow_id].set_result(printed)
    return printed


async def park(then, ticket):
    parked = listening[ticket]
    with SetWorkflowID(ticket):
        await DBOS.start_workflow_async(flow, then)
    await asyncio.wrap_future(parked)
    listening[ticket] = None  # only counted from here on


async def wake(_, ticket):
    result = finished[ticket]
    await DBOS.send_async(ticket, "done", "done")
    return await asyncio.wrap_future(result)


async def settle(count):
    while len(listening) < count:
        await asyncio.sleep(0.1)
    await asyncio.sleep(0.5)


async def main():
    DBOS.launch()
    await Load(park, wake, settle).serve()


uvloop.run(main())
