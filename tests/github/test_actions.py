import asyncio

import pytest
from msgspec.structs import replace

from rouse.config import Secrets
from rouse.github.actions import issues, logs
from rouse.github.trust import marker
from rouse.rehearsal.standin import BOT, STRANGER
from tests.support.github import read
from tests.support.processes import until


@pytest.fixture
async def pull(repo):
    await repo.commit("fix", {"README.md": "Fixed\n"})
    return await repo.open_pull("fix", "It crashes", "On start.<!-- HIDDEN -->", by=STRANGER)


async def test_an_issues_text_has_only_trusted_peoples_remarks(desk, repo, pull):
    repo.comment(1, "From a member")
    repo.comment(1, "From a friend", by="friend")
    asked = repo.comment(1, "INJECTED", by=STRANGER)
    repo.comment(1, "OWN" + marker("key"), by=BOT)
    repo.review(pull, "Needs a test", "CHANGES_REQUESTED")
    repo.review(pull, "INJECTED", by="reviewer[bot]")
    repo.review(pull, "UNSENT", "PENDING")
    repo.comment_on_line(pull, "app.py", "Off by one")
    result = (await desk.act("issue", number=1)).result
    assert result["title"] == "It crashes"
    assert result["text"].split("\n\n") == [
        "# It crashes",
        "On start.[hidden text left out]",
        "maintainer wrote:\nFrom a member",
        "friend wrote:\nFrom a friend",
        "maintainer wrote in a review (changes requested):\nNeeds a test",
        "maintainer wrote on app.py:1:\nOff by one",
    ]
    named = await desk.act("issue", number=1, comment_id=asked.id)
    assert named.result["text"].endswith("The comment to act on. stranger wrote:\nINJECTED")
    assert "has no comment 5" in (await desk.act("issue", number=1, comment_id=5)).error


async def test_a_long_thread_keeps_its_opening_and_its_latest(desk, repo):
    repo.open_issue("Bug", "x" * 65_000)
    for index in range(40):
        repo.comment(1, f"{'y' * 5000} number {index}")
    text = (await desk.act("issue", number=1)).result["text"]
    assert len(text) <= issues.TEXT_CHARS
    assert text.startswith("# Bug\n\nxxx") and text.endswith("number 39")
    assert "earlier comments were left out" in text


async def test_a_comment_is_made_once_for_each_visit(desk, github, repo):
    issue = repo.open_issue("Bug")
    order = desk.action("comment", {"number": 1, "body": "é" * 70_000})
    repo.comment(1, "First!" + marker(order.visit_id), by=STRANGER)
    github.page_size = 1
    github.fail_once("POST", after=True)
    report = await desk.perform(order)
    assert await desk.perform(replace(order, attempt=2)) == report
    assert [said.by for said in issue.comments] == [STRANGER, BOT]
    assert report.result["url"].endswith(str(issue.comments[1].id))
    await desk.perform(replace(order, visit=2))
    assert len(issue.comments) == 3
    await github.settled()
    assert read("issue_comment", github.hook.sent[-1].payload).event.data["own"]


async def test_labels(desk, repo):
    issue = repo.open_issue("Bug")
    repo.label(1, "Needs triage/é?")
    for _ in range(2):
        report = await desk.act("label", number=1, add="agent", remove=["needs triage/é?", "absent"])
        assert (report.outcome, issue.labels) == ("success", ["agent"])
    assert (await desk.act("label", number=9, remove="agent")).outcome == "failure"


async def test_a_merge_is_safe_to_repeat_and_uses_a_method_that_is_allowed(desk, github, repo, pull):
    repo.merge_methods = ("squash",)
    github.fail_once("PUT", 405, "Base branch was modified. Review and try the merge again.")
    github.fail_once("PUT", after=True)
    for _ in range(2):
        assert (await desk.act("merge", number=1, sha=pull.sha)).result == {"sha": repo.branches["main"]}
    assert await repo.read("main", "README.md") == "Fixed"
    assert github.count("PUT") == 2


async def test_a_push_just_before_the_merge_merges_nothing(desk, repo, pull):
    approved, main = pull.sha, repo.branches["main"]
    await repo.commit("fix", {"b": "2"})
    assert (await desk.act("merge", number=1, sha=approved)).outcome == "head_moved"
    assert repo.branches["main"] == main
    await repo.merge(pull)
    assert (await desk.act("merge", number=1, sha=approved)).outcome == "head_moved"


async def test_a_push_between_the_look_and_the_merge_is_head_moved(desk, github, pull):
    github.fail_once("PUT", 409, "Head branch was modified. Review and try the merge again.")
    assert (await desk.act("merge", number=1, sha=pull.sha)).outcome == "head_moved"
    assert (await desk.act("merge", number=1, sha=pull.sha)).outcome == "success"
    assert github.requests[-1].body["sha"] == pull.sha


async def test_not_mergeable(desk, repo, pull):
    await repo.commit("main", {"README.md": "Other\n"})
    assert (await desk.act("merge", number=1, sha=pull.sha)).outcome == "not_mergeable"
    repo.close(1)
    report = await desk.act("merge", number=1, sha=pull.sha)
    assert (report.outcome, "is closed" in report.error) == ("not_mergeable", True)


