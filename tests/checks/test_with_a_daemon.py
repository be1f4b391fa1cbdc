"""A real daemon and the stand-in. The stand-in needs the loop, so whatever blocks goes to a thread."""

import json
import sqlite3
from asyncio import to_thread
from contextlib import closing

import pytest

from rouse.core import limits
from tests.support.daemon import eventually

ON_LABEL = """
on:
  - event: {source: github, type: issues.labeled}
    input: {issue: "${{ event.data.number }}"}
state: {issue: {input: integer}}
title: "${{ state.issue }}"
steps: {note: {}}
"""
WAIT = """
state: {sha: {input: string}}
steps:
  ci: {wait: {checks: {repo: acme/app, sha: "${{ state.sha }}", settle: 100ms}}, timeout: 1m}
"""


@pytest.fixture
def serve(daemon, github, repo):
    async def serve(token=True, webhooks=True):
        (daemon.folder / "token").write_text(github.token)
        daemon.configure(github=f'api_url = "{github.api_url}"\n' + token * 'token_file = "token"')
        if not webhooks:
            daemon.config.write_text(daemon.config.read_text().replace('webhook_secret_file = "webhook"', ""))
        await github.settled()
        await to_thread(daemon.start)
        github.hook.url = f"{daemon.url}/webhooks/github"

    return serve


def titles(daemon):
    return [run["title"] for run in daemon.get("/api/runs?limit=1000")["runs"]][::-1]


def label(repo):
    repo.label(repo.open_issue("It crashes").number, "agent")


@pytest.mark.parametrize("way", [{"token": False}, {"webhooks": False}])
async def test_either_way_of_hearing_is_enough(daemon, github, repo, serve, way):
    daemon.define(WAIT)
    await serve(**way)
    early, late = repo.branches["main"], await repo.commit("topic", {"a": "1"})
    repo.run_ci(early, {"test": "success"})
    suite = repo.run_ci(late, {"test": None})
    await github.settled()
    await to_thread(daemon.until, daemon.run(sha=early), "succeeded")
    run = daemon.run(sha=late)
    await to_thread(eventually, lambda: "0 of 1 checks" in daemon.show(run)["activity"])
    repo.finish_check(repo.checks[-1], "failure")
    repo.finish_suite(suite, "failure")
    assert (await to_thread(daemon.until, run, "failed"))["steps"]["ci"]["outcome"] == "failure"


async def test_a_slow_github_holds_up_nothing_and_a_restart_asks_again(daemon, github, repo, serve):
    daemon.define(WAIT)
    daemon.define(ON_LABEL, "label")
    await serve()
    github.delay = 600
    run = daemon.run(sha=repo.branches["main"])
    for n in range(1, 10):
        daemon.run(sha=f"{n:040}")
    await to_thread(eventually, lambda: github.count("/actions/runs") == 4)
    label(repo)
    await github.settled()
    assert titles(daemon)[-1] == "1"
    assert github.count("/actions/runs") == 4
    assert await to_thread(daemon.stop) == 0
    github.delay = 0
    repo.run_ci(repo.branches["main"], {"test": "success"})
    await serve()
    await to_thread(daemon.until, run, "succeeded")


async def test_deliveries_missed_in_downtime_are_taken_once_and_in_order(daemon, github, repo, serve):
    daemon.define(ON_LABEL)
    await serve()
    label(repo)
    await github.settled()
    daemon.kill()
    github.hook.dropping = True
    label(repo)
    label(repo)
    await serve()
    await to_thread(eventually, lambda: daemon.logged("catchup.done"))
    assert titles(daemon) == ["1", "2", "3"]
    missed = github.hook.sent[-1]
    assert missed.id > 2**53
    assert github.count(f"/deliveries/{missed.id}$") == 1
    github.hook.redeliver(missed)
    await github.settled()
    assert (github.hook.sent[-1].status, titles(daemon)) == (200, ["1", "2", "3"])


@pytest.mark.parametrize("token", [True, False])
async def test_one_line_says_why_it_cannot_catch_up(daemon, github, repo, serve, token):
    await serve(token)
    label(repo)
    await github.settled()
    daemon.kill()
    github.fail_once("/deliveries", 403, "Resource not accessible by personal access token")
    await serve(token)
    [line] = await to_thread(eventually, lambda: daemon.logged("catchup.unavailable"))
    assert "Webhooks: read" in line["cause"]


async def test_the_store_fails_and_the_same_delivery_comes_twice_more(daemon, github, repo, serve):
    daemon.define(ON_LABEL)
    await serve(token=False)
    number = repo.open_issue("It crashes").number
    await github.settled()
    with closing(sqlite3.connect(daemon.folder / "state/rouse.db", autocommit=True)) as db:
        db.execute("BEGIN IMMEDIATE")
        repo.label(number, "agent")
        await github.settled()
    for _ in range(2):
        github.hook.redeliver(github.hook.sent[-1])
    await github.settled()
    assert [sent.status for sent in github.hook.sent[-3:]] == [503, 202, 200]
    assert titles(daemon) == ["1"]


async def test_a_pause_outlasts_a_kill_and_the_command_lifts_it(daemon, github, repo, serve):
    daemon.define(ON_LABEL.replace("issues.labeled", "issue_comment.created"))
    daemon.define('on: [{cron: "0 3 29 2 *"}]\nsteps: {note: {}}', "leap")
    number = repo.open_issue("It crashes").number
    for _ in range(2):
        daemon.kill()
        await serve(token=False)
        for _ in range(15):
            repo.comment(number, "Thanks for your comment!")
            await github.settled()
    assert len(titles(daemon)) == limits.TRIGGER_STREAK
    listed = daemon.cli("triggers").stdout
    assert "20 runs in a row on acme/app#1" in listed
    assert "cron 0 3 29 2 * (UTC), next 20" in listed
    assert "There is no workflow" in daemon.cli("triggers", "resume", "flo").stderr
    assert "Resumed flow" in daemon.cli("triggers", "resume", "flow", "acme/app#1").stdout
    assert json.loads(daemon.cli("triggers", "--json").stdout)["paused"] == []
    assert daemon.cli("verify").returncode == 0


async def test_only_success_gives_up_the_clone_and_a_retry_gets_another(daemon, serve):
    daemon.define("""
        workspace: {repo: acme/app}
        steps:
          work: {run: 'cat README.md; test -e tried || { touch tried; exit 1; }'}
    """)
    await serve()
    run = daemon.run()

    def clones():
        return list((daemon.folder / "state").glob(f"*/**/{run}/workspace"))

    for _ in range(2):
        failed = await to_thread(daemon.until, run, "failed")
        assert "Hello" in failed["steps"]["work"]["result"]["summary"]
        assert clones()
        daemon.call("POST", f"/api/runs/{run}/retry")
        await to_thread(daemon.until, run, "succeeded")
        await to_thread(eventually, lambda: not clones())
        daemon.call("POST", f"/api/runs/{run}/retry", {"step": "work"})
    await to_thread(daemon.until, run, "failed")
