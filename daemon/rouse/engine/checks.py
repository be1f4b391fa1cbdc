"""`wait: {checks}`: keeps a stored watch for each, and gives it the verdict on the stored facts."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from rouse.config import Config
from rouse.core import records, stimuli
from rouse.core.decide import Decision
from rouse.core.errors import Invalid, RouseError, Unavailable
from rouse.core.limits import MINUTE, SECOND
from rouse.core.run import Run
from rouse.core.schedule import CHECKS_GRACE
from rouse.core.subscriptions import ForChecks
from rouse.core.times import format_duration
from rouse.core.values import Json, encode
from rouse.engine.alarms import Scheduler
from rouse.engine.batch import Batch, Observer
from rouse.engine.clock import Clock
from rouse.engine.link import Link
from rouse.engine.surveyor import Surveyor
from rouse.engine.writer import Writer
from rouse.github import fields
from rouse.github.checkout import github_repo
from rouse.github.client import RateLimited
from rouse.github.facts import OfPull, Result, WorkflowRun
from rouse.github.survey import Survey
from rouse.github.verdict import Fact, Question, Verdict, decode_fact, judge, merge
from rouse.processes.workspace_remote import github_url
from rouse.store import checks as stored
from rouse.store import events as stored_events
from rouse.store.checks import Target, Watch
from rouse.store.events import Effect

REFUSED = "refused"
"""The outcome where CI can't be seen at all. It isn't `failure`, which would send for a fixing agent."""

_AT_ONCE = 50
_READ_AHEAD = 200
_MOST_REFUSALS = 3  # what was made a moment ago may still be a 404
_FIRST_RETRY = SECOND
_POLL = {True: (10 * SECOND, 2 * MINUTE), False: (2 * SECOND, 30 * SECOND)}  # with webhooks, and without
_LAST_WORD = CHECKS_GRACE * 2 // 3
# Judging reads every fact of a commit, so a large one rests in proportion before news is judged again.
_FEW_FACTS = 30
_REST_PER_FACT = 10
_MOST_HURRIES = 10

_DEAF = "Rouse has no way to hear of CI. Set github.token_file, github.webhook_secret_file or both."
_UNSEEN = (
    "GitHub says that a check has not passed, and the token can't read it. "
    "Set up the webhook, or use a token that can read the Checks API."
)

type _Known = dict[tuple[str, str], list[Fact]]


def merge_stored(old: str, new: str) -> str:
    return encode(merge(decode_fact(old), decode_fact(new))).decode()


def waits_of(run: Run, step: str) -> Iterator[tuple[str, ForChecks]]:
    subscriptions = run.step(step).subscriptions or {}
    return ((entry, each) for entry, each in subscriptions.items() if isinstance(each, ForChecks))


class Checks(Observer):
    def __init__(self, clock: Clock, writer: Writer, link: Link) -> None:
        self._link = link
        self.scheduler = Scheduler(clock, partial(writer.insist, self._pass))
        self.surveyor = Surveyor(clock, writer, link, self._surveyed)
        self.coming: dict[
            str, tuple[str, str]
        ] = {}  # the repository and commit of each delivery in the inbox
        self._unwatched = WeakKeyDictionary[Batch, set[tuple[str, str]]]()

    async def look_again(self, batch: Batch) -> None:
        """After a start or a reload: webhooks may have been lost, and the token may be another."""
        await (stored.ask_all if self._link.rest else stored.stop_asking)(batch.tx, batch.now)
        self._expect(batch, batch.now, batch.now)

    def on_decision(self, batch: Batch, before: Run | None, decision: Decision) -> None:
        steps: dict[str, None] = {}
        for record in decision.records:
            if isinstance(record, records.Subscribed):
                if any(isinstance(each, ForChecks) for each in record.subscriptions.values()):
                    steps[record.step] = None
            elif (
                isinstance(record, records.VisitEnded | records.Stopped | records.Deferred)
                and before
                and any(waits_of(before, record.step))
            ):
                steps[record.step] = None
        for step in steps:
            batch.later(partial(self._align, batch, decision.run.id, step), first=True)

    async def _align(self, batch: Batch, run_id: str, step: str) -> None:
        """Makes a step's watches those of the wait that it has now, if any."""
        await stored.drop_watches(batch.tx, run_id, step)
        run = batch.held[run_id].run
        state = run.step(step)
        for entry, wanted in waits_of(run, step):
            watch = Watch(
                run=run_id,
                step=step,
                entry=entry,
                visit=state.visit,
                attempt=state.attempt,
                wanted=wanted,
                target=Target("", "", 0),
                began=batch.now,
                deadline=state.deadline or run.deadline,
                due=batch.now,
                ask_at=batch.now if self._link.rest else None,
            )
            try:
                watch.target = _target_of(batch.world.slots.config, wanted)
            except Invalid as error:
                await _refuse(batch, watch, str(error))
                return
            if await self._judge(batch, watch, {}):
                return

    async def hear(self, batch: Batch, repo: str, news: Sequence[Fact], seq: int) -> None:
        """Stores what one delivery tells, which is event `seq`, and judges the waits that it bears on."""
        db, first = batch.tx.unflushed, news[0]
        if isinstance(first, OfPull):
            watches = await stored.on_pull(db, repo, first.number)
        else:
            watches = await self._on_commit(batch, repo, first.sha)
        # What ran out before this was recorded comes first, however late its alarm is.
        watches = [w for w in watches if w.deadline >= batch.now or not await self._judge(batch, w, {})]
        await _store(batch, repo, news)
        known: _Known = {}
        for watch in watches:
            watch.news_at = batch.now
            watch.informed |= bool(watch.target.sha)
            if batch.now < watch.rests_until and not _hurries(watch, first):
                watch.due = min(watch.due, watch.rests_until)
                await self._keep(batch, watch)
            elif await self._judge(batch, watch, known) and (held := batch.held.get(watch.run)):
                woke = Effect("woke", held.run.workflow, watch.run, watch.step)
                await stored_events.add_effect(batch.tx, seq, woke)

    async def _on_commit(self, batch: Batch, repo: str, sha: str) -> list[Watch]:
        """Nobody waits for most commits, and one query finds that out for a whole batch."""
        db = batch.tx.unflushed
        if len(self.coming) > 1 and batch not in self._unwatched:
            commits = set(islice(self.coming.values(), _READ_AHEAD))
            self._unwatched[batch] = await stored.unwatched(db, commits)
        return [] if (repo, sha) in self._unwatched.get(batch, ()) else await stored.on_commit(db, repo, sha)

    async def _pass(self, batch: Batch) -> int | None:
        watches = await stored.next_due(batch.tx.unflushed, _AT_ONCE)
        known: _Known = {}
        for watch in watches:
            if watch.due <= batch.now:
                await self._judge(batch, watch, known)
        return watches[0].due if watches else None

    async def _surveyed(self, batch: Batch, target: Target, asked: int, answer: Survey | RouseError) -> None:
        if isinstance(answer, Survey):
            await _store(batch, target.repo, answer.facts)
        known: _Known = {}
        for watch in await stored.on_target(batch.tx, target):
            if watch.began > asked:
                continue  # the answer may be from before the push that it waits on
            watch.asked_at = asked
            soonest, latest = _POLL[self._link.webhooks]
            if isinstance(answer, Survey):
                watch.target = target._replace(sha=answer.sha)
                watch.informed, watch.problem, watch.failures, watch.refusals = True, None, 0, 0
                if answer.unseen and not watch.wanted.ignore:  # else it may be one that is ignored
                    watch.problem = _UNSEEN
                watch.ask_at = batch.now + min(max((batch.now - watch.began) // 4, soonest), latest)
            else:
                watch.informed |= self._link.webhooks
                watch.problem = str(answer)
                watch.refusals = 0 if isinstance(answer, Unavailable) else watch.refusals + 1
                delay = min(_FIRST_RETRY << min(watch.failures, 10), latest)
                watch.ask_at = batch.now + delay
                if isinstance(answer, RateLimited):
                    watch.ask_at = max(watch.ask_at, answer.until)
                watch.failures += 1
            # News that came during the survey may have brought more with it, whose webhook was lost.
            confirmed = isinstance(answer, Survey) and not watch.problem and watch.news_at <= asked
            await self._judge(batch, watch, known, confirmed=confirmed)

    async def _judge(self, batch: Batch, watch: Watch, known: _Known, *, confirmed: bool = False) -> bool:
        """Says whether the wait is over. `confirmed`: a survey has just been read to its end."""
        if not (self._link.rest or self._link.webhooks):
            return await _refuse(batch, watch, _DEAF)
        asks, now = self._link.rest is not None, batch.now
        if not asks:
            watch.informed, watch.problem, watch.refusals, watch.ask_at = True, None, 0, None
        as_of = min(watch.asked_at if confirmed else now, watch.deadline)
        verdict = await _verdict(batch, watch, known, as_of)
        watch.unfinished = verdict.total - verdict.done
        unconfirmed = asks and verdict.rests_on_silence and not confirmed
        if verdict.outcome and not unconfirmed:
            error = None if verdict.outcome == "success" else verdict.reason
            return await _end(batch, watch, verdict.outcome, verdict.result, error)
        if watch.refusals >= _MOST_REFUSALS:
            return await _refuse(batch, watch, watch.problem or "")
        counted = f"{verdict.done} of {verdict.total} checks have finished." if verdict.total else ""
        standing = " ".join(filter(None, (counted if unconfirmed else verdict.reason, watch.problem)))
        watch.due = min(verdict.changes_at or watch.deadline, watch.deadline)
        if now >= watch.deadline:
            answered = watch.asked_at >= watch.deadline and not (unconfirmed and not watch.problem)
            if not asks or answered or now >= watch.deadline + _LAST_WORD:
                waited = format_duration(watch.deadline - watch.began)
                error = f"Gave up after {waited}. {standing}".rstrip()
                return await _end(batch, watch, "timeout", verdict.result | {"reason": error}, error)
            watch.ask_at, watch.due = now, watch.deadline + _LAST_WORD
        elif unconfirmed and not watch.problem:  # after a problem, its own delay stands
            watch.ask_at = now
        if (note := standing.removesuffix(".")) and note != watch.note:
            watch.note = note
            await _tell(
                batch,
                watch,
                stimuli.Progressed(step=watch.step, visit=watch.visit, attempt=watch.attempt, note=note),
            )
        await self._keep(batch, watch)
        return False

    async def _keep(self, batch: Batch, watch: Watch) -> None:
        if (held := batch.held.get(watch.run)) and not _is_current(held.run, watch):
            return
        await stored.put_watch(batch.tx, watch)
        self._unwatched.get(batch, set()).discard((watch.target.repo, watch.target.sha))
        self._expect(batch, watch.due, watch.ask_at)

    def _expect(self, batch: Batch, due: int, ask_at: int | None) -> None:
        batch.after_commit.append(partial(self.scheduler.expect, due))
        batch.after_commit.append(partial(self.surveyor.scheduler.expect, ask_at))


def _hurries(watch: Watch, news: Fact) -> bool:
    """Whether this looks like the last news. It is a guess, so a wait gets only so many."""
    if not isinstance(news, Result):
        return False
    finished = news.conclusion is not None
    watch.unfinished += -1 if finished else 1
    last = finished and (watch.unfinished == 0 or isinstance(news, WorkflowRun))
    watch.hurried += last
    return last and watch.hurried <= _MOST_HURRIES


def _is_current(run: Run, watch: Watch) -> bool:
    state = run.step(watch.step)
    return (state.visit, state.attempt) == (watch.visit, watch.attempt) and bool(state.subscriptions)


def _target_of(config: Config, wanted: ForChecks) -> Target:
    host = re.escape(urlsplit(github_url(config.github.api_url)).hostname or "")
    by_ssh = re.fullmatch(
        rf"(?:ssh://)?[\w.-]+@{host}(?::\d+/|[:/])(.+?)(?:\.git)?/?", wanted.repo, re.IGNORECASE
    )
    if not (repo := github_repo(config, by_ssh[1] if by_ssh else wanted.repo)):
        # Not quoted, since a URL may hold a password.
        raise Invalid("The repo of a checks wait must be on the configured GitHub. Give it as owner/name.")
    pull = wanted.pull_request
    if pull is not None and not 0 < pull < 2**31:
        raise Invalid(f"{pull} is not the number of a pull request. Correct pull_request.")
    return Target(repo.lower(), "" if wanted.sha is None else fields.check_sha(wanted.sha), pull or 0)


async def _store(batch: Batch, repo: str, news: Iterable[Fact]) -> None:
    for fact in news:
        await stored.put_fact(batch.tx, repo, fact.scope, fact.key, encode(fact).decode(), batch.now)


async def _verdict(batch: Batch, watch: Watch, known: _Known, now: int) -> Verdict:
    """Pins the watch to the pull request's head, once that is known."""
    repo, sha, pull = watch.target
    if not watch.informed:
        return Verdict(outcome=None, reason="", sha=sha or None, pull_request=pull or None)

    async def read(scope: str) -> list[Fact]:
        if (repo, scope) not in known:
            known[repo, scope] = [decode_fact(body) for body in await stored.facts(batch.tx, repo, scope)]
        return known[repo, scope]

    def ask(facts: list[Fact]) -> Verdict:
        wanted = watch.wanted
        question = Question(
            began=watch.began,
            sha=sha or None,
            pull_request=pull or None,
            require=wanted.require,
            ignore=wanted.ignore,
            settle=wanted.settle,
        )
        return judge(facts, question, now)

    facts = await read(f"#{pull}") if pull else []
    if sha := sha or ask(facts).sha or "":
        watch.target = Target(repo, sha, pull)
        facts = facts + await read(f"@{sha}")
    rest = max(len(facts) - _FEW_FACTS, 0) * _REST_PER_FACT
    watch.rests_until = rest and batch.now + rest  # not `now`, which a clock that is set back makes a rest
    return ask(facts)


async def _refuse(batch: Batch, watch: Watch, why: str) -> bool:
    nothing = Verdict(
        outcome=REFUSED, reason=why, sha=watch.target.sha or None, pull_request=watch.wanted.pull_request
    )
    return await _end(batch, watch, REFUSED, nothing.result, why)


async def _end(batch: Batch, watch: Watch, outcome: str, result: Json, error: str | None) -> bool:
    judged = stimuli.Judged(
        step=watch.step,
        visit=watch.visit,
        attempt=watch.attempt,
        entry=watch.entry,
        outcome=outcome,
        result=result,
        error=error,
    )
    await _tell(batch, watch, judged)
    return True


async def _tell(batch: Batch, watch: Watch, news: stimuli.Judged | stimuli.Progressed) -> None:
    if await batch.get(watch.run):
        await batch.decide(watch.run, news)
    # Also where the run is gone or can't be read, and no record will say that the wait is over.
    if not ((held := batch.held.get(watch.run)) and _is_current(held.run, watch)):
        await stored.drop_watch(batch.tx, watch)
