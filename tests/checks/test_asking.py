"""Virtual time, with the real client and the stand-in. A webhook arrives only where a test passes it on."""

import pytest

from rouse.engine.clock import wall_clock
from rouse.github.client import Client
from tests.support.github import read


@pytest.fixture
async def rig(rig, github):
    rig.clock.now = wall_clock()
    rig.link.client = Client(github.api_url, github.token)
    yield rig
    await rig.link.client.close()


@pytest.fixture
def sha(repo):
    return repo.branches["main"]


def waiting(more, repo="acme/app", timeout="1h"):
    return f"steps:\n  ci: {{wait: {{checks: {{repo: {repo}, {more}}}}}, timeout: {timeout}}}"


async def pass_on(rig, github):
    await github.settled()
    for sent in github.hook.sent:
        await rig.deliver(read(sent.event, sent.payload, guid=sent.guid))


async def step(rig, run):
    return (await rig.show(run))["steps"]["ci"]


@pytest.mark.parametrize(("webhooks", "within"), [(True, "2m40s"), (False, "1m")])
@pytest.mark.parametrize("conclusion", ["success", "failure"])
async def test_polling_finds_what_no_webhook_told(rig, repo, sha, conclusion, webhooks, within):
    rig.link.webhooks = webhooks
    suite = repo.run_ci(sha, {"build": "success", "test": None})
    run = await rig.start(waiting(f"sha: '{sha}'"))
    await rig.advance("12m")
    assert (await step(rig, run))["note"] == "1 of 2 checks have finished"
    repo.finish_check(repo.checks[-1], conclusion)
    repo.finish_suite(suite, conclusion)
    await rig.advance(within)
    assert (await step(rig, run))["outcome"] == conclusion


@pytest.mark.parametrize("moment", ["restart", "deadline"])
async def test_it_asks_after_a_restart_and_at_the_deadline(rig, repo, sha, moment):
    repo.set_status(sha, "test", "pending")
    run = await rig.start(waiting(f"sha: '{sha}', require: [test]", timeout="5s"))
    repo.set_status(sha, "test", "success")
    await (rig.restart() if moment == "restart" else rig.advance("5s"))
    assert await rig.status(run) == "succeeded"


async def test_green_by_webhook_is_checked_first(rig, github, repo, sha):
    run = await rig.start(waiting(f"sha: '{sha}', require: [build]"))
    repo.set_status(sha, "build", "success")
    await github.settled()
    [*_, green] = github.hook.sent
    repo.set_status(sha, "test", "failure")
    await rig.deliver(read(green.event, green.payload))
    assert (await step(rig, run))["outcome"] == "failure"


async def test_stored_facts_that_are_out_of_date_decide_nothing(rig, github, repo):
    old = await repo.commit("topic", {"a": "1"})
    number = (await repo.open_pull("topic")).number
    repo.set_status(old, "test", "failure")
    await pass_on(rig, github)
    repo.set_status(new := await repo.commit("topic", {"a": "2"}), "test", "success")
    ended = await step(rig, await rig.start(waiting(f"pull_request: {number}, require: [test]")))
    assert (ended["outcome"], ended["result"]["sha"]) == ("success", new)


async def test_a_conflict_with_one_side_check_green(rig, repo):
    sha = await repo.commit("topic", {"README.md": "Mine\n"})
    number = (await repo.open_pull("topic")).number
    await repo.commit("main", {"README.md": "Theirs\n"})
    repo.set_status(sha, "licence", "success")
    run = await rig.start(waiting(f"pull_request: {number}"))
    await rig.advance("1m")
    assert (await step(rig, run))["outcome"] == "conflict"


async def test_no_check_ever_appears(rig, sha):
    run = await rig.start(waiting(f"sha: '{sha}'"))
    await rig.advance("10m")
    assert (await step(rig, run))["outcome"] == "no_checks"


@pytest.mark.parametrize("green", [True, False])
async def test_a_failure_to_ask_is_neither_green_nor_no_checks(rig, github, repo, sha, green):
    if green:
        repo.run_ci(sha, {"test": "success"})
        await pass_on(rig, github)
    for _ in range(100):
        github.fail_once("GET")
    run = await rig.start(waiting(f"sha: '{sha}'", timeout="15m"))
    await rig.advance("15m")
    ended = await step(rig, run)
    assert ended["outcome"] == "timeout"
    assert "502" in ended["error"]
    assert github.count("GET") < 20


async def test_it_gets_over_a_bad_moment(rig, github, repo, sha):
    repo.run_ci(sha, {"test": "success"})
    github.fail_once("GET")
    github.fail_once("GET", 404, "Not Found")
    run = await rig.start(waiting(f"sha: '{sha}', require: [test]"))
    await rig.advance("5s")
    assert await rig.status(run) == "succeeded"


@pytest.mark.parametrize(
    ("name", "denied", "outcome", "said"),
    [
        ("acme/app", "checks", "success", "1 of 1"),
        ("acme/app", "actions", "refused", 'the permission "Actions: read"'),
        ("acme/typo", "", "refused", "Check that it exists"),
    ],
)
async def test_a_refusal_has_a_fallback_or_a_remedy(rig, github, repo, sha, name, denied, outcome, said):
    repo.run_ci(sha, {"test": "success"})
    github.denied.add(denied)
    run = await rig.start(waiting(f"sha: '{sha}', require: [test]", name))
    await rig.advance("5s")
    ended = await step(rig, run)
    assert ended["outcome"] == outcome
    assert said in ended["result"]["reason"]


async def test_a_spent_quota_is_left_alone_until_its_reset(rig, github, sha):
    github.exhaust_rate_limit(1800)
    run = await rig.start(waiting(f"sha: '{sha}'"))
    await rig.advance("25m")
    assert "rate limit until" in (await rig.show(run))["activity"]
    assert github.count("GET") == 1


async def test_waits_on_one_commit_share_a_survey(rig, github, sha):
    await rig.define(waiting(f"sha: '{sha}'"))
    for _ in range(10):
        await rig.start()
        await rig.advance("100ms")
    before = github.count("/actions/runs")
    await rig.advance("15s")
    assert github.count("/actions/runs") == before + 1


@pytest.mark.parametrize(("later", "outcome"), [("unstable", "timeout"), ("clean", "success")])
async def test_a_check_that_the_token_cannot_read_holds_up_green(rig, github, repo, later, outcome):
    rig.link.webhooks = False
    github.denied.add("checks")
    sha = await repo.commit("topic", {"a": "1"})
    pull = await repo.open_pull("topic")
    repo.run_ci(sha, {"lint": "success"})
    repo.run_ci(sha, {"test": "failure"}, app="other")
    pull.standing = "unstable"
    run = await rig.start(waiting(f"pull_request: {pull.number}", timeout="2m"))
    await rig.advance("1m")
    assert "the token can't read it" in (await step(rig, run))["note"]
    pull.standing = later
    await rig.advance("1m")
    assert (await step(rig, run))["outcome"] == outcome
