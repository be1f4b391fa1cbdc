"""What keeps a long run cheap to read and to wake."""

from rouse.core.limits import SECOND
from rouse.engine import loader

LAPS = """
    state: {notes: {list: string}}
    steps: {lap: {wait: {approval: More?}, timeout: 1d, writes: [notes], next: lap}}
"""


async def test_large_records_end_a_page_early_and_none_is_lost(rig):
    run = await rig.start(LAPS)
    for visit in range(1, 5):
        await rig.answer(run, "lap", visit, updates={"notes": str(visit) * 600_000})
    queries, pages, after = rig.stage.queries, [], 0
    while after is not None:
        page = await queries.log(run, after, 1000)
        pages.append([record["n"] for record in page["records"]])
        after = page["next"]
    length = (await rig.show(run))["records"]
    assert len(pages) == 3
    assert [n for page in pages for n in page] == list(range(1, length + 1))
    earlier = (await queries.held(run, length - 1)).run
    assert (earlier.length, [note[0] for note in earlier.state["notes"]]) == (length - 1, list("1234"))


async def test_long_runs_outgrow_the_cache_only_while_they_are_busy(rig, monkeypatch):
    monkeypatch.setattr(loader, "_CACHE_BYTES", 50_000)
    await rig.define(LAPS)
    runs = [await rig.start() for _ in range(12)]
    for run in runs:
        await rig.answer(run, "lap", updates={"notes": "x" * 20_000})
    cache = rig.engine.world.loader._cache
    assert list(cache) == runs
    rig.clock.now += 10 * SECOND
    await rig.engine.alarms.run_pass()
    assert list(cache) == runs[-8:]
