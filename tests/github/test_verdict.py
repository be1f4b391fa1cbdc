from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from rouse.core.limits import MINUTE
from rouse.github.facts import CheckRun, Head, Mergeable, Pull, Status, WorkflowRun
from rouse.github.verdict import Question, judge, merge
from tests.support.github import read

A, B, C = "a" * 40, "b" * 40, "c" * 40
LATER = MINUTE
_ids = count(1)


def check(name, conclusion="success", **fields):
    return CheckRun(**{"sha": A, "id": next(_ids), "name": name, "conclusion": conclusion, **fields})


def job(name, conclusion="success", suite=1, **fields):
    return check(name, conclusion, suite=suite, job=True, **fields)


def run(conclusion="success", suite=1, **fields):
    defaults = {"sha": A, "id": suite, "suite": suite, "name": "CI", "workflow": 1, "trigger": "push"}
    return WorkflowRun(**{**defaults, "conclusion": conclusion, **fields})


def status(name, conclusion):
    return Status(sha=A, id=next(_ids), name=name, conclusion=conclusion)


def verdict(*facts, now=LATER, **question):
    return judge(facts, Question(**{"began": 0, "sha": A, "pull_request": 1, **question}), now)


def outcome(*facts, **question):
    return verdict(*facts, **question).outcome


@pytest.mark.parametrize(
    ("conclusions", "expected"),
    [
        (["success", "neutral", "skipped"], "success"),
        (["success", "failure"], "failure"),
        (["timed_out"], "failure"),
        (["brand_new"], "failure"),
        (["cancelled", "failure"], "failure"),
        (["success", "cancelled"], "cancelled"),
        (["action_required", "cancelled"], "needs_approval"),
        (["failure", None], None),
    ],
)
def test_conclusions(conclusions, expected):
    assert outcome(*(check(f"c{i}", each) for i, each in enumerate(conclusions))) == expected


def test_the_result_lists_what_failed():
    found = verdict(check("lint"), check("$(MARKER)", "failure", url="https://ci.example/1"))
    assert found.result == {
        "sha": A,
        "pull_request": 1,
        "total": 2,
        "failed": [{"name": "$(MARKER)", "conclusion": "failure", "url": "https://ci.example/1"}],
        "reason": "1 of 2 checks did not pass.",
    }


def test_ci_that_ended_before_the_wait_began_ends_it_at_once():
    assert outcome(run(), job("test"), began=5 * MINUTE, now=5 * MINUTE) == "success"


def test_a_green_job_of_an_unfinished_run_is_not_all_of_ci():
    facts = [run(None), job("build")]
    waiting = verdict(*facts, now=60 * MINUTE)
    assert (waiting.outcome, waiting.done, waiting.total, waiting.changes_at) == (None, 1, 2, None)
    ended = verdict(*facts, job("test", "failure"), run("failure"))
    assert (ended.outcome, [each.name for each in ended.failed], ended.total) == ("failure", ["test"], 2)


def test_a_failed_run_counts_when_no_job_shows_why():
    assert outcome(run("failure"), job("build")) == "failure"
    assert outcome(run("failure"), job("build", "cancelled")) == "failure"
    assert outcome(run("startup_failure")) == "failure"


def test_no_check_is_never_green():
    waiting = verdict(check("elsewhere", sha=B), now=10 * MINUTE - 1)
    assert (waiting.outcome, waiting.changes_at) == (None, 10 * MINUTE)
    assert outcome(now=10 * MINUTE) == "no_checks"
    assert outcome(check("docs"), ignore=("*",), now=10 * MINUTE) == "no_checks"


def test_news_starts_the_settling_again_and_a_repeat_does_not():
    first = check("build", seen=1000)
    assert verdict(first, now=30_999).changes_at == 31_000
    assert outcome(first, replace(first, seen=20_000), now=31_000) == "success"
    assert verdict(first, check("test", seen=20_000), now=31_000).changes_at == 50_000


def test_required_names_replace_the_settling():
    assert outcome(check("build"), require=("build",), now=0) == "success"
    assert outcome(run(), job("build"), require=("CI",), now=0) == "success"
    assert outcome(check("build"), check("extra", None), require=("build",)) is None
    waiting = verdict(check("build"), require=("build", "test"), now=90 * MINUTE)
    assert (waiting.outcome, waiting.reason) == (None, "Required, and not seen yet: test.")


def test_a_required_check_that_can_no_longer_start_does_not_hang():
    assert outcome(run("action_required"), require=("test",)) == "needs_approval"
    assert outcome(run("startup_failure"), require=("test",)) is None
    assert outcome(run("startup_failure"), require=("test",), now=10 * MINUTE) == "failure"


def test_ignore_takes_globs_for_checks_and_whole_workflows():
    facts = [run("failure"), job("test"), job("flaky (3.14)", "failure"), status("codecov/patch", None)]
    assert outcome(*facts, ignore=("flaky*", "codecov/*")) == "success"
    assert outcome(*facts, check("lint"), ignore=("CI", "codecov/*")) == "success"
    assert outcome(*facts, ignore=("flaky*", "codecov/*"), require=("flaky (3.14)",)) == "failure"


def test_a_newer_run_replaces_the_older_with_its_jobs():
    old = [run("cancelled"), job("gone", "cancelled")]
    assert outcome(*old, run(suite=2), job("test", suite=2)) == "success"
    assert outcome(*old, run(suite=2, trigger="pull_request")) == "cancelled"


def test_jobs_of_two_workflows_may_share_a_name():
    assert outcome(job("build", "failure"), job("build", suite=2)) == "failure"


