"""How fast a scenario plays, and how `verify` and `replay` grow with a log."""

import asyncio
import tempfile
import time
from pathlib import Path

from rouse.engine.verify import verify
from rouse.logs import configure_logging
from rouse.rehearsal.history import read_recording
from rouse.rehearsal.replay import replay
from rouse.store.database import open_reader
from rouse.testing import scenario
from tests.bench.harness import Figure, seconds
from tests.support.rig import Rig

LOOP = """
state: {notes: {list: string}, done: {last: boolean}}
steps:
  work:
    agent: coder
    prompt: Go on.
    writes: [notes, done]
    max_visits: 100000
    next: [{if: not state.done, to: work}]
"""
RECORDS_A_VISIT = 7


async def timed(work):
    began = time.perf_counter()
    await work()
    return (time.perf_counter() - began) * 1000


async def read_again(folder, records):
    rig, visits = Rig(folder), records // RECORDS_A_VISIT
    await rig.open()
    run = await rig.start(LOOP)
    for visit in range(1, visits + 1):
        await rig.finish("work", updates={"notes": f"note {visit}", "done": visit == visits})
    await rig.close()

    async def verifying():
        assert (await verify(reader)).differences == []

    async def replaying():
        workflow, _, log = await read_recording(reader, run)
        assert replay(workflow, log, workflow) == (len(log), None, 0, {})

    async with open_reader(rig.database) as reader:
        return [await timed(verifying) for _ in range(5)], [await timed(replaying) for _ in range(5)]


def measure():
    configure_logging("error")
    with tempfile.TemporaryDirectory(prefix="rouse-bench-") as name:
        folder, names = Path(name), [f"s{n}" for n in range(20)]
        steps = (
            f"  {step}: {{agent: coder, prompt: Go., needs: {names[:n][-1:]}}}"
            for n, step in enumerate(names)
        )
        (file := folder / "chain.yaml").write_text("\n".join(("steps:", *steps)))
        chain = scenario(file, expect={"path": names})
        chain.play()
        began = time.process_time()
        yield Figure("A scenario of 20 agent steps", "ms", [seconds(chain.play) * 1000 for _ in range(20)])
        yield Figure("  of which on a processor", "ms", [(time.process_time() - began) * 1000 / 20])
        for records in (1_000, 10_000):
            (own := folder / str(records)).mkdir()
            verifying, replaying = asyncio.run(read_again(own, records))
            yield Figure(f"verify, {records:,} records", "ms", verifying)
            yield Figure(f"replay, {records:,} records", "ms", replaying)
