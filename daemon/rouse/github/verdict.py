"""The verdict on all CI of one commit: a pure function of the facts, whatever order they came in."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from fnmatch import fnmatchcase

from msgspec import Struct

from rouse.core.limits import MINUTE, SECOND
from rouse.core.values import Json
from rouse.github.facts import (
    CheckRun,
    Fact,
    Head,
    Mergeable,
    OfPull,
    Pull,
    Result,
    Status,
    WorkflowRun,
    decode_fact,
    merge,
)

__all__ = ["Fact", "Question", "Verdict", "decode_fact", "failures", "judge", "merge"]

GREEN = ("success", "neutral", "skipped")
NO_CHECKS_AFTER = 10 * MINUTE
_MAX_LISTED = 100


class Question(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """With no `sha`, the pull request's head is judged. Pin the first `Verdict.sha` that comes back."""

    began: int
    sha: str | None = None
    pull_request: int | None = None
    require: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    settle: int = 30 * SECOND


class Verdict(Struct, frozen=True, kw_only=True):
    outcome: str | None  # None: keep waiting
    reason: str  # names no check that the workflow didn't name, so it is fit for a prompt
    sha: str | None
    pull_request: int | None
    done: int = 0
    total: int = 0
    failed: tuple[Result, ...] = ()
    changes_at: int | None = None  # when the outcome could change with no news

    @property
    def rests_on_silence(self) -> bool:
        """A lost webhook could make it wrong. With a token, give it only after a survey that worked."""
        return self.outcome in ("success", "no_checks")

    @property
    def result(self) -> dict[str, Json]:
        return {
            "sha": self.sha,
            "pull_request": self.pull_request,
            "total": self.total,
            "failed": [
                {"name": check.name, "conclusion": check.conclusion, "url": check.url}
                for check in self.failed[:_MAX_LISTED]
            ],
            "reason": self.reason,
        }


class _Answer(Struct, frozen=True):
    outcome: str | None
    reason: str
    changes_at: int | None = None


def judge(facts: Iterable[Fact], question: Question, now: int) -> Verdict:
    """`facts` are of one repository. They may repeat, and may be of other commits too."""
    known = _merged(facts)
    about_pull = [f for f in known if isinstance(f, OfPull) and f.number == question.pull_request]
    pull = next((fact for fact in about_pull if isinstance(fact, Pull)), None)
    sha = question.sha or (pull.sha if pull else None)
    standing = _Standing([fact for fact in known if fact.sha == sha], question)
    answer = _of_pull(pull, [f for f in about_pull if f.sha == sha]) or _of_checks(standing, question, now)
    if sha is None:
        reason = "The pull request's head is not known. Give sha, or set github.token_file."
        answer = _Answer(answer.outcome, reason, answer.changes_at)
    return Verdict(
        outcome=answer.outcome,
        reason=answer.reason,
        changes_at=answer.changes_at,
        sha=sha,
        pull_request=question.pull_request,
        done=standing.done,
        total=len(standing.results),
        failed=standing.failed,
    )


def failures(facts: Iterable[Fact]) -> tuple[Result, ...]:
    """What stands finished and not green among one commit's facts."""
    return _Standing(_merged(facts), Question(began=0)).failed


def _merged(facts: Iterable[Fact]) -> list[Fact]:
    rows: dict[tuple[str, str], Fact] = {}
    for fact in facts:
        key = (fact.scope, fact.key)
        rows[key] = merge(rows[key], fact) if key in rows else fact
    return list(rows.values())


def _of_pull(pull: Pull | None, of_commit: list[OfPull]) -> _Answer | None:
    if pull is None:
        return None
    if pull.closed:
        return _Answer("closed", f"The pull request was {'merged' if pull.merged else 'closed'}.")
    for fact in of_commit:
        if isinstance(fact, Head) and (fact.left or (fact.sha != pull.sha and fact.updated < pull.updated)):
            return _Answer("head_moved", "The pull request has another head now.")
    if any(isinstance(fact, Mergeable) and not fact.mergeable for fact in of_commit):
        return _Answer("conflict", "The pull request conflicts with its base, so its CI may never start.")
    return None


def _is_red(result: Result) -> bool:
    return result.conclusion is not None and result.conclusion not in GREEN


def _newest[R: Result](results: Iterable[R], slot: Callable[[R], Hashable]) -> list[R]:
    newest: dict[Hashable, R] = {}
    for result in results:
        if result.id >= newest.setdefault(slot(result), result).id:
            newest[slot(result)] = result
    return list(newest.values())


