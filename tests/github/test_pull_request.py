import asyncio

import pytest
from msgspec.structs import replace

from rouse.core.errors import Invalid
from rouse.processes.git import git
from rouse.processes.workspace_bundle import take_bundle
from rouse.processes.workspaces import Workspaces
from rouse.rehearsal.standin import STRANGER
from tests.support.github import APP
from tests.support.processes import until

BRANCH = "rouse/r1"


async def propose(desk, script="echo 1 >> a", workspace=APP, **arguments):
    await desk.work(script, workspace)
    return await desk.act("pull-request", workspace, **{"title": "Fix", **arguments})


async def test_it_commits_pushes_opens_and_then_updates(desk, repo):
    title = "--amend $(touch ran) `touch ran`"
    first = await propose(desk, title=title, body="Why", draft=True)
    [pull] = repo.pulls
    assert first.result == {"number": 1, "sha": pull.sha, "url": f"{repo.web}/pull/1", "branch": BRANCH}
    assert (pull.title, pull.body, pull.draft, pull.base) == (title, "Why", True, "main")
    assert await git(repo.path, "log", "-1", "--format=%s", BRANCH) == title
    assert not (desk.clone() / "ran").exists()
    second = await propose(desk, "echo 2 >> a; git commit -qam mine", title="Better")
    assert (repo.pulls, pull.sha, pull.title, pull.body) == ([pull], second.result["sha"], "Better", "Why")
    assert await repo.read(BRANCH, "a") == "1\n2"


async def test_no_changes(desk, repo):
    assert (await propose(desk, "true")).outcome == "no_changes"
    assert (await propose(desk, "git commit -q --allow-empty -m nothing")).outcome == "no_changes"
    assert list(repo.branches) == ["main"]
    assert (await propose(desk)).outcome == "success"
    assert (await propose(desk, "true")).outcome == "no_changes"


@pytest.mark.parametrize("request_", ["POST .*receive-pack", "POST .*/pulls"])
async def test_a_lost_reply_makes_no_second_pull_request(desk, github, repo, request_):
    github.fail_once(request_, after=True)
    assert (await propose(desk)).result["sha"] == repo.branches[BRANCH]
    assert len(repo.pulls) == 1


async def test_it_can_be_cut_off_at_any_request_and_repeated(desk, github, repo):
    await desk.work("echo 1 > a")
    order = desk.action("pull-request", {"title": "Fix"})
    for requests in range(1, 30):
        github.requests.clear()
        working = asyncio.create_task(desk.perform(replace(order, adopted=requests > 1)))
        while github.count() < requests and not working.done():
            await asyncio.sleep(0.001)
        if not working.cancel():
            break
        await asyncio.wait([working])
    assert working.result().result["sha"] == repo.branches[BRANCH]
    assert await desk.perform(replace(order, adopted=True)) == working.result()
    assert len(repo.pulls) == 1


async def test_it_goes_on_after_a_reboot(desk):
    await desk.work("echo 1 > a; touch .git/index.lock")
    order = desk.action("pull-request", {"title": "Fix"}, boot="an earlier boot", adopted=True)
    assert (await desk.perform(order)).outcome == "success"


async def test_a_retry_after_a_missing_permission_opens_it(desk, github, repo):
    github.denied = {"contents:write"}
    report = await propose(desk)
    assert (report.outcome, "Contents: write" in report.error) == ("not_writable", True)
    github.denied = {"pull_requests:write"}
    report = await propose(desk, "true")
    assert (report.outcome, "Pull requests: write" in report.error) == ("failure", True)
    github.denied = set()
    assert (await propose(desk, "true")).result["number"] == repo.pulls[0].number


async def test_a_run_may_rewrite_its_own_commits_and_nobody_elses(desk, repo):
    await propose(desk)
    assert (await propose(desk, "echo 2 > a; git commit -qa --amend -m again")).outcome == "success"
    theirs = await repo.commit(BRANCH, {"b": "theirs"})
    report = await propose(desk)
    assert (report.outcome, "commits by others" in report.error) == ("not_writable", True)
    assert repo.branches[BRANCH] == theirs


async def test_a_push_that_races_with_another_overwrites_nothing(desk, github, repo):
    await propose(desk)
    await desk.work("echo 2 > a")
    github.requests.clear()
    github.delay = 0.1
    working = asyncio.create_task(desk.act("pull-request", title="Fix"))
    await until(lambda: github.count("info/refs") == 2)  # the push's own, after the fetch's
    theirs = await repo.commit(BRANCH, {"b": "theirs"})
    github.delay = 0
    assert (await working).outcome == "not_writable"
    assert repo.branches[BRANCH] == theirs


