"""Reads each commit through a connection of its own, and holds it against the shadows of all runs."""

import sqlite3
from collections import Counter

from msgspec import json

from rouse.core import fold
from rouse.core.records import Record
from rouse.core.values import detached
from rouse.engine.loader import row_of
from tests.simulation.listening import Commit, Seen
from tests.simulation.shadow import Shadow
from tests.simulation.workflows import SHAS

DAY = 86_400_000

# SQLite itself notes what changes, so that a check costs only as much as the commit before it.
JOURNAL = """
CREATE TABLE journal (kind, a, b, c);
CREATE TRIGGER note_record AFTER INSERT ON records BEGIN
    INSERT INTO journal VALUES ('record', new.run, new.n, new.body); END;
CREATE TRIGGER note_rewrite AFTER UPDATE ON records BEGIN
    INSERT INTO journal VALUES ('rewritten', old.run, old.n, NULL); END;
CREATE TRIGGER note_removal AFTER DELETE ON runs BEGIN
    INSERT INTO journal VALUES ('removed', old.id, NULL, NULL); END;
CREATE TRIGGER note_cut AFTER DELETE ON records WHEN old.run IN (SELECT id FROM runs) BEGIN
    INSERT INTO journal VALUES ('rewritten', old.run, old.n, NULL); END;
CREATE TRIGGER note_facts AFTER DELETE ON facts BEGIN
    INSERT INTO journal VALUES ('facts', substr(old.scope, 2), NULL, NULL); END;
CREATE TRIGGER note_row AFTER UPDATE ON runs WHEN new.length = old.length BEGIN
    INSERT INTO journal VALUES ('row', new.id, NULL, NULL); END;
CREATE TRIGGER note_event AFTER INSERT ON events WHEN new.body NOT NULL BEGIN
    INSERT INTO journal VALUES ('event', new.seq, new.recorded_at,
        json_array(new.source, new.id, new.type, json(new.body))); END;
CREATE TRIGGER note_forgotten AFTER DELETE ON events BEGIN
    INSERT INTO journal VALUES (iif(old.body IS NULL, 'forgotten', 'emptied'), old.seq, NULL, NULL); END;
"""
_CACHES = """
SELECT 'subscription', run, topic FROM subscriptions UNION ALL
SELECT 'watch', run, step FROM watches UNION ALL
SELECT 'key', run, key FROM trigger_runs UNION ALL
SELECT 'queued behind nothing', workflow, key FROM trigger_queue
    WHERE (workflow, key) NOT IN (SELECT workflow, key FROM trigger_runs)
"""
_RECORD = json.Decoder(Record)


