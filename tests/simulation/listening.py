"""What a wait had to hear, and what it must not have: worked out from the workflow's text and all events."""

from typing import NamedTuple

from tests.simulation.workflows import SPANS, WHERES

SETTLE = SPANS["1m"]


class Seen(NamedTuple):
    seq: int
    at: int  # by the clock, which may have been set back
    source: str
    id: str
    type: str
    subjects: list
    data: dict


class Wait:
    def __init__(self, run, step, deadline):
        self.run, self.oracle, self.step, self.state = run, run.oracle, step, run.state.copy()
        wait = step.spec.get("wait") or {"sleep": step.spec["sleep"]}
        self.entries = wait.get("any") or {"": wait}
        self.began, self.deadline, self.commit = run.at, deadline, self.oracle.commits
        self.known = self.oracle.cursor  # older events were there to look back at, whatever their time
        self.sleeps, self.filters, self.shas, self.asks = {}, {}, {}, None
        for name, entry in self.entries.items():
            [(kind, about)] = entry.items()
            if kind == "sleep":
                self.sleeps[name] = run.at + SPANS[about]
            elif kind == "checks":
                self.shas[name] = about["sha"]
            elif kind == "approval":
                self.asks = name
            else:
                after = step.listens_from
                if "since" in about:
                    after = min(after, run.steps[about["since"]].began)
                subject = about.get("subject", "").replace("${{ state.n }}", str(self.state["n"]))
                self.filters[name] = about, subject, max(after, step.ended)
        self.due = min(each for each in (deadline, *self.sleeps.values()) if each is not None)
        self._scanned, self._match = min((each[2] for each in self.filters.values()), default=None), None

    def topics(self):
        return {
            f"{about['source']}\n{type_}\n{subject}"
            for about, subject, _ in self.filters.values()
            for type_ in about["type"]
        }

    def first_match(self):
        events = self.oracle.events
        while self.filters and not self._match and self._scanned < len(events):
            event = events[self._scanned]
            self._scanned += 1
            if event.seq <= self.run.revived and event.seq in self.oracle.emptied:
                continue  # retention spares only what active runs need
            for name, (about, subject, after) in self.filters.items():
                if (
                    event.seq > after
                    and event.source == about["source"]
                    and event.type in about["type"]
                    and (not subject or subject in event.subjects)
                    and ("where" not in about or WHERES[about["where"]](event.data, self.state))
                    and (event.seq <= self.known or event.at <= self.due)
                ):
                    self._match = event, name
                    break
        return self._match

    def _outcome(self, name, own):
        return own if own == "rejected" or name == next(iter(self.entries)) else name

    def end(self, outcome, record):
        """With no outcome, it was stopped."""
        match, now, result = self.first_match(), record["at"], record.get("result") or {}
        if record.get("heard") == "event":
            assert match, f"a wait heard {result['id']}, which it must not"
            assert result["id"] == match[0].id, f"a wait heard {result['id']} instead of {match[0].id}"
            assert outcome == self._outcome(match[1], "success")
            self.step.heard = match[0].seq
            if match[0].seq <= self.known:
                self.run.looked_back = self.oracle.commits
            return
        # An event may end one wait and so stop another. One that is stopped as it begins hears nothing.
        if match and match[0].seq < record.get("cursor", self.oracle.cursor) + (outcome is not None):
            assert self.commit == self.oracle.commits and outcome != "timeout", f"a wait missed {match[0].id}"
        if outcome is None:
            return
        possible = {
            self._outcome(name, "success") for name, until in self.sleeps.items() if until == self.due <= now
        }
        if self.deadline is not None and now >= self.deadline:
            possible.add("timeout")
        if self.asks is not None and now <= self.due:
            answers = self.oracle.answers.get((self.run.id, self.step.name, self.step.visit), ())
            possible |= {self._outcome(self.asks, each) for each in answers}
        for name, sha in self.shas.items():
            possible |= {self._outcome(name, each) for each in self.oracle.ci[sha].verdicts(self.began, now)}
        assert outcome in possible, f"a wait ended as {outcome}, and could only as {possible}"

    def check_at_rest(self, now):
        assert not (match := self.first_match()), f"{self.step.name} has not heard {match[0].id}"
        if now is not None:
            assert now < self.due, f"{self.step.name} waits past its time"
            for sha in self.shas.values():
                assert not self.oracle.ci[sha].is_over(self.began, now), (
                    "a wait has not heard that CI is over"
                )


class Commit:
    """The CI of one commit, from deliveries in any order."""

    def __init__(self):
        self.checks = {}  # by name: the newest id, and its conclusion
        self.news_at, self.began_at = 0, None
        self.recent = [None]  # how it has stood during the present transaction

    def hear(self, name, number, conclusion, now):
        known = self.checks.get(name, (0, None))
        if number > known[0] or (number == known[0] and conclusion):
            self.checks[name] = number, conclusion
        self.news_at, self.began_at = max(self.news_at, now), self.began_at or now
        conclusions = {conclusion for _, conclusion in self.checks.values()}
        self.recent.append(
            "busy" if None in conclusions else "failure" if "failure" in conclusions else "success"
        )

    def forget(self, before):
        assert self.began_at is None or self.began_at <= before, "facts about CI went too soon"
        self.checks, self.began_at = {}, None
        self.recent.append(None)

    def verdicts(self, began, now):
        silent = {"no_checks"} if None in self.recent and now >= began + SPANS["10m"] else set()
        return silent | set(self.recent) - {None, "busy"}

    def is_over(self, began, now):
        if self.recent[-1] is None:
            return now >= began + SPANS["10m"]
        return self.recent[-1] != "busy" and now >= self.news_at + SETTLE