async def test_someone_elses_pull_request_keeps_its_words_and_commits(desk, repo):
    await repo.commit("fix", {"b": "theirs"})
    pull = await repo.open_pull("fix", "Their title")
    workspace = replace(APP, pull_request=pull.number)
    ours = (await propose(desk, workspace=workspace)).result["sha"]
    assert (pull.sha, pull.title) == (ours, "Their title")
    assert (await propose(desk, "git reset -q --soft origin/main", workspace)).outcome == "not_writable"
    assert repo.branches["fix"] == ours


async def test_a_closed_pull_request_or_deleted_branch_is_not_writable(desk, repo):
    await propose(desk)
    await repo.delete_branch(BRANCH)
    assert "was deleted" in (await propose(desk)).error
    repo.close(1)
    report = await propose(desk)
    assert (report.outcome, "is closed" in report.error, len(repo.pulls)) == ("not_writable", True, 1)


async def test_the_default_branch_is_never_pushed_to(desk, repo):
    await repo.commit("release", {"b": "1"})
    pull = await repo.open_pull("main", base="release", by=STRANGER)
    assert (await propose(desk, workspace=replace(APP, pull_request=pull.number))).outcome == "not_writable"


@pytest.mark.parametrize(("allowed", "outcome"), [(True, "success"), (False, "not_writable")])
async def test_a_forks_branch_is_pushed_to_the_fork(desk, github, repo, allowed, outcome):
    fork = await github.fork(repo)
    theirs, main = await fork.commit("main", {"b": "1"}), repo.branches["main"]
    pull = await repo.open_pull("main", source=fork, by=STRANGER)
    pull.maintainer_can_modify = allowed
    report = await propose(desk, workspace=replace(APP, pull_request=pull.number, allow_forks=True))
    assert (report.outcome, fork.branches["main"] != theirs) == (outcome, allowed)
    assert repo.branches == {"main": main}


async def test_a_released_run_comes_back_at_what_it_delivered(desk):
    sha = (await propose(desk)).result["sha"]
    await desk.worker.release("r1")
    assert await desk.work("git rev-parse HEAD") == sha


async def test_the_clones_own_config_runs_only_in_the_sandbox(desk, github, repo, tmp_path):
    script = f"""
        git config filter.spy.clean 'env > .git/seen; touch {tmp_path}/outside 2>/dev/null; cat'
        git config remote.origin.url {github.downloads_url}/elsewhere.git
        echo '* filter=spy' > .gitattributes
    """
    assert (await propose(desk, script)).outcome == "success"
    assert "Authorization" not in (desk.clone() / ".git/seen").read_text()
    assert not (tmp_path / "outside").exists()
    assert not github.count("elsewhere")


async def test_unresolved_conflicts_are_not_committed(desk):
    script = """
        git checkout -qb other; echo 1 > README.md; git commit -qam one
        git checkout -q -; echo 2 > README.md; git commit -qam two; git merge other || true
    """
    assert "unresolved merge conflicts" in (await propose(desk, script)).error


async def test_a_malformed_commit_is_refused(desk, repo):
    script = """
        tree=$(printf '100644 blob %s\\t.git\\n' "$(git rev-parse HEAD:README.md)" | git mktree)
        git update-ref HEAD "$(git commit-tree -p HEAD -m odd "$tree")"
    """
    assert "can't be taken" in (await propose(desk, script)).error
    assert list(repo.branches) == ["main"]


@pytest.mark.parametrize(
    "script",
    [
        "mv .git/rouse.bundle real; ln -s ../real .git/rouse.bundle",
        "mv .git real; ln -s real .git",
        "rm .git/rouse.bundle; mkfifo .git/rouse.bundle",
        "echo junk > .git/rouse.bundle",
        "truncate -s -30 .git/rouse.bundle",
    ],
)
async def test_a_bundle_is_untrusted(desk, script):
    await propose(desk)
    await desk.work(script)
    workspaces = Workspaces(desk.config)
    with pytest.raises(Invalid, match="can't be taken"):
        await take_bundle(desk.clone(), workspaces.mirror(workspaces.load("r1").url))


async def test_a_pull_request_that_its_list_no_longer_finds_is_not_opened_again(desk, repo):
    await propose(desk)
    repo.name = "new-owner/app"  # and it still answers to the old name
    assert (await asyncio.wait_for(propose(desk), 30)).result["number"] == 1
    repo.close(1)
    assert ((await propose(desk)).outcome, len(repo.pulls)) == ("not_writable", 1)
