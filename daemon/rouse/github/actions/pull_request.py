"""`github/pull-request`: commits the workspace, pushes it, and opens or updates the pull request."""

import asyncio
import re

from msgspec.structs import replace

from rouse.core.errors import Invalid, RouseError, Unavailable
from rouse.core.jobs import Report
from rouse.core.values import Json
from rouse.github import fields
from rouse.github.actions.call import BODY_CHARS, Arguments, Call, Text, shorten
from rouse.github.checkout import github_repo, is_fork
from rouse.github.client import Refused
from rouse.github.survey import get_pull
from rouse.processes.git import GitFailed, Remote
from rouse.processes.workspace_bundle import bundling, take_bundle
from rouse.processes.workspaces import Clone

_WRITE = "Pull requests: write"
_TITLE_CHARS = 256
_LAG = (
    0.1,
    0.4,
    1.0,
    2.0,
    4.0,
    8.0,
)  # seconds between looks at a pull request that doesn't show the push yet
_DENIED = re.compile(r"\[remote rejected\]|returned error: 403|HTTP 403")
_RACED = re.compile(r"\(stale info\)|cannot lock ref|failed to update ref")


class Propose(Arguments, frozen=True, kw_only=True):
    title: Text
    body: str | None = None
    draft: bool | None = None


class _NotWritable(RouseError):
    pass


async def propose(call: Call, given: Propose) -> Report:
    workspace, workspaces = call.order.workspace, call.checkouts.workspaces
    if (
        not workspace
        or (github_repo(call.checkouts.config, workspace.repo) or "").lower() != call.repo.lower()
    ):
        raise Invalid(
            f"github/pull-request pushes the run's workspace. Add `workspace: {{repo: {call.repo}}}`."
        )
    clone = call.checkouts.ready(call.order.run) or await call.persist(
        lambda: call.checkouts.prepare(call.order, workspace)
    )
    title = " ".join(given.title.replace("\0", " ").split())[:_TITLE_CHARS]
    await _bundle(call, clone, title)

    mirror = workspaces.mirror(clone.url)
    head = await call.persist(lambda: take_bundle(workspaces.path(clone.run), mirror))
    if (
        head is None
        or (head == clone.delivered and clone.delivered_by != call.order.visit_id)
        or (not (clone.pushed or clone.pull_request) and await mirror.same_files(head, clone.start))
    ):
        return Report(
            outcome="no_changes", error="The workspace has no new changes. See what the steps before did."
        )
    try:
        return await call.persist(lambda: _deliver(call, replace(given, title=title), head))
    except _NotWritable as error:
        return Report(outcome="not_writable", error=str(error))


async def _bundle(call: Call, clone: Clone, message: str) -> None:
    order = replace(call.order, job=bundling(clone, message), schema=None, confined=True)
    workdir = call.checkouts.workspaces.workdir(clone)
    report = await call.processes.perform(order, call.stop, workdir)
    boot = call.processes.boot
    if (report.outcome == "lost" or order.boot not in ("", boot)) and not call.stop.is_set():
        # Unlike a user's command, this one is safe to repeat. A power cut may have kept its result alone.
        again = replace(order, step=f"{order.step}+{boot}", boot=boot)
        report = await call.processes.perform(again, call.stop, workdir)
    if report.outcome != "success":
        said = fields.text(report.result, "summary")
        raise RouseError(f"The workspace could not be committed. {report.error or ''}\n{said}".strip())


async def _deliver(call: Call, given: Propose, head: str) -> Report:
    workspaces = call.checkouts.workspaces
    clone = workspaces.load(call.order.run)
    assert clone
    pull = await _find(call, clone)
    if fields.text(pull, "state") == "closed":
        if not (fields.text(pull, "merged_at") and fields.text(pull, "head", "sha") == head):
            raise _NotWritable(
                f"{fields.text(pull, 'html_url')} is closed. Reopen it and retry, or start a new run."
            )
    else:
        clone = await _push(call, clone, _destination(call, clone, pull), head, exists=pull is not None)
        pull = await _describe(call, clone, pull, given)
        await _await_push(call, pull, head)
    number, url = fields.number(pull, "number"), fields.text(pull, "html_url")
    await workspaces.save(
        replace(clone, delivered=head, delivered_by=call.order.visit_id, delivered_to=number)
    )
    return Report(
        outcome="success", result={"number": number, "sha": head, "url": url, "branch": clone.branch}
    )


