import asyncio
from base64 import b64encode

import pytest
from msgspec.structs import replace

from rouse.core.jobs import Workspace
from rouse.github.checkout import github_repo
from rouse.processes import workspace_mirror
from rouse.processes.git import git
from rouse.processes.workspace_remote import github_url
from rouse.rehearsal.standin import STRANGER
from tests.support.github import APP
from tests.support.processes import process_files, until


async def test_each_run_has_its_own_clone_and_branch_and_borrows_the_objects(desk, repo):
    await git(repo.path, "tag", "v1", "main")
    shown = await desk.work("git branch --show-current; cat README.md; git describe --tags; echo 1 > mine")
    assert shown.split() == ["rouse/r1", "Hello", "v1"]
    newer = await repo.commit("main", {"more": "2"})
    assert (await desk.work("ls; git rev-parse origin/HEAD", run="r2")).split() == [
        "README.md",
        "more",
        newer,
    ]
    assert await desk.work("git status --short") == "?? mine"
    assert len(list((desk.config.state_dir / "mirrors").iterdir())) == 1
    assert not [path for path in (desk.clone() / ".git/objects").glob("*/*") if path.name != "alternates"]


async def test_a_process_cannot_write_the_mirror(desk):
    report = await desk.attempt('touch "$(cat .git/objects/info/alternates)/x" 2>&1')
    assert "Read-only file system" in report.result["summary"]


async def test_the_token_is_in_no_file_and_no_command_line(desk, github):
    secrets = (github.token, b64encode(f"x-access-token:{github.token}".encode()).decode())
    github.delay = 0.1
    working = asyncio.create_task(desk.work("env; cat .git/config"))
    await until(github.count)
    lines = [line for _, line in process_files("cmdline") if github.url.encode() in line]
    github.delay = 0
    shown = await working
    assert lines
    for secret in secrets:
        assert not any(secret.encode() in line for line in lines)
        assert secret not in shown
        assert not desk.holders_of(secret)


async def test_the_token_goes_to_no_other_host(desk, github):
    elsewhere = f"{github.downloads_url}/acme/app.git"
    assert (await desk.attempt("true", Workspace(elsewhere))).outcome == "failure"
    assert [each.headers.get("Authorization") for each in github.requests] == [None]
    github.fail_once("info/refs", 301, headers={"Location": f"{elsewhere}/info/refs?service=git-upload-pack"})
    assert (await desk.attempt("true", run="r2")).outcome == "failure"
    assert github.count() == 2


async def test_readers_that_start_together_share_one_clone(desk, github):
    shown = await asyncio.gather(*(desk.work("cat README.md", readonly=True) for _ in range(3)))
    assert shown == ["Hello"] * 3
    assert github.count("info/refs") == 2


async def test_adopting_needs_no_network_and_no_workspace_needs_no_git(desk, github):
    await desk.work("true", None)
    assert not github.requests
    order = desk.command("echo once", workspace=APP)
    first = await desk.perform(order)
    github.requests.clear()
    assert desk.worker.has_ended(order)
    assert await desk.perform(replace(order, adopted=True)) == first
    assert not github.requests


async def test_what_a_crash_left_behind_is_cleared(desk, repo):
    await desk.work("true")
    await repo.commit("main", {"more": "2"})
    for tip in list((desk.config.state_dir / "mirrors").glob("*/refs/tips/*")):
        tip.with_suffix(".lock").touch()
    (draft := desk.clone("r2").with_name("workspace-half")).mkdir(parents=True)
    assert await desk.work("cat more", run="r2") == "2"
    assert not draft.exists()


async def test_a_stop_ends_a_slow_fetch_and_a_failing_one_is_repeated(desk, github):
    github.delay, stop = 60, asyncio.Event()
    working = asyncio.create_task(desk.perform(desk.command("true", workspace=APP), stop))
    await until(github.count)
    stop.set()
    assert "stopped" in (await working).error
    await until(lambda: not desk.survivors())
    github.delay = 0
    github.fail_once("info/refs")
    assert await desk.work("cat README.md") == "Hello"


