"""Faults that the simulator or the sweep found, each in its smallest form."""

import pytest

from rouse.core.errors import Conflict
from rouse.core.jobs import Report
from rouse.core.limits import HOUR
from tests.simulation.search import Counts, search
from tests.support.ci import A, check


async def test_a_checks_wait_hears_of_ci_after_the_clock_is_set_back(rig):
    run = await rig.start(
        f"steps: {{ci: {{wait: {{checks: {{repo: acme/app, sha: {A}, require: [test]}}}}, timeout: 1h}}}}"
    )
    rig.clock.now -= HOUR
    await rig.deliver(check("test"))
    assert await rig.status(run) == "succeeded"


async def test_only_ci_gets_a_last_word_after_the_deadline(rig):
    run = await rig.start(f"""
        steps:
          gate:
            wait:
              any:
                ci: {{checks: {{repo: acme/app, sha: {A}}}}}
                news: {{event: {{source: ci, type: done}}}}
                person: {{approval: "Go on?"}}
                nap: {{sleep: 61s}}
            timeout: 1m
    """)
    rig.clock.now += 62_000
    with pytest.raises(Conflict, match="deadline"):
        await rig.answer(run, "gate")
    await rig.emit("done")
    assert (await rig.show(run))["steps"]["gate"]["outcome"] == "timeout"


async def test_a_restart_reads_every_result_before_anything_times_out(rig):
    run = await rig.start("""
        steps:
          one: {run: ["true"], timeout: 1m}
          two: {run: ["true"], timeout: 1m}
          listen: {wait: {event: {source: rouse, type: step.succeeded}}, timeout: 1d}
    """)
    await rig.close()
    for order in rig.worker.working:
        rig.worker.finish(order, Report(outcome="success"))
    rig.clock.now += HOUR
    await rig.open()
    assert await rig.status(run) == "succeeded"


async def test_a_wait_that_a_late_alarm_begins_hears_the_oldest_event(rig):
    run = await rig.start("""
        steps:
          nap: {wait: {any: {rest: {sleep: 1m}, poke: {event: {source: ci, type: done, where: "false"}}}}, timeout: 1h}
          done: {needs: [nap], wait: {event: {source: ci, type: done, since: nap}}, timeout: 1h}
    """)
    await rig.emit("done", id="older")
    rig.clock.now += 120_000
    await rig.emit("done", id="newer")
    assert (await rig.show(run))["steps"]["done"]["result"]["id"] == "older"


@pytest.mark.parametrize(
    "seed", [1092, 1125], ids=["a timeout while looking back", "no items and no allowance"]
)
def test_histories_that_once_failed(seed):
    counts = Counts()
    search(seed, 60, counts, shrink=False)
    assert counts.histories == 60