async def _find(call: Call, clone: Clone) -> Json:
    if clone.pull_request:
        return await get_pull(call.client, call.repo, clone.pull_request)
    head = f"{call.repo.partition('/')[0]}:{clone.branch}"
    listed = call.pages("/pulls?state=all&head={head}", "Pull requests: read", head=head)
    # GitHub ignores a `head` that it can't resolve, and then lists every pull request.
    pulls = [
        pull
        async for pull in listed
        if fields.text(pull, "head", "ref") == clone.branch and not is_fork(pull)
    ]
    if not pulls and clone.delivered_to:  # the repository has another owner now, or the list lags
        return await get_pull(call.client, call.repo, clone.delivered_to)
    return min(pulls, key=lambda pull: fields.text(pull, "state") != "open", default=None)


def _destination(call: Call, clone: Clone, pull: Json) -> Remote:
    if not clone.pull_request:
        return call.checkouts.remote(call.repo)
    repo = fields.shaped(fields.REPO, pull, "head", "repo", "full_name")
    if not repo:
        raise _NotWritable("The pull request's fork was deleted, so there is nowhere to push.")
    if not is_fork(pull) and clone.branch == fields.text(pull, "base", "repo", "default_branch"):
        # Anyone can open a pull request from the default branch into another.
        raise _NotWritable(
            "The pull request's head is the default branch. Rouse changes that only by a merge."
        )
    return call.checkouts.remote(repo)


async def _push(call: Call, clone: Clone, remote: Remote, head: str, exists: bool) -> Clone:
    """The run may rewrite its own commits, and nobody else's."""
    mirror = call.checkouts.workspaces.mirror(clone.url)
    try:
        tip = await mirror.fetch(remote, f"refs/heads/{clone.branch}")
        if tip == head:
            return clone
        if tip is None and exists:
            raise _NotWritable("The pull request's branch was deleted. Restore it and retry.")
        floor = clone.floor if tip is None or tip in clone.pushed else tip
        if floor and not await mirror.contains(head, floor):
            raise _NotWritable(
                f"The branch has commits by others that the workspace lacks ({floor[:12]}), and Rouse won't "
                "overwrite them. Start a new run on the pull request."
            )
        clone = replace(clone, floor=floor, pushed=tuple(dict.fromkeys((*clone.pushed, head))))
        await call.checkouts.workspaces.save(clone)
        await mirror.push(remote, head, clone.branch, tip)
    except GitFailed as error:
        if _RACED.search(str(error)):
            raise Unavailable("The branch moved during the push.") from None
        kind = _NotWritable if _DENIED.search(str(error)) else GitFailed
        raise kind(
            f'The push to {remote.url} failed. The token needs the permission "Contents: write", and '
            '"Workflows: write" to change .github/workflows. A fork must allow edits by maintainers.\n'
            f"{error}"
        ) from None
    return clone


async def _describe(call: Call, clone: Clone, pull: Json, given: Propose) -> Json:
    if clone.pull_request:  # someone else's, whose words stay as they are
        return pull
    words = {"title": given.title} | ({} if given.body is None else {"body": shorten(given.body, BODY_CHARS)})
    if pull is None:
        request = words | {"head": clone.branch, "base": clone.base, "draft": bool(given.draft)}
        try:
            return await call.send("POST", "/pulls", _WRITE, request)
        except Refused as refusal:
            if "A pull request already exists" not in refusal.said:
                raise
            raise Unavailable("The pull request exists, but GitHub doesn't list it yet.") from None
    if all(fields.text(pull, key) == value for key, value in words.items()):
        return pull
    return await call.send("PATCH", "/pulls/{number}", _WRITE, words, number=fields.number(pull, "number"))


async def _await_push(call: Call, pull: Json, head: str) -> None:
    """A pull request shows a push a moment late, and the next step would think that its head had moved."""
    for pause in _LAG:
        if fields.text(pull, "head", "sha") == head:
            return
        await asyncio.sleep(pause)
        pull = await get_pull(call.client, call.repo, fields.number(pull, "number") or 0)