async def test_the_mirror_keeps_objects_that_github_has_dropped(desk, repo, monkeypatch):
    monkeypatch.setattr(workspace_mirror, "_MAX_PACKS", 0)
    await repo.commit("topic", {"old": "1"})
    await desk.work("true", Workspace("acme/app", base="topic"))
    await repo.delete_branch("topic")
    await repo.commit("topic", {"new": "2"})
    await desk.work("true", Workspace("acme/app", base="topic"), run="r2")
    await desk.worker.release("r2")
    assert len(list((desk.config.state_dir / "mirrors").glob("*/objects/pack/*.pack"))) == 1
    assert await desk.work("git fsck 2>/dev/null >&2; git show HEAD:old") == "1"


async def test_release_removes_the_clone_and_follows_no_link(desk, tmp_path):
    (outside := tmp_path / "outside").mkdir(0o500)
    await desk.work(f"mkdir -p locked/in; ln -s {outside} locked/link; chmod 0 locked/in locked")
    for run in ("r1", "r1", "never-had-one"):
        await desk.worker.release(run)
    assert not list(desk.clone().parent.glob("workspace*/"))
    assert outside.stat().st_mode & 0o777 == 0o500


async def test_a_pull_request_is_checked_out_on_its_own_branch(desk, repo):
    await repo.commit("fix;$(touch${IFS}ran)", {"a": "1"})
    pull = await repo.open_pull("fix;$(touch${IFS}ran)")
    shown = await desk.work("git branch --show-current; ls", replace(APP, pull_request=pull.number))
    assert shown.split() == [pull.branch, "README.md", "a"]


async def test_a_fork_needs_allow_forks(desk, github, repo):
    fork = await github.fork(repo)
    await fork.commit("main", {"a": "1"})
    workspace = replace(APP, pull_request=(await repo.open_pull("main", source=fork, by=STRANGER)).number)
    assert "allow_forks" in (await desk.attempt("true", workspace)).error
    assert await desk.work("cat a", replace(workspace, allow_forks=True)) == "1"


async def test_a_local_repository_is_for_the_operators_workflows_only(desk, repo):
    for run, url in (("r1", str(repo.path)), ("r2", repo.path.as_uri())):
        assert "posted plan" in (await desk.attempt("true", Workspace(url), run=run, posted=True)).error
        assert await desk.work("cat README.md", Workspace(url), run=run) == "Hello"
    mirror = next((desk.config.state_dir / "mirrors").iterdir())
    (link := desk.folder / "link").symlink_to(mirror)
    assert "inside state_dir" in (await desk.attempt("true", Workspace(str(link)), run="r3")).error


@pytest.mark.parametrize(
    ("workspace", "cause"),
    [
        (Workspace("ext::true"), "not a repository"),
        (Workspace("--upload-pack=true"), "not a repository"),
        (Workspace("ssh://-oProxyCommand=true/x"), "not a repository"),
        (Workspace("../app"), "not a repository"),
        (Workspace("https://me:hunter2@127.0.0.1/x.git"), "no password"),
        (Workspace("acme/missing"), "Contents: read"),
        (Workspace("acme/empty"), "no default branch"),
        (Workspace("acme/app", base="gone"), 'no branch "gone"'),
        (Workspace("acme/app", base="--help"), "not the name of a branch"),
        (Workspace("acme/app", base="*:refs/*"), "not the name of a branch"),
        (Workspace("acme/app", pull_request=9), "Check that it exists"),
    ],
)
async def test_a_wrong_workspace_fails_the_step_with_its_cause(desk, github, workspace, cause):
    await github.create_repo("acme/empty")
    report = await desk.attempt("true", workspace)
    assert report.outcome == "failure"
    assert cause in report.error
    assert "hunter2" not in report.error


async def test_git_addresses_follow_from_the_api(desk, github):
    assert github_url("https://api.github.com") == "https://github.com"
    assert github_url("https://api.acme.ghe.com") == "https://acme.ghe.com"
    assert github_url("https://api.example.org/api/v3") == "https://api.example.org"
    assert github_repo(desk.config, f"{github.url}/acme/app.git") == "acme/app"
    assert github_repo(desk.config, f"{github.downloads_url}/acme/app.git") is None


@pytest.mark.parametrize("lag", [("-d", "refs/pull/1/head"), ("refs/pull/1/head", "main")])
async def test_a_pull_request_is_cloned_at_its_branch_while_its_ref_lags(desk, repo, lag):
    sha = await repo.commit("fix", {"b": "1"})
    await repo.open_pull("fix")
    await git(repo.path, "update-ref", *lag)
    assert await desk.work("git rev-parse HEAD", replace(APP, pull_request=1)) == sha
