"""Asks REST for the facts that webhooks would have brought."""

import asyncio

from msgspec import Struct

from rouse.core.values import Json
from rouse.github import facts, fields
from rouse.github.client import Client, Refused
from rouse.github.facts import Fact, Result, WorkflowRun
from rouse.github.fields import SHA
from rouse.github.verdict import GREEN

_COMPUTING = (0.2, 1.0, 2.0)  # seconds between looks at a pull request whose `mergeable` is null
_NO_CHECKS_API = (
    "The token can't read the Checks API, so only GitHub Actions and commit statuses were asked for. "
    'Other apps\' checks need the webhook, or a token with the permission "Checks: read".'
)


class Survey(Struct, frozen=True):
    sha: str  # the one asked for, else the pull request's head
    facts: list[Fact]
    warning: str | None = None
    unseen: bool = False  # GitHub tells of a check that has not passed, and the token can't read it


async def survey(
    client: Client, repo: str, *, sha: str | None = None, pull_request: int | None = None, now: int
) -> Survey:
    """Raises a `RouseError` unless every list was read to its end, so a failure never reads as no checks."""
    fields.check_repo(repo)
    sha = sha and fields.check_sha(sha)
    found: list[Fact] = []
    unstable = False
    if pull_request:
        pull = await computed_pull(client, repo, pull_request)
        head = fields.shaped(SHA, pull, "head", "sha")
        moved = sha and head and head != sha and not await _is_catching_up(client, repo, head, sha)
        found += facts.of_pull(pull, left=sha if moved else None, asked=now)
        sha = sha or head
        unstable = sha == head and fields.text(pull, "mergeable_state") == "unstable"
    sha = fields.check_sha(sha or "")

    # Runs before their jobs: a run that reads as finished then has all its jobs in the next list.
    runs = await _workflow_runs(client, repo, sha)
    found += runs
    warning = None
    try:
        path = "/repos/{+repo}/commits/{sha}/check-runs?filter=all"
        async for check in client.pages(path, "Checks: read", "check_runs", repo=repo, sha=sha):
            found += facts.of_check_run(check)
    except Refused as refusal:
        if refusal.status != 403:
            raise
        warning = _NO_CHECKS_API
        for run in runs:
            found += await _jobs(client, repo, run)
    path = "/repos/{+repo}/commits/{sha}/status"
    async for status in client.pages(path, "Commit statuses: read", "statuses", repo=repo, sha=sha):
        found += facts.of_status(status, sha)
    all_green = all(fact.conclusion in GREEN for fact in found if isinstance(fact, Result))
    unseen = warning is not None and unstable and all_green
    return Survey(sha, [_dated(fact, now) for fact in found], warning, unseen)


async def get_pull(client: Client, repo: str, number: int) -> Json:
    return await client.get("/repos/{+repo}/pulls/{number}", "Pull requests: read", repo=repo, number=number)


async def computed_pull(client: Client, repo: str, number: int) -> Json:
    """Asking is what makes GitHub look for conflicts, so the first answer often doesn't know."""
    pull = await get_pull(client, repo, number)
    for pause in _COMPUTING:
        if fields.text(pull, "state") != "open" or fields.flag(pull, "mergeable") is not None:
            break
        await asyncio.sleep(pause)
        pull = await get_pull(client, repo, number)
    return pull


def _dated(fact: Fact, now: int) -> Fact:
    """CI that ended long ago has settled already."""
    return facts.heard(fact, min(now, fact.updated or now)) if isinstance(fact, Result) else fact


async def _is_catching_up(client: Client, repo: str, head: str, sha: str) -> bool:
    """For a moment after a push, a pull request still shows the commit before it."""
    # Past the first page, the reply leaves out the files.
    path = "/repos/{+repo}/compare/{head}...{sha}?per_page=1&page=2"
    return (
        fields.text(await client.get(path, "Contents: read", repo=repo, head=head, sha=sha), "status")
        == "ahead"
    )


async def _workflow_runs(client: Client, repo: str, sha: str) -> list[WorkflowRun]:
    path = "/repos/{+repo}/actions/runs?head_sha={sha}"
    runs = client.pages(path, "Actions: read", "workflow_runs", repo=repo, sha=sha)
    return [fact async for run in runs for fact in facts.of_workflow_run(run)]


async def _jobs(client: Client, repo: str, run: WorkflowRun) -> list[Fact]:
    """A job has the id, name and state of its check run."""
    place = {"check_suite": {"id": run.suite}, "app": {"slug": facts.ACTIONS_APP}}
    path = "/repos/{+repo}/actions/runs/{run}/jobs"
    jobs = client.pages(path, "Actions: read", "jobs", repo=repo, run=run.id)
    return [fact async for job in jobs for fact in facts.of_check_run(job | place)]
