import asyncio
import sqlite3
from contextlib import closing

import pytest

from rouse.core import stimuli
from rouse.engine import checks
from tests.support.ci import A, B, check, delivery, pull


def waiting(more=f"sha: {A}", repo="acme/app", rest=""):
    return f"steps:\n  ci: {{wait: {{checks: {{repo: '{repo}', {more}}}}}, timeout: 1h{rest}}}"


async def step(rig, run):
    return (await rig.show(run))["steps"]["ci"]


async def outcome(rig, run):
    return (await step(rig, run))["outcome"]


@pytest.mark.parametrize(
    "repo", ["ACME/app", "https://github.com/acme/app.git", "git@github.com:Acme/App.git"]
)
async def test_ci_that_ended_before_the_wait_decides_it_at_once(rig, repo):
    await rig.deliver(check("test"))
    await rig.advance("1m")
    await rig.restart()
    assert await rig.status(await rig.start(waiting(f"sha: {A.upper()}", repo))) == "succeeded"


async def test_it_counts_progress_and_waits_for_the_quiet_time(rig):
    run = await rig.start(waiting())
    await rig.deliver(check("build"))
    await rig.advance("29s")
    await rig.deliver(check("test", None, id=9000))
    assert "1 of 2 checks have finished" in (await rig.show(run))["activity"]
    await rig.advance("20m")
    await rig.deliver(check("test", "failure", id=9000))
    await rig.deliver(check("test", None, id=9000))  # out of order
    await rig.restart()
    await rig.advance("29s")
    assert await rig.status(run) == "waiting"
    await rig.advance("1s")
    ended = await step(rig, run)
    assert (ended["outcome"], ended["result"]["failed"][0]["name"]) == ("failure", "test")


async def test_the_deciding_event_wakes_every_wait_and_says_so(rig):
    both = [await rig.start(waiting(f"sha: {A}, require: [test]")) for _ in range(2)]
    await rig.deliver(check("test", sha=B))
    await rig.deliver(check("test"))
    other, deciding = await rig.events(source="github")
    assert other["effects"] == []
    assert [(effect["kind"], effect["run"]) for effect in deciding["effects"]] == [("woke", r) for r in both]


async def test_no_check_ever_appears(rig):
    run = await rig.start(waiting())
    await rig.advance("10m")
    assert await outcome(rig, run) == "no_checks"


async def test_the_timeout_is_at_the_deadline_and_later_news_does_not_count(rig):
    await rig.deliver(check("test", None, id=9000))
    punctual = await rig.start(waiting(f"sha: {A}, require: [test]"))
    await rig.advance("10m")
    late = await rig.start()
    await rig.advance("50m")
    assert "0 of 1 checks" in (await step(rig, punctual))["error"]
    rig.clock.now += 601_000
    await rig.deliver(check("test", id=9000))
    assert [await outcome(rig, run) for run in (punctual, late)] == ["timeout", "timeout"]


@pytest.mark.parametrize(
    ("news", "expected"),
    [
        (pull("synchronize", B, 1, before=A), "head_moved"),
        (pull("closed", minute=1, state="closed"), "closed"),
        (pull("edited", minute=1, mergeable=False), "conflict"),
    ],
)
async def test_the_pull_requests_head_is_pinned_when_the_wait_begins(rig, news, expected):
    await rig.deliver(pull())
    run = await rig.start(waiting("pull_request: 7"))
    await rig.deliver(check("side"))
    await rig.deliver(news)
    ended = await step(rig, run)
    assert (ended["outcome"], ended["result"]["sha"]) == (expected, A)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (waiting("sha: main"), "full SHA"),
        (waiting(repo="https://example.org/acme/app.git"), "owner/name"),
        (waiting("pull_request: '${{ 0 - 1 }}'"), "Correct pull_request"),
    ],
)
async def test_what_names_no_commit_is_refused_with_the_remedy(rig, text, remedy):
    ended = await step(rig, await rig.start(text))
    assert ended["outcome"] == "refused"
    assert remedy in ended["error"]


async def test_with_neither_token_nor_webhook_it_says_so(rig):
    rig.link.webhooks = False
    assert "github.token_file" in (await step(rig, await rig.start(waiting())))["error"]


async def test_a_retry_of_the_wait_has_a_watch_of_its_own(rig):
    run = await rig.start(waiting(f"sha: {A}, require: [test]", rest=", retry: {attempts: 2, delay: 5m}"))
    await rig.deliver(check("test", "failure"))
    await rig.deliver(check("test"))
    assert await rig.differences() == []
    await rig.advance("5m")
    assert await rig.status(run) == "succeeded"


