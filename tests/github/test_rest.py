import pytest

from rouse.core.errors import Invalid, RouseError, Unavailable
from rouse.core.limits import MINUTE
from rouse.github import client as client_module
from rouse.github.catchup import Hook, fetch_delivery, hook_of, missed_deliveries
from rouse.github.client import Client, RateLimited, Refused, clock
from rouse.github.survey import survey
from rouse.github.verdict import Question, judge
from rouse.rehearsal.standin.hooks import HOOK_ID
from tests.support.github import heard, read

COMMENTS = "/repos/acme/app/issues/1/comments"


@pytest.fixture
async def pull(repo):
    await repo.commit("fix", {"README.md": "Fixed\n"})
    return await repo.open_pull("fix")


async def ask(client, sha=None, pull_request=None, **question):
    found = await survey(client, "acme/app", sha=sha, pull_request=pull_request, now=clock())
    return judge(
        found.facts,
        Question(began=clock(), sha=found.sha, pull_request=pull_request, **question),
        clock() + MINUTE,
    )


async def comments(client):
    return [each["body"] async for each in client.pages(COMMENTS, "Issues: read")]


async def test_pages_are_followed_and_repeats_cost_no_quota(github, repo, client):
    github.page_size = 2
    repo.open_issue("Bug")
    for body in "abcde":
        repo.comment(1, body)
    assert await comments(client) == await comments(client) == list("abcde")
    assert [each.status for each in github.requests] == [200, 200, 200, 304, 304, 200]
    assert {each.headers["X-GitHub-Api-Version"] for each in github.requests} == {"2022-11-28"}


async def test_an_item_after_a_full_page_is_not_hidden_by_the_cache(repo, client):
    repo.open_issue("Bug")
    for _ in range(100):
        repo.comment(1, "old")
    await comments(client)
    repo.comment(1, "new")
    assert (await comments(client))[-1] == "new"


async def test_the_cache_forgets_the_oldest_replies(github, repo, client, monkeypatch):
    monkeypatch.setattr(client_module, "_CACHE_BYTES", 5000)
    for number in (*(repo.open_issue("Bug").number for _ in range(5)), 5, 1):
        await client.get("/repos/acme/app/issues/{number}", "Issues: read", number=number)
    assert [each.status for each in github.requests[-2:]] == [304, 200]


async def test_a_redirect_is_followed_only_on_githubs_own_host(github, repo, client):
    github.fail_once("old", 301, headers={"Location": f"{github.api_url}/repos/acme/app"})
    assert (await client.get("/repos/acme/old", "Metadata: read"))["full_name"] == "acme/app"
    github.fail_once("old", 301, headers={"Location": f"{github.downloads_url}/api/v3/repos/acme/app"})
    with pytest.raises(Refused, match="gets no token"):
        await client.get("/repos/acme/old", "Metadata: read")
    assert github.count() == 3


async def test_a_link_to_another_host_is_not_followed(github, repo, client):
    link = f'<{github.downloads_url}/api/v3{COMMENTS}>; rel="next"'
    github.fail_once("comments", 200, [], {"Link": link})
    with pytest.raises(Refused, match="gets no token"):
        [each async for each in client.pages(COMMENTS, "Issues: read", "message")]
    assert github.count() == 1


async def test_with_no_quota_left_nothing_is_asked_until_the_reset(github, pull, client):
    github.exhaust_rate_limit(600)
    for _ in range(2):
        with pytest.raises(RateLimited) as raised:
            await ask(client, pull.sha)
    assert 9 * MINUTE < raised.value.until - clock() < 11 * MINUTE
    assert github.count() == 1


@pytest.mark.parametrize(
    ("status", "message", "headers", "seconds"),
    [
        (429, "Slow down", {"Retry-After": "300"}, 300),
        (403, "You have exceeded a secondary rate limit", {}, 60),
        (422, "Validation Failed: was submitted too quickly", {}, 60),
    ],
)
async def test_secondary_limits(github, repo, client, status, message, headers, seconds):
    github.fail_once("", status, message, headers)
    before = clock()
    with pytest.raises(RateLimited) as raised:
        await client.get("/repos/acme/app", "Metadata: read")
    assert before <= raised.value.until - seconds * 1000 <= clock()


async def test_a_slow_github_times_out_and_a_wrong_token_is_named(github, repo):
    client = Client(github.api_url, "wrong-token", timeout=0.05)
    github.delay = 60
    with pytest.raises(Unavailable, match="did not answer"):
        await client.get("/repos/acme/app", "Metadata: read")
    await client.close()
    client, github.delay = Client(github.api_url, "wrong-token"), 0
    with pytest.raises(Refused, match="wrong or has expired") as raised:
        await client.get("/repos/acme/app", "Metadata: read")
    await client.close()
    assert "wrong-token" not in str(raised.value)


