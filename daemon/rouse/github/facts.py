"""What is known of a commit's CI and of a pull request. Webhooks and REST give the same facts.

A store keeps one row for each repository, `scope` and `key`, and folds news into it with `merge`.
"""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from rouse.core.values import Json, encode
from rouse.github import fields
from rouse.github.fields import SHA, URL, WORD

ACTIONS_APP = "github-actions"


class Result(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    """One piece of a commit's CI."""

    sha: str
    id: int
    name: str
    conclusion: str | None = None  # None while unfinished
    url: str | None = None
    updated: int = 0  # by GitHub's clock
    seen: int = 0  # when this was first news

    @property
    def scope(self) -> str:
        return f"@{self.sha}"

    @property
    def rank(self) -> tuple[int, ...]:
        return (self.conclusion is not None, self.updated)


class CheckRun(Result, frozen=True, kw_only=True, tag="check_run"):
    app: int = 0
    suite: int = 0
    job: bool = False  # of GitHub Actions, where its id is also the job's

    @property
    def key(self) -> str:
        return f"check_run:{self.id}"


class WorkflowRun(Result, frozen=True, kw_only=True, tag="workflow_run"):
    workflow: int = 0
    trigger: str = ""
    suite: int = 0
    attempt: int = 1
    started: int = 0  # this attempt, by GitHub's clock

    @property
    def key(self) -> str:
        return f"workflow_run:{self.id}"

    @property
    def rank(self) -> tuple[int, ...]:
        # A run that awaits approval reads as finished, and then starts under the same attempt.
        finished = self.conclusion not in (None, "action_required")
        return (self.attempt, finished, self.updated)


class Status(Result, frozen=True, kw_only=True, tag="status"):
    @property
    def key(self) -> str:
        return f"status:{self.name.lower()}"

    @property
    def rank(self) -> tuple[int, ...]:
        return (self.id,)


class OfPull(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    number: int
    sha: str
    updated: int = 0

    @property
    def scope(self) -> str:
        return f"#{self.number}"


class Pull(OfPull, frozen=True, kw_only=True, tag="pull"):
    """A pull request's state. `sha` is its head."""

    closed: bool = False
    merged: bool = False

    @property
    def key(self) -> str:
        return "pull"

    @property
    def rank(self) -> tuple[int, ...]:
        return (self.merged, self.updated, self.closed)


class Head(OfPull, frozen=True, kw_only=True, tag="head"):
    """The commit was the head at that time, or then `left` it.

    This tells a head that has moved on from news of a push that has not arrived yet.
    """

    left: bool = False

    @property
    def key(self) -> str:
        return f"head:{self.sha}"

    @property
    def rank(self) -> tuple[int, ...]:
        return (self.updated, self.left)


class Mergeable(OfPull, frozen=True, kw_only=True, tag="mergeable"):
    mergeable: bool

    @property
    def key(self) -> str:
        return f"mergeable:{self.sha}"

    @property
    def rank(self) -> tuple[int, ...]:
        return (self.updated, not self.mergeable)


type Fact = CheckRun | WorkflowRun | Status | Pull | Head | Mergeable

decode_fact = msgspec.json.Decoder[Fact](Fact).decode


def merge(old: Fact, new: Fact) -> Fact:
    """The later of two facts with one key: commutative, associative and idempotent."""
    return max(old, new, key=_order)


def _order(fact: Fact) -> tuple[tuple[int, ...], bytes, int]:
    if isinstance(fact, Result):
        # Hearing the same thing again is no news.
        return (fact.rank, encode(heard(fact, 0)), -fact.seen)
    return (fact.rank, encode(fact), 0)


def heard(fact: Fact, now: int) -> Fact:
    return msgspec.structs.replace(fact, seen=now) if isinstance(fact, Result) else fact


def _conclusion(run: Json) -> str | None:
    # The status decides: a delivery's action may disagree with it.
    if fields.text(run, "status") != "completed":
        return None
    return fields.shaped(WORD, run, "conclusion") or "unknown"


def of_check_run(run: Json) -> Iterator[Fact]:
    if (sha := fields.shaped(SHA, run, "head_sha")) and (run_id := fields.number(run, "id")):
        yield CheckRun(
            sha=sha,
            id=run_id,
            name=fields.name(run, "name") or "unnamed",
            conclusion=_conclusion(run),
            url=fields.shaped(URL, run, "html_url"),
            updated=fields.instant(run, "completed_at", "started_at"),
            app=fields.number(run, "app", "id") or 0,
            suite=fields.number(run, "check_suite", "id") or 0,
            job=fields.text(run, "app", "slug") == ACTIONS_APP,
        )


def of_workflow_run(run: Json) -> Iterator[WorkflowRun]:
    if (sha := fields.shaped(SHA, run, "head_sha")) and (run_id := fields.number(run, "id")):
        yield WorkflowRun(
            sha=sha,
            id=run_id,
            name=fields.name(run, "name") or fields.name(run, "path") or "unnamed",
            conclusion=_conclusion(run),
            url=fields.shaped(URL, run, "html_url"),
            updated=fields.instant(run, "updated_at"),
            workflow=fields.number(run, "workflow_id") or run_id,
            trigger=fields.shaped(WORD, run, "event") or "",
            suite=fields.number(run, "check_suite_id") or 0,
            attempt=fields.number(run, "run_attempt") or 1,
            started=fields.instant(run, "run_started_at"),
        )


def of_status(status: Json, sha: str | None) -> Iterator[Fact]:
    if sha and (status_id := fields.number(status, "id")):
        state = fields.shaped(WORD, status, "state") or "unknown"
        yield Status(
            sha=sha,
            id=status_id,
            name=fields.name(status, "context") or "default",
            conclusion=None if state == "pending" else state,
            url=fields.shaped(URL, status, "target_url"),
            updated=fields.instant(status, "updated_at"),
        )


def of_pull(pull: Json, left: str | None = None, asked: int = 0) -> Iterator[Fact]:
    """`left` is a commit that is no longer the head. `asked` is when REST gave this."""
    number, sha = fields.number(pull, "number"), fields.shaped(SHA, pull, "head", "sha")
    if not (number and sha):
        return
    updated = fields.instant(pull, "updated_at")
    merged = bool(fields.flag(pull, "merged") or fields.text(pull, "merged_at"))
    closed = merged or fields.text(pull, "state") == "closed"
    yield Pull(number=number, sha=sha, updated=updated, closed=closed, merged=merged)
    yield Head(number=number, sha=sha, updated=updated)
    if left and left != sha:
        yield Head(number=number, sha=left, updated=updated, left=True)
    if (mergeable := fields.flag(pull, "mergeable")) is not None:
        # A moving base changes this without touching `updated_at`.
        yield Mergeable(number=number, sha=sha, updated=max(updated, asked), mergeable=mergeable)