def test_other_apps_and_statuses_keep_their_newest():
    assert outcome(check("scan", "failure", app=5, suite=8), check("scan", app=5, suite=9)) == "success"
    assert outcome(check("scan", "failure", app=5), check("scan", app=6)) == "failure"
    assert outcome(status("deploy", "error"), status("Deploy", "success")) == "success"
    assert outcome(status("deploy", "success"), status("deploy", None)) is None


def test_only_a_new_attempt_reopens_a_run():
    first = [run("failure", updated=10), job("test", "failure", updated=10)]
    assert outcome(*first, run(None, updated=11)) == "failure"
    assert outcome(*first, run(None, attempt=2, started=20)) is None
    assert outcome(*first, run(attempt=2, started=20)) == "success"  # its new job hasn't been heard of
    assert outcome(run("action_required", updated=1), run(None, updated=2)) is None


def test_a_conflict_beats_a_passing_side_check():
    facts = [Pull(number=1, sha=A), check("labeler"), Mergeable(number=1, sha=A, mergeable=False)]
    assert outcome(*facts) == "conflict"
    assert outcome(*facts, Mergeable(number=1, sha=A, mergeable=True, updated=1)) == "success"
    assert outcome(*facts, pull_request=2) == "success"


def test_a_closed_pull_request():
    assert outcome(check("test"), Pull(number=1, sha=A, closed=True)) == "closed"
    assert outcome(Pull(number=1, sha=A, closed=True), Pull(number=1, sha=A, updated=1)) is None


def pushed(before, after, second):
    pull = {
        "number": 1,
        "state": "open",
        "head": {"sha": after},
        "updated_at": f"2027-01-05T10:00:{second:02}Z",
    }
    payload = {"before": before, "pull_request": pull, "repository": {"full_name": "acme/app"}}
    return read("pull_request", payload).facts(0)


def test_the_head_has_moved_only_if_it_left_this_commit():
    assert outcome(check("test"), *pushed(A, B, 1)) == "head_moved"
    assert outcome(*pushed(None, A, 1), *pushed(B, C, 3)) == "head_moved"  # the push between was lost
    assert outcome(*pushed(None, B, 1)) is None  # the news of A's push is still on its way
    assert outcome(*pushed(None, C, 1), *pushed(C, A, 1)) is None  # in one second
    assert outcome(*pushed(A, B, 1), *pushed(B, A, 2)) is None  # and back again


def test_with_no_sha_the_head_is_judged():
    found = verdict(check("test"), *pushed(None, A, 1), sha=None)
    assert (found.outcome, found.sha) == ("success", A)
    assert "github.token_file" in verdict(check("test"), sha=None).reason


SMALL = st.integers(1, 3)
STAMP = SMALL.map("2027-01-05T10:00:0{}Z".format)
CI = {
    "id": SMALL,
    "head_sha": st.just(A),
    "name": st.sampled_from(["build", "test"]),
    "status": st.sampled_from(["completed", "completed", "completed", "queued"]),
    "conclusion": st.sampled_from(["success", "success", "failure", "cancelled", "action_required"]),
}
OBJECT = st.fixed_dictionaries
APP = OBJECT({"id": SMALL, "slug": st.sampled_from(["github-actions", "other"])})
RUN = {"workflow_id": SMALL, "check_suite_id": SMALL, "run_attempt": SMALL, "run_started_at": STAMP}
PULL = {"number": st.just(1), "updated_at": STAMP, "mergeable": st.sampled_from([None, True, True, False])}
PULL |= {
    "head": OBJECT({"sha": st.sampled_from([A, A, B])}),
    "state": st.sampled_from(["open", "open", "closed"]),
}
STATUS = {"id": SMALL, "sha": st.just(A), "state": st.sampled_from(["pending", "success", "error"])}
DELIVERIES = st.one_of(
    OBJECT(CI | {"completed_at": STAMP, "app": APP, "check_suite": OBJECT({"id": SMALL})}).map(
        lambda found: ("check_run", {"check_run": found})
    ),
    OBJECT(CI | RUN | {"updated_at": STAMP}).map(lambda found: ("workflow_run", {"workflow_run": found})),
    OBJECT(STATUS | {"context": CI["name"]}).map(lambda found: ("status", found)),
    OBJECT(PULL).map(lambda found: ("pull_request", {"pull_request": found})),
)


@given(st.lists(st.tuples(DELIVERIES, SMALL), min_size=2, max_size=14), st.data())
def test_any_order_and_repetition_of_deliveries_gives_one_verdict(deliveries, data):
    def stored(arrivals):
        rows = {}
        for (kind, payload), at in arrivals:
            for fact in read(kind, payload | {"repository": {"full_name": "acme/app"}}).facts(at):
                key = (fact.scope, fact.key)
                rows[key] = merge(rows.get(key, fact), fact)
        return rows

    repeats = data.draw(st.lists(st.sampled_from(deliveries), max_size=6))
    shuffled = data.draw(st.permutations(deliveries + [(delivery, at + 5) for delivery, at in repeats]))
    one, other = stored(deliveries), stored(shuffled)
    assert one == other
    for question in ({}, {"pull_request": None}, {"now": 30_002}, {"require": ("test",), "ignore": ("b*",)}):
        assert verdict(*one.values(), **question) == verdict(*other.values(), **question)


def test_heads_merge_by_time():
    left = Head(number=1, sha=A, updated=2, left=True)
    assert merge(left, Head(number=1, sha=A, updated=2)) == left == merge(Head(number=1, sha=A), left)


def test_a_skipped_run_replaces_none_that_ran():
    skipped = [run("skipped", suite=2), job("test", "skipped", suite=2)]
    assert outcome(run("failure"), job("test", "failure"), *skipped) == "failure"
    assert outcome(run(None), job("test", None), *skipped) is None
    assert outcome(*skipped) == "success"