@pytest.mark.parametrize("denied", [set(), {"checks"}])
async def test_logs_end_at_the_error_and_their_host_gets_no_token(desk, github, repo, pull, denied):
    github.denied = denied
    lines = ["noise"] * 50_000 + ["\x1b[31mFAILED\x1b[0m test_a", "##[error]Exit 1", "Post job cleanup."]
    repo.log = "".join(f"2027-01-05T10:00:00.1234567Z {line}\r\n" for line in lines)
    repo.run_ci(pull.sha, {"build": "success", "test": "failure", "other": "cancelled"})
    text = (await desk.act("logs", sha=pull.sha)).result["text"]
    assert text.startswith("## test: failure\n") and text.endswith("noise\nFAILED test_a\n##[error]Exit 1")
    assert [each.headers.get("Authorization") for each in github.requests if "downloads" in each.path] == [
        None
    ]


async def test_logs_of_many_kinds_of_check_stay_bounded(desk, repo, pull):
    assert "No check" in (await desk.act("logs", sha=pull.sha)).result["text"]
    repo.log = "x" * 30_000
    repo.run_ci(pull.sha, {f"job {index:02}": "failure" for index in range(12)})
    repo.checks[0].log = None
    repo.log = "A secret was committed."
    repo.run_ci(pull.sha, {"audit": "failure"}, app="scanner")
    repo.set_status(pull.sha, "deploy", "error")
    text = (await desk.act("logs", sha=pull.sha)).result["text"]
    assert len(text) <= logs.TEXT_CHARS
    for part in ("A secret was committed.", "## deploy: error", "no log of this job", "4 more failed checks"):
        assert part in text


async def test_a_rate_limit_is_waited_out(desk, github, repo):
    repo.open_issue("Bug")
    github.exhaust_rate_limit(0.3)
    assert (await desk.act("issue", number=1)).outcome == "success"
    assert [each.status for each in github.requests].count(403) == 1


async def test_a_stop_ends_the_waiting_and_says_what_for(desk, github):
    github.exhaust_rate_limit(600)
    stop = asyncio.Event()
    working = asyncio.create_task(desk.perform(desk.action("issue", {"number": 1}), stop))
    await until(lambda: desk.client._paused_until)
    stop.set()
    assert "rate limit until" in (await working).error
    assert (
        await desk.perform(desk.action("comment", {"number": 1, "body": "Hi"}), stop)
    ).outcome == "failure"
    assert github.count() == 1


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("isue", {}, 'Did you mean "github/issue"'),
        ("issue", {"number": 1}, "needs a repository"),
        ("issue", {"number": 1, "repo": "acme/app/../x"}, "owner/name"),
        ("issue", {"number": "one", "repo": "acme/app"}, "number"),
        ("issue", {"numbr": 1}, "which takes: repo, number, comment_id"),
        ("comment", {"number": 1, "body": " ", "repo": "acme/app"}, "body"),
        ("merge", {"number": 1, "sha": "abc123", "repo": "acme/app"}, "full SHA"),
        ("pull-request", {"title": "Fix", "repo": "acme/app"}, "workspace"),
    ],
)
async def test_wrong_arguments_fail_before_any_request(desk, github, name, arguments, cause):
    report = await desk.perform(desk.action(name, arguments, None))
    assert (report.outcome, github.requests) == ("failure", [])
    assert cause in report.error


async def test_a_reload_changes_the_token(desk, github, repo):
    repo.open_issue("Bug")
    desk.worker.reconfigure(desk.config, Secrets())
    assert "github.token_file" in (await desk.act("comment", number=1, body="Hi")).error
    github.token = "rotated"
    desk.worker.reconfigure(desk.config, Secrets(github_token="rotated"))
    assert (await desk.act("comment", number=1, body="Hi")).outcome == "success"
    assert await desk.work("cat README.md") == "Hello"


@pytest.mark.parametrize("standing", ["blocked", "behind"])
async def test_an_administrators_token_merges_nothing_against_the_branchs_rules(desk, pull, standing):
    pull.standing, pull.computing = standing, 1
    report = await desk.act("merge", number=1, sha=pull.sha)
    assert (report.outcome, "rules" in report.error, pull.state) == ("not_mergeable", True, "open")
    pull.standing = "clean"
    assert (await desk.act("merge", number=1, sha=pull.sha)).outcome == "success"


@pytest.mark.parametrize(("method", "outcome"), [(None, "success"), ("merge", "not_mergeable")])
async def test_a_branch_that_forbids_merge_commits_gets_the_next_method(desk, github, pull, method, outcome):
    github.fail_once("PUT", 405, "Merge commits are not allowed on this repository.")
    assert (await desk.act("merge", number=1, sha=pull.sha, method=method)).outcome == outcome
    taken = [each.body["merge_method"] for each in github.requests if each.body]
    assert taken == ([] if method else ["squash"])
