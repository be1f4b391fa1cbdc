"""Whose word counts. It is decided from the payload and `github.trusted` alone."""

import hashlib
import re
from collections.abc import Collection

from rouse.core.values import Json
from rouse.github import fields

_INSIDERS = ("OWNER", "MEMBER", "COLLABORATOR")

# Events that only someone with rights on the repository can cause.
_NEED_RIGHTS = frozenset(
    {"push", "create", "delete", "release", "workflow_dispatch", "repository_dispatch", "merge_group"}
    | {"label", "milestone", "deployment_review", "branch_protection_rule", "deploy_key", "repository"}
)
# What needs rights when done to someone else's issue, pull request or discussion.
_TRIAGE = frozenset(
    {"labeled", "unlabeled", "assigned", "unassigned", "milestoned", "demilestoned", "locked", "unlocked"}
    | {"pinned", "unpinned", "typed", "untyped", "review_requested", "ready_for_review", "converted_to_draft"}
)
# Anyone can start a workflow in the other ways: by a comment, a star or a fork.
_OWN_TRIGGERS = frozenset(
    {"push", "pull_request", "schedule", "workflow_dispatch", "repository_dispatch", "merge_group", "release"}
)

# On a last line of its own, so that a reply which quotes Rouse is not taken for Rouse's.
_MARKER = re.compile(r"\n<!-- rouse:[0-9a-f]{32} -->\s*\Z")


def marker(key: str) -> str:
    """The hidden end of a comment that Rouse writes. It also lets a repeat find the comment."""
    return f"\n\n<!-- rouse:{hashlib.blake2b(key.encode(), digest_size=16).hexdigest()} -->"


def is_own(body: str) -> bool:
    return _MARKER.search(body[-100:]) is not None


def is_listed(user: Json, trusted: Collection[str]) -> bool:
    login = fields.text(user, "login").lower()
    return bool(login) and any(login == entry.lower() for entry in trusted)


def _is_person(user: Json) -> bool:
    login = fields.text(user, "login")
    return bool(login) and fields.text(user, "type") == "User" and not login.endswith("[bot]")


def trusts_author(written: Json, trusted: Collection[str]) -> bool:
    """Of an issue, pull request, comment or review."""
    user = fields.at(written, "user")
    return is_listed(user, trusted) or (
        _is_person(user) and fields.text(written, "author_association") in _INSIDERS
    )


def trusts_sender(kind: str, payload: Json, fork: bool | None, trusted: Collection[str]) -> bool:
    """`fork` is whether the commit is a fork's, and None where the payload doesn't tell."""
    sender = fields.at(payload, "sender")
    is_ci = kind in ("check_run", "check_suite", "workflow_run", "workflow_job", "status")
    if is_ci and fork:
        return False
    if is_listed(sender, trusted):
        return True
    if not _is_person(sender):
        return False
    if kind == "workflow_run":
        trigger, branch = fields.text(payload, kind, "event"), fields.text(payload, kind, "head_branch")
        # Anyone can open a pull request from the default branch, whose CI then looks like that branch's.
        posing = trigger == "pull_request" and branch == fields.text(payload, "repository", "default_branch")
        return fork is False and trigger in _OWN_TRIGGERS and not posing
    if is_ci:
        return fork is False
    if kind in ("deployment", "deployment_status"):
        # Actions deploys in the name of whoever started the workflow.
        return fields.at(payload, kind, "performed_via_github_app") is None
    if kind in _NEED_RIGHTS:
        return True
    return _trusts_in_thread(kind, payload, fork)


def _trusts_in_thread(kind: str, payload: Json, fork: bool | None) -> bool:
    parts = (fields.at(payload, key) for key in ("comment", "review", "pull_request", "issue", "discussion"))
    written = next((part for part in parts if isinstance(part, dict)), None)
    author = fields.text(written, "user", "login")
    action = fields.text(payload, "action")
    if kind == "pull_request" and (
        (action == "closed" and fields.flag(written, "merged")) or (action == "synchronize" and fork is False)
    ):
        return True
    if author == fields.text(payload, "sender", "login"):
        # Not by `_TRIAGE`: an issue form applies its labels in the author's name.
        return trusts_author(written, ())
    if not author or kind not in ("issues", "pull_request", "discussion"):
        return False
    # Whoever can write to a fork can close its pull request, by deleting the branch.
    return action in _TRIAGE or (action in ("closed", "reopened") and not fork)
