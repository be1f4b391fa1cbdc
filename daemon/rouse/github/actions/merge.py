"""`github/merge`: merges one named commit of a pull request, or nothing."""

import re
from typing import Literal

from rouse.core.errors import Unavailable
from rouse.core.jobs import Report
from rouse.core.values import Json
from rouse.github import fields
from rouse.github.actions.call import Arguments, Call, Number
from rouse.github.client import Refused
from rouse.github.survey import computed_pull, get_pull

_METHODS = {"merge": "allow_merge_commit", "squash": "allow_squash_merge", "rebase": "allow_rebase_merge"}
_WRONG_METHOD = re.compile("are not allowed|must not contain merge commits")
# By `mergeable_state`. Given an administrator's token, GitHub would merge these all the same.
_AGAINST_THE_RULES = {
    "blocked": "its base's rules ask for more, such as a review or a check",
    "behind": "its base's rules want the branch brought up to date",
}


class Merge(Arguments, frozen=True, kw_only=True):
    number: Number
    sha: str
    method: Literal["merge", "squash", "rebase"] | None = None


async def merge(call: Call, given: Merge) -> Report:
    sha = fields.check_sha(given.sha)
    return await call.persist(lambda: _merge(call, given, sha))


async def _merge(call: Call, given: Merge, sha: str) -> Report:
    name = f"{call.repo}#{given.number}"
    pull = await computed_pull(call.client, call.repo, given.number)
    if ended := _ended(pull, name, sha) or _held_back(pull, name, sha):
        return ended
    methods = [given.method] if given.method else await _allowed_methods(call)
    try:
        merged = await _put(call, given.number, sha, *methods)
    except Refused as refusal:
        if refusal.status == 409:
            return _moved(name, sha)
        if refusal.status != 405:
            raise
        if refusal.said.startswith(("Base branch was modified", "Merge already in progress")):
            raise Unavailable(f"{name} can't be merged yet ({refusal.said}).") from None
        return _ended(await get_pull(call.client, call.repo, given.number), name, sha) or Report(
            outcome="not_mergeable",
            error=f"{name} can't be merged ({refusal.said}). Look at its conflicts and the branch's rules.",
        )
    return Report(outcome="success", result={"sha": fields.text(merged, "sha")})


async def _put(call: Call, number: int, sha: str, method: str, *others: str) -> Json:
    """A branch's rules, such as linear history, can forbid a method that the repository allows."""
    request = {"sha": sha, "merge_method": method}
    try:
        return await call.send("PUT", "/pulls/{number}/merge", "Contents: write", request, number=number)
    except Refused as refusal:
        if not (others and refusal.status == 405 and _WRONG_METHOD.search(refusal.said)):
            raise
    return await _put(call, number, sha, *others)


def _ended(pull: Json, name: str, sha: str) -> Report | None:
    if fields.text(pull, "state") != "closed":
        return None
    if not fields.flag(pull, "merged"):
        return Report(outcome="not_mergeable", error=f"{name} is closed. Reopen it, then retry.")
    if fields.text(pull, "head", "sha") != sha:
        return _moved(name, sha)
    return Report(outcome="success", result={"sha": fields.text(pull, "merge_commit_sha")})


def _held_back(pull: Json, name: str, sha: str) -> Report | None:
    if fields.text(pull, "head", "sha") != sha:
        return _moved(name, sha)
    if fields.flag(pull, "mergeable") is None:
        raise Unavailable(f"GitHub has not worked out whether {name} can be merged.")
    if why := _AGAINST_THE_RULES.get(fields.text(pull, "mergeable_state")):
        error = f"{name} was not merged: {why}. Meet them on GitHub and retry, or merge it by hand."
        return Report(outcome="not_mergeable", error=error)
    return None


def _moved(name: str, sha: str) -> Report:
    return Report(
        outcome="head_moved", error=f"The head of {name} is not {sha[:12]}, so Rouse merged nothing."
    )


async def _allowed_methods(call: Call) -> list[str]:
    repository = await call.get("", "Metadata: read")
    return [name for name, key in _METHODS.items() if fields.flag(repository, key)] or list(_METHODS)