def _current(runs: list[WorkflowRun]) -> list[WorkflowRun]:
    """A label or an edit can start a workflow again with every job skipped, which disproves nothing."""
    ran = {(run.workflow, run.trigger) for run in runs if run.conclusion != "skipped"}
    return _newest(
        (run for run in runs if run.conclusion != "skipped" or (run.workflow, run.trigger) not in ran),
        lambda run: (run.workflow, run.trigger),
    )


class _Standing:
    """The results that count, once those that were replaced or are ignored have been dropped."""

    def __init__(self, facts: list[Fact], question: Question) -> None:
        self._question = question
        self._required = set(question.require)
        every_run = [fact for fact in facts if isinstance(fact, WorkflowRun)]
        suites = {run.suite for run in every_run if run.suite}
        # Workflows may give their jobs the same names, so a job is known by its suite.
        checks = _newest(
            (fact for fact in facts if isinstance(fact, CheckRun)),
            lambda check: (
                (check.name, check.suite, 0)
                if check.job or check.suite in suites
                else (check.name, 0, check.app)
            ),
        )
        jobs = defaultdict[int, list[CheckRun]](list)
        others: list[Result] = [fact for fact in facts if isinstance(fact, Status)]
        for check in checks:
            if check.suite in suites:
                jobs[check.suite].append(check)
            else:
                others.append(check)

        self.results = [result for result in others if self._counts(result)]
        runs = _current(every_run)
        for run in runs:
            self.results += self._of_run(run, jobs.get(run.suite, []))
        heard = [*self.results, *filter(self._counts, runs)]
        self.last_news = max((result.seen for result in heard), default=0)
        self.missing = sorted(self._required - {result.name for result in heard})
        self.done = sum(result.conclusion is not None for result in self.results)
        self.failed = tuple(sorted(filter(_is_red, self.results), key=lambda r: (r.name, r.id, r.url or "")))

    def _counts(self, result: Result) -> bool:
        name = result.name
        return name in self._required or not any(fnmatchcase(name, glob) for glob in self._question.ignore)

    def _of_run(self, run: WorkflowRun, jobs: list[CheckRun]) -> list[Result]:
        if run.attempt > 1 and not _is_red(run):
            # What failed before this attempt began is being repeated, though its successor may not show yet.
            jobs = [job for job in jobs if job.conclusion in GREEN or not 0 < job.updated < run.started]
        if not self._counts(run):
            return [job for job in jobs if job.name in self._required]
        counted: list[Result] = [job for job in jobs if self._counts(job)]
        if run.conclusion is None:
            spoken_for = any(job.conclusion is None for job in counted)
        elif run.conclusion in GREEN:
            spoken_for = bool(jobs)
        else:
            # A failure that shows only as cancelled jobs is still a failure.
            alike = run.conclusion == "cancelled"
            spoken_for = any(_is_red(job) and (alike or job.conclusion != "cancelled") for job in jobs)
        return counted if spoken_for else [*counted, run]


def _of_checks(standing: _Standing, question: Question, now: int) -> _Answer:
    total = len(standing.results)
    if not total:
        if now < (due := question.began + NO_CHECKS_AFTER):
            return _Answer(None, "No check has appeared yet.", due)
        return _Answer(
            "no_checks",
            "No check appeared in 10 minutes. See that CI runs on this branch, and that the webhook sends "
            "check runs, workflow runs and statuses.",
        )
    if standing.done < total:
        return _Answer(None, f"{standing.done} of {total} checks have finished.")
    answer = _conclude(standing.failed, total)
    if standing.missing:
        waiting = f"Required, and not seen yet: {', '.join(standing.missing)[:500]}."
        if answer.outcome == "success":
            return _Answer(None, waiting)
        # What went wrong may be why the rest will never start.
        quiet = question.settle if answer.outcome == "needs_approval" else NO_CHECKS_AFTER
    elif question.require:
        return answer
    else:
        waiting, quiet = f"{total} of {total} checks have finished, and more may appear.", question.settle
    due = standing.last_news + quiet
    return answer if now >= due else _Answer(None, waiting, due)


def _conclude(failed: tuple[Result, ...], total: int) -> _Answer:
    conclusions = {result.conclusion for result in failed}
    if conclusions - {"cancelled", "action_required"}:
        return _Answer("failure", f"{len(failed)} of {total} checks did not pass.")
    if "action_required" in conclusions:
        return _Answer("needs_approval", "CI needs a maintainer's approval on GitHub.")
    if conclusions:
        return _Answer("cancelled", f"{len(failed)} of {total} checks were cancelled.")
    return _Answer("success", f"{total} of {total} checks passed.")