async def test_rest_and_webhooks_give_the_same_verdict(github, repo, pull, client):
    github.page_size = 2
    suite = repo.run_ci(pull.sha, {"build": "success", "test": "failure", "docs": "failure"})
    repo.rerun(suite, {"build": "success", "test": "success", "docs": "timed_out"})
    repo.run_ci(pull.sha, {"scan": "neutral"}, app="scanner")
    repo.set_status(pull.sha, "deploy", "pending")
    repo.set_status(pull.sha, "deploy", "error")
    polled = await ask(client, pull_request=pull.number)
    told = judge(await heard(github), Question(began=0, pull_request=pull.number), MINUTE)
    assert polled.result == told.result
    assert (polled.total, [check.name for check in polled.failed]) == (5, ["deploy", "docs"])


@pytest.mark.parametrize("conclusion", ["success", "failure"])
async def test_having_no_statuses_is_not_pending(repo, pull, client, conclusion):
    repo.run_ci(pull.sha, {"build": "success", "test": conclusion})
    assert (await ask(client, pull.sha)).outcome == conclusion


async def test_rest_makes_up_for_a_lost_last_webhook(github, repo, pull, client):
    suite = repo.run_ci(pull.sha, {"test": None})
    told = await heard(github)
    repo.finish_check(repo.checks[0], "success")
    repo.finish_suite(suite, "success")
    question, later = Question(began=0, sha=pull.sha), clock() + MINUTE
    assert judge(told, question, later).outcome is None
    found = await survey(client, "acme/app", sha=pull.sha, now=clock())
    assert judge(told + found.facts, question, later).outcome == "success"


async def test_ci_that_ended_long_ago_needs_no_settling(repo, pull, client):
    repo.run_ci(pull.sha, {"test": "success"})
    now = clock() + 5 * MINUTE
    found = await survey(client, "acme/app", sha=pull.sha, now=now)
    assert judge(found.facts, Question(began=now, sha=pull.sha), now).outcome == "success"


async def test_a_moving_base_makes_a_conflict_that_only_rest_tells(repo, pull, client):
    repo.run_ci(pull.sha, {"labeler": "success"})
    await repo.commit("main", {"README.md": "Other\n"})
    pull.computing = 1
    assert (await ask(client, pull.sha, pull.number)).outcome == "conflict"


async def test_a_moved_head_is_told_from_a_pull_request_that_lags(repo, pull, client):
    first = pull.sha
    second = await repo.commit("fix", {"b": "2"})
    assert (await ask(client, first, pull.number)).outcome == "head_moved"
    pull.sha = first
    assert (await ask(client, second, pull.number)).outcome is None


async def test_a_token_without_the_checks_api_falls_back_to_actions(github, repo, pull, client):
    github.denied.add("checks")
    repo.run_ci(pull.sha, {"build": "success", "test": "failure"})
    assert [check.name for check in (await ask(client, pull.sha, require=("build",))).failed] == ["test"]
    assert "Checks: read" in (await survey(client, "acme/app", sha=pull.sha, now=0)).warning


@pytest.mark.parametrize(
    ("denied", "needs"),
    [
        ("actions", "Actions: read"),
        ("statuses", "Commit statuses: read"),
        ("pull_requests", "Pull requests: read"),
    ],
)
async def test_a_missing_permission_is_named(github, pull, client, denied, needs):
    github.denied.add(denied)
    with pytest.raises(Refused, match=needs):
        await ask(client, pull.sha, pull.number)


@pytest.mark.parametrize("path", ["check-runs", "actions/runs", "status"])
@pytest.mark.parametrize("status", [200, 404, 502])
async def test_a_failed_survey_is_never_no_checks(github, pull, client, path, status):
    github.fail_once(path, status)
    with pytest.raises(RouseError):
        await ask(client, pull.sha)


@pytest.mark.parametrize(("name", "sha"), [("acme/app", "main"), ("acme/..", "a" * 40), ("a/b?c", "a" * 40)])
async def test_a_wrong_name_is_refused_before_any_request(github, client, name, sha):
    with pytest.raises(Invalid):
        await survey(client, name, sha=sha, now=0)
    assert not github.requests


async def test_failed_deliveries_are_fetched_once_in_order(github, repo, client):
    github.page_size = 2
    for title in "abcde":
        repo.open_issue(title)
    await github.settled()
    push, *issues = github.hook.sent
    push.at, issues[1].status = "2020-01-01T00:00:00Z", 202
    github.hook.redeliver(issues[0])  # fails again
    github.hook.redeliver(issues[2])
    await github.settled()
    github.hook.sent[-1].status = 202

    headers = {"X-GitHub-Hook-ID": str(HOOK_ID), "X-GitHub-Hook-Installation-Target-Type": "repository"}
    hook = hook_of(headers, read(push.event, push.payload))
    assert hook == Hook("acme/app", HOOK_ID)
    missed = await missed_deliveries(client, hook, clock() - 5 * MINUTE)
    expected = [issues[0], issues[3], issues[4]]
    assert [miss.id for miss in missed] == [sent.id for sent in expected]
    assert missed[0].id > 2**53
    for miss, sent in zip(missed, expected, strict=True):
        assert await fetch_delivery(client, hook, miss, ()) == read(sent.event, sent.payload, guid=sent.guid)