class Oracle:
    def __init__(self, database, plans, clock, seen):
        self.db = sqlite3.connect(database, autocommit=True)
        self.plans, self.clock, self.seen = plans, clock, seen
        self.host = self.config = self.catalog = None
        self.runs, self.open = {}, {}  # open: not ended, or with a process
        self.events, self.stored, self.emptied = [], {}, set()
        self.commits = self.cursor = 0
        self.used = Counter()
        self.ci = {sha: Commit() for sha in SHAS}
        # What was sent, acknowledged or not.
        self.cancels, self.answers, self.checks = set(), {}, {}
        self._folds, self._caches, self._triggered, self._failures = {}, {}, set(), Counter()
        self._read = self._recorded_at = 0

    def has_slot(self, kind):
        used, config = self.used, self.config
        if kind == "action":
            return used[kind] < 32
        room = used["agent"] + used["command"] < config.max_processes
        return room and (kind == "command" or used[kind] < config.max_agents)

    def ordered(self, order):
        attempt = (run := self.runs.get(order.run)) and run.alive.get(order.step)
        assert attempt and attempt.id == order.id, f"{order.id} was launched with no order on disk"

    def committed(self):
        rows = self.db.execute("SELECT * FROM journal WHERE rowid > ?", (self._read,)).fetchall()
        self._read += len(rows)
        self.commits, self.cursor = self.commits + 1, len(self.events)
        for commit in self.ci.values():
            del commit.recent[:-1]
        for kind, *row in rows:
            if kind == "event":
                self._event(*row)
            elif kind == "facts":
                self.ci[row[0]].forget(self.clock.now - 30 * DAY)
        wanted, changed = self._firings(), {}
        for kind, key, n, body in rows:
            if kind == "record":
                self._record(key, n, body)
                changed.setdefault(key, []).append(_RECORD.decode(body))
            elif kind == "row":
                changed.setdefault(key, [])
            elif kind != "event":
                self._removed(kind, key)
        for run_id, records in changed.items():
            self._check_run(self.runs[run_id], records)
        assert wanted <= self._triggered, f"no run was started for {wanted - self._triggered}"
        stored = set(self.db.execute(_CACHES))
        expected = set().union(*self._caches.values())
        assert stored == expected, f"leaked: {stored - expected}, missing: {expected - stored}"

    def _event(self, seq, recorded_at, text):
        source, id_, type_, (subjects, _, data) = json.decode(text)
        assert seq == len(self.events) + 1 and recorded_at >= self._recorded_at, "events are out of order"
        assert (source, id_) not in self.stored, f"event {id_} was stored twice"
        assert id_ != "poison", "part of a failed item was stored"
        event = self.stored[source, id_] = Seen(seq, self.clock.now, source, id_, type_, subjects, data)
        self.events.append(event)
        self._recorded_at = recorded_at
        if source == "github":
            sha, *check = self.checks[id_]
            self.ci[sha].hear(*check, self.clock.now)

    def _firings(self):
        """What the commit's first event has to start: nothing else can have taken a key before it."""
        event = self.events[self.cursor] if self.cursor < len(self.events) else None
        if not (event and event.source == "ci" and event.data["n"] > 0):
            return set()
        return {
            (name, event.seq)
            for name, entry in self.catalog.entries.items()
            for trigger in self.plans[entry.digest].spec.get("on", ())
            if trigger.get("event", {}).get("type") == event.type
            and self._failures[name] < 3
            and not any(
                run.spec["name"] == name for run in self.runs.values() if run.ended is None or run.retried
            )
        }

    def _record(self, run_id, n, body):
        record = json.decode(body)
        kind = record["type"]
        self.seen[" ".join(filter(None, (kind, record.get("outcome"), record.get("reason"))))] += 1
        try:
            assert record["at"] == self.clock.now and record.get("cursor", 0) <= len(self.events)
            if kind == "run.started":
                assert run_id not in self.runs
                self._started(Shadow(self, self.plans[record["origin"]["definition"]], record))
            else:
                self.runs[run_id].follow(record)
            assert n == self.runs[run_id].length, "a log has a gap"
        except Exception as error:
            error.add_note(f"at record {n} of run {run_id}: {body}")
            raise
        if kind == "run.ended" and record["status"] == "failed":
            self._failures[self.runs[run_id].spec["name"]] += 1

    def _started(self, run):
        name = run.spec["name"]
        if cause := run.origin.get("cause"):
            self.seen["run.started by a trigger"] += 1
            for other in self.runs.values():
                same = other.spec["name"] == name and other.origin.get("cause", {}).get("key") == cause["key"]
                assert not same or other.ended or other.retried, "two runs have one key"
            if seq := cause.get("event"):
                event = self.events[seq - 1]
                assert event.source == "rouse" or event.data["n"] == run.state["n"] > 0
                assert (name, seq) not in self._triggered, "one event started a workflow twice"
                self._triggered.add((name, seq))
        self.runs[run.id] = run

    def _check_run(self, run, records):
        workflow = self.plans[run.origin["definition"]].entry.workflow
        before = self._folds.get(run.id)
        folded = self._folds[run.id] = (
            fold.fold_onto(workflow.channels, before, records)
            if before
            else fold.fold(workflow.channels, records)
        )
        row = row_of(workflow, folded)
        stored = self.db.execute(
            f"SELECT {', '.join(row._fields)} FROM runs WHERE id = ?", (run.id,)
        ).fetchone()
        assert stored == row, f"the cached row {stored} differs from the fold {row}"
        assert (row.status, row.alive, row.length) == (run.status, len(run.alive), run.length), row
        assert (row.alarm is None) == bool(run.ended), "an alarm leaked, or is missing"
        state = folded.state
        assert {name: state[name] for name in run.state} == run.state, "the fold gives another state"
        assert not any(step.route or step.owed for step in run.steps.values()), (
            "a decision was stored in part"
        )
        rows = self._caches[run.id] = set()
        for step in run.active.values():
            if step.wait:
                rows |= {("subscription", run.id, topic) for topic in step.wait.topics()}
                rows |= {("watch", run.id, step.name) for _ in step.wait.shas}
        if not run.ended and (cause := run.origin.get("cause")):
            rows.add(("key", run.id, cause["key"]))
        if run.ended and not run.alive:
            self.open.pop(run.id, None)
            del self._caches[run.id]
        else:
            self.open[run.id] = run

    def check_memory(self, batch):
        """What the engine goes on with, be it from its cache or a snapshot, is the fold of the stored log."""
        for held in batch.changed():
            ours, its = self._folds[held.run.id].standalone(), held.run.standalone()
            assert ours == its or detached(ours) == detached(its), "a run in memory differs from its log"

    def _removed(self, kind, key):
        assert kind != "rewritten", f"a record of run {key} was changed"
        now = self.clock.now
        if kind == "removed":
            if run := self.runs.pop(key, None):
                self.seen["run removed"] += 1
                assert run.id not in self.open and now - run.at >= 90 * DAY, f"run {key} went too soon"
                parent = run.origin.get("parent", {}).get("run")
                assert parent not in self.runs or self.runs[parent].ended, "an active run lost its child"
            return
        if kind == "facts":
            self.seen["facts removed"] += 1
            waits = [step.wait for run in self.open.values() for step in run.active.values() if step.wait]
            assert not any(key in wait.shas.values() and wait.commit < self.commits for wait in waits)
            return
        event = self.events[key - 1]
        self.emptied.add(key)
        self.seen[f"event {kind}"] += 1
        days = 180 if kind == "forgotten" else 30
        assert now - event.at >= days * DAY, f"event {event.id} was {kind} too soon"
        if kind == "forgotten":
            del self.stored[event.source, event.id]

    def check_at_rest(self, now):
        for run in self.open.values():
            try:
                run.check_at_rest(now)
                if not (run.ended or run.retried) and (parent := run.origin.get("parent")):
                    children = self.runs[parent["run"]].steps[parent["step"]].children
                    assert children.get(parent["index"]) == [run.id, None], "a child run outlived its step"
            except AssertionError as error:
                error.add_note(f"in run {run.id}, at {self.clock.now}")
                raise
        assert len(self.host.working) == self.used.total(), "a process lives that no run knows of"