RACE = f"""
steps:
  head: {{}}
  ci:
    needs: [head]
    wait:
      any:
        green: {{checks: {{repo: acme/app, sha: {A}}}}}
        other: {{checks: {{repo: acme/app, sha: {B}, require: [test]}}}}
        stop: {{event: {{source: ci, type: stop}}}}
    timeout: 1h
    catch: {{stop: end, other: end}}
  again: {{needs: [head], wait: {{event: {{source: ci, type: again}}}}, timeout: 1h, next: head}}
"""


@pytest.mark.parametrize("how", ["event", "checks", "cancel"])
async def test_watches_go_however_the_wait_ends(rig, how):
    run = await rig.start(RACE)
    await rig.emit("again")
    assert (await step(rig, run))["visit"] == 2
    assert await rig.differences() == []
    match how:
        case "event":
            await rig.emit("stop")
        case "checks":
            await rig.deliver(check("test", sha=B))
        case "cancel":
            await rig.ask(run, stimuli.Cancel())
    assert await rig.stage.queries.db.rows("SELECT * FROM watches") == []


async def test_verify_notices_a_watch_that_outlives_its_wait(rig):
    run = await rig.start(waiting())
    [row] = await rig.stage.queries.db.rows("SELECT * FROM watches")
    await rig.ask(run, stimuli.Cancel())
    with closing(sqlite3.connect(rig.database, autocommit=True)) as db:
        db.execute("INSERT INTO watches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
    assert "watches on CI" in "".join(await rig.differences())
    await rig.restart()
    await rig.advance("1h")  # and the engine then drops it


async def test_five_hundred_checks_are_read_a_few_times_each(rig, monkeypatch):
    read, judge = [], checks.judge
    monkeypatch.setattr(checks, "judge", lambda facts, *rest: read.append(len(facts)) or judge(facts, *rest))
    run = await rig.start(waiting())
    for conclusion in (None, "success"):
        for n in range(500):
            await rig.deliver(check(f"job {n}", conclusion, id=10_000 + n))
            await rig.advance("50ms")
    await rig.advance("30s")
    assert (await step(rig, run))["result"]["total"] == 500
    assert sum(read) < 10 * 1000


async def test_a_status_gets_its_pull_request_and_a_redelivery_stays_a_repeat(rig):
    def status(guid):
        return delivery("status", guid=guid, id=1, sha=A, state="success", context="lint")

    await rig.deliver(status("early"))
    await rig.deliver(pull())
    assert await rig.deliver(status("early")) is None
    for news in (status("late"), check("fork", branch=None)):
        stored = await rig.deliver(news)
        assert (stored.subjects[0], stored.data["number"]) == ("Acme/App#7", 7)
    await rig.deliver(pull("closed", minute=1, state="closed"))
    assert await rig.deliver(status("late")) is None
    assert "number" not in (await rig.deliver(status("last"))).data


async def test_a_batch_of_deliveries_that_nobody_waits_for_looks_up_no_watch_singly(rig, monkeypatch):
    asked, on_commit = [], checks.stored.on_commit
    monkeypatch.setattr(checks.stored, "on_commit", lambda *args: asked.append(args[2]) or on_commit(*args))
    run = await rig.start(waiting(f"sha: {A}, require: [test]"))
    news = [*(check("test", sha=f"{n + 1:040x}") for n in range(50)), check("test")]
    await asyncio.gather(*map(rig.deliver, news))
    assert (asked, await outcome(rig, run)) == ([A], "success")


async def test_a_wait_that_begins_within_a_batch_hears_the_rest_of_it(rig):
    first = "  go: {wait: {event: {source: github, type: pull_request.opened}}, timeout: 1h}"
    run = await rig.start(waiting(f"sha: {A}, require: [test]", rest=", needs: [go]") + f"\n{first}")
    await asyncio.gather(*map(rig.deliver, (check("lint"), pull(), check("test"))))
    assert await outcome(rig, run) == "success"


@pytest.mark.parametrize("at_once", [True, False])
async def test_the_last_of_many_checks_is_judged_at_once_and_the_rest_seldom(rig, monkeypatch, at_once):
    judged, judge = [], checks.judge
    monkeypatch.setattr(checks, "judge", lambda *args: judged.append(1) or judge(*args))
    run = await rig.start(waiting(f"sha: {A}, require: [job 199]"))
    news = [(n, conclusion) for n in range(200) for conclusion in (None, "success")]
    for n, conclusion in sorted(news, key=lambda each: bool(each[1])) if at_once else news:
        await rig.deliver(check(f"job {n}", conclusion, id=10_000 + n))
    if not at_once:  # each of them looked like the last
        await rig.advance("2s")
    assert await outcome(rig, run) == "success"
    assert len(judged) < 80
