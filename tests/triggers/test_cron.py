import pytest

from rouse.core.limits import DAY
from rouse.core.times import parse_instant
from rouse.engine.trigger_queries import list_triggers
from tests.support.ci import runs


def every(expression, zone="UTC", step="{}"):
    return f'on: [{{cron: "{expression}", timezone: {zone}}}]\nsteps: {{work: {step}}}'


async def starts(rig):
    return [run["started_at"][5:16] for run in await runs(rig)]


async def shown(rig):
    [trigger] = (await list_triggers(rig.stage.queries))["triggers"]
    return trigger


@pytest.mark.parametrize(
    ("start", "expression", "span", "expected"),
    [
        ("2027-03-27T00:00Z", "30 2 * * *", "3d", ["03-27T01:30", "03-28T01:00", "03-29T00:30"]),
        ("2027-10-30T00:00Z", "30 2 * * *", "3d", ["10-30T00:30", "10-31T00:30", "11-01T01:30"]),
        ("2027-10-31T01:10Z", "30 2 * * *", "25h", ["11-01T01:30"]),  # loaded in the repeated hour
        ("2027-10-31T00:00Z", "30 * * * *", "3h", ["10-31T00:30", "10-31T01:30", "10-31T02:30"]),
    ],
)
async def test_both_clock_changes(rig, start, expression, span, expected):
    rig.clock.now = parse_instant(start)
    await rig.define(every(expression, "Europe/Berlin"))
    await rig.advance(span)
    assert await starts(rig) == expected


async def test_missed_ticks_fire_once(rig):
    await rig.define(every("0 3 * * *"))
    await rig.close()
    rig.clock.now += 5 * DAY
    await rig.open()
    await rig.restart()
    assert await starts(rig) == ["01-09T09:00"]
    assert (await shown(rig))["next"] == "2027-01-10T03:00:00.000Z"


async def test_a_schedule_edited_during_downtime_does_not_fire_for_the_past(rig):
    await rig.define(every("0 3 * * *"))
    await rig.close()
    (rig.folder / "workflows/flow.yaml").write_text(f"name: flow\n{every('0 4 * * *')}")
    rig.clock.now += 5 * DAY
    await rig.open()
    await rig.advance("1d")
    assert await starts(rig) == ["01-10T04:00"]


async def test_a_removed_schedule_stops_and_forgets(rig):
    await rig.define(every("0 3 * * *"))
    await rig.define("steps: {work: {}}")
    await rig.advance("3d")
    await rig.define(every("0 3 * * *"))
    assert await starts(rig) == []


async def test_a_tick_is_skipped_while_the_last_run_is_active(rig):
    await rig.define(every("*/10 * * * *", step='{run: ["true"]}'))
    await rig.advance("35m")
    assert "overlap is skip" in (await shown(rig))["last"]
    await rig.finish("work")
    await rig.advance("5m")
    assert await starts(rig) == ["01-04T09:10", "01-04T09:40"]
