"""A second reading of the manual: follows one run's log as plain JSON, and objects to what may not happen.

It imports nothing from Rouse. Of a record it believes what happened, and works out what had to follow.
"""

from dataclasses import dataclass, field

from tests.simulation.listening import Wait
from tests.simulation.workflows import ASKS_FOR_TEXT, CONDITIONS, OUTSIDERS_TEXT, SETS, SPANS

RETRIED = ("failure", "timeout", "lost")


@dataclass(slots=True, eq=False)
class Step:
    name: str
    spec: dict
    team: Step | None = None
    status: str = "pending"
    released: bool = False
    called: bool = False
    eligible: int | None = None  # the cursor, while it is yet to begin
    listens_from: int = 0
    heard: int | None = None  # the event that ended its latest visit
    began: int = 0
    ended: int = 0
    visit: int = 0
    renewed: int = 0
    attempt: int = 0
    retries: int = 0
    turns: int = 0
    owed: str | None = None  # the outcome that it must have next
    updates: dict | None = None  # and the updates
    route: str | None = None  # where it must go next
    sets: dict | None = None  # the state on which its `set` was applied, and what that gave
    job: dict | None = None
    wait: Wait | None = None
    deadline: int | None = None
    deferred: int | None = None
    size: int = 0  # how many children it has
    children: dict = field(default_factory=dict)  # by index: [run, status]


@dataclass(slots=True)
class Attempt:
    id: str
    job: dict
    stopping: bool = False


class Shadow:
    def __init__(self, oracle, plan, first):
        self.oracle, self.spec, self.below = oracle, plan.spec, plan.below
        self.id, self.origin, self.length, self.at = first["run"], first["origin"], 1, first["at"]
        self.deadline = self.at + SPANS[self.spec["timeout"]]
        self.state = {"items": [0, 1], "flag": False, "said": "", "notes": [], "total": 0} | first["input"]
        self.budget, self.spent = first.get("budget_usd"), 0
        self.paused = self.retried = False
        self.revived = 0  # the cursor when it was last retried after its end
        self.ended = self.ending = self.looked_back = None
        self.active, self.alive, self.steps = {}, {}, {}
        for name, spec in self.spec["steps"].items():
            step = self.steps[name] = Step(name, spec)
            for member, its in spec.get("team", {}).get("agents", {}).items():
                self.steps[f"{name}.{member}"] = Step(f"{name}.{member}", its, step)
        for name in self.spec["start"]:
            self.steps[name].eligible = first["cursor"]

    def follow(self, record):
        kind = record["type"]
        assert not self.ended or kind in ("attempt.ended", "child.spent", "child.ended", "run.retried"), (
            "a run went on after its end"
        )
        if kind in ("visit.started", "attempt.started", "attempt.queued", "wait.started", "child.started"):
            assert not self.paused, "a paused run started something"
            assert record["at"] < self.deadline, "a run started something after its deadline"
        self.length, self.at = self.length + 1, record["at"]
        getattr(self, kind.replace(".", "_"))(self.steps.get(record.get("step")), record)

    def has_needs(self, step):
        return all(self.steps[need].released for need in step.spec.get("needs", ()))

    def visit_started(self, step, record):
        assert self.has_needs(step), "a step started before its needs"
        assert step.eligible is not None and step.name not in self.active, "a step started unasked"
        assert record["visit"] == step.visit + 1
        step.visit, step.began, step.listens_from = step.visit + 1, record["cursor"], step.eligible
        step.status, step.called, step.eligible, step.attempt, step.retries = "active", False, None, 0, 0
        self.active[step.name], step.heard = step, None
        if step.team:
            step.team.turns += 1
            assert step.team.name in self.active and step.team.turns <= step.team.spec["team"]["max_turns"]
        elif step.visit - step.renewed > step.spec["max_visits"]:
            step.owed = "exhausted"
        elif "if" in step.spec and not CONDITIONS[step.spec["if"]](self.state):
            step.owed = "skipped"
        elif step.spec.keys().isdisjoint(("agent", "run", "uses", "wait", "sleep", "team", "workflow")):
            step.owed = "success"

    def _begin_attempt(self, step):
        assert step.name in self.active and step.owed is None, f"it had to end as {step.owed}"
        assert step.attempt == 0 or step.deferred <= self.at, "an attempt came before its delay was over"
        step.attempt, step.deferred = step.attempt + 1, None

    def _deadline(self, step):
        default = "15m" if "uses" in step.spec else "1h" if step.spec.keys() & {"run", "agent"} else None
        timeout = step.spec.get("timeout", default)
        return timeout and self.at + SPANS[timeout]

    def wait_started(self, step, record):
        self._begin_attempt(step)
        step.wait = Wait(self, step, self._deadline(step))

    def attempt_queued(self, step, record):
        self._begin_attempt(step)
        job = step.job = record["job"]
        if job["kind"] == "command":
            assert job["argv"][-1] == step.spec["run"], "a value reached a shell as code"
        elif job["kind"] == "agent":
            before, found, after = job["prompt"].partition(OUTSIDERS_TEXT)
            asked = step.spec["prompt"] == ASKS_FOR_TEXT and bool(self.state["said"])
            assert bool(found) == asked and "OUTSIDER" not in before + after, (
                "outsiders' text reached a prompt"
            )
            assert not found or "<untrusted-data" in before, "outsiders' text is not marked"

    def has_room_for_child(self):
        queued = (step.job for step in self.active.values() if step.job)
        return self.has_room(sum(job["kind"] != "action" for job in queued))

    def has_room(self, going=0):
        going += sum(each.job["kind"] != "action" for each in self.alive.values())
        going += sum(not status for step in self.active.values() for _, status in step.children.values())
        return going < self.spec.get("max_parallel", 1000)

    def may_launch(self, step):
        """Slots, `max_parallel` and turns in the workspace."""
        if any(each.stopping for each in self.alive.values()) or not self.oracle.has_slot(step.job["kind"]):
            return False
        if "workspace" in self.spec and (wanted := _turn(step)):
            taken = {_turn(self.steps[name]) for name in self.alive} - {None}
            if taken and taken | {wanted} != {"read"}:
                return False
        return step.job["kind"] == "action" or self.has_room()

    def attempt_started(self, step, record):
        assert step.job and step.name not in self.alive, "an attempt started twice"
        assert self.may_launch(step), "an attempt started with no slot or out of turn"
        self.alive[step.name] = Attempt(f"{self.id}.{step.name}.{step.visit}.{step.attempt}", step.job)
        self.oracle.used[step.job["kind"]] += 1
        step.job, step.deadline = None, self._deadline(step)

    def attempt_ended(self, step, record):
        assert step.name in self.alive, "a result was recorded twice"
        attempt = self.alive.pop(step.name)
        self.oracle.used[attempt.job["kind"]] -= 1
        report = self.oracle.host.processes[attempt.id].report
        assert report, "an attempt gave up its slot while its process lived"
        self.spent += report.cost_usd or 0
        if attempt.stopping:
            return
        given = {name: value for name, value in (report.updates or {}).items() if name != "pass"}
        step.owed, step.deadline = report.outcome, None
        if report.outcome == "success" and given.keys() == set(step.spec.get("writes", ())):
            step.updates = given
        elif report.outcome == "success":
            step.owed = "failure"

    def _end_attempt(self, step, outcome, record):
        """With no outcome, it was stopped."""
        assert step.name in self.active
        assert not step.updates, "a result's updates were lost"
        assert all(status for _, status in step.children.values()), "a child run was left behind"
        if step.wait:
            step.wait.end(outcome, record)
        elif outcome and step.owed:
            assert outcome == step.owed, f"the outcome had to be {step.owed}"
        elif outcome == "timeout" and step.deadline is not None and step.deadline <= self.at:
            process = (alive := self.alive.get(step.name)) and self.oracle.host.processes.get(alive.id)
            assert not (process and process.ended_unseen), "an alarm fired before a result was read"
        elif outcome and "workflow" in step.spec:
            statuses = {status for _, status in step.children.values()}
            assert len(step.children) == step.size, "it ended before its children"
            assert outcome == ("success" if statuses <= {"succeeded"} else "failure")
        else:
            assert not outcome or "team" in step.spec, "an outcome came from nowhere"
        if step.name in self.alive:
            self.alive[step.name].stopping = True
        step.owed = step.job = step.wait = step.deadline = step.deferred = None

    def _may_retry(self, step, outcome):
        return outcome in RETRIED and step.retries + 1 < step.spec.get("retry", {}).get("attempts", 1)

    def attempt_deferred(self, step, record):
        self._end_attempt(step, record["outcome"], record)
        step.deferred = record["until"]
        if record["reason"] == "retry":
            assert self._may_retry(step, record["outcome"]), "one try too many"
            assert step.deferred == self.at + SPANS.get(step.spec["retry"].get("delay"), 0)
            step.retries += 1

    def state_updated(self, step, record):
        updates = record["updates"]
        if record["by"] == "set":
            step.sets = self.state.copy(), updates
        elif not step.wait:
            assert updates == step.updates, "the updates are not those that the process gave"
            step.updates = None
        for name, update in updates.items():
            if name == "total":
                self.state[name] = (self.state[name] * 2 + update) % 1000
            elif name == "notes":
                self.state[name] = self.state[name] + update
            elif name in self.state:
                self.state[name] = update

    def visit_ended(self, step, record):
        outcome, spec = record["outcome"], step.spec
        self._end_attempt(step, outcome, record)
        assert not self._may_retry(step, outcome), "one try too few"
        del self.active[step.name]
        step.ended, step.status = record["cursor"], record["status"]
        sets, step.sets = step.sets, None
        if step.team:
            return
        if outcome == "success" and "set" in spec:
            assert sets[1] == {name: SETS[name][1](sets[0], record.get("result")) for name in spec["set"]}
        else:
            assert not sets
        catch, routes = spec.get("catch", {}), spec.get("next", ())
        if outcome in ("success", "skipped"):
            taken = (
                [routes]
                if isinstance(routes, str)
                else [r["to"] for r in routes if CONDITIONS[r["if"]](self.state)]
            )
            step.route = (*taken, "continue")[0]
        elif outcome == "exhausted":
            step.route = catch.get(outcome) if step.visit - step.renewed == spec["max_visits"] + 1 else None
        else:
            step.route = catch.get(outcome, catch.get("any"))
        assert (step.status == "failed") == (step.route is None)

    def visit_stopped(self, step, record):
        step.eligible = None
        if step.name in self.active:
            self._end_attempt(step, None, record)
            del self.active[step.name]
            step.ended, step.status = record["cursor"], "cancelled"

    def route_taken(self, step, record):
        to, cursor = record["to"], record["cursor"]
        if step and "." not in to:
            assert to == step.route, f"the route had to go to {step.route}"
            step.route = None
            needs = {
                need for name in record.get("ready", ()) for need in self.steps[name].spec.get("needs", ())
            }
            if step.heard and needs <= {step.name}:
                assert cursor == step.heard, "what one event makes eligible must hear the next"
        assert cursor >= self.oracle.cursor or self.looked_back == self.oracle.commits
        if to in ("end", "fail"):
            self.ending = to
        elif to == "continue":
            step.released = True
            for other in self.steps.values():
                if step.name in other.spec.get("needs", ()) and self.has_needs(other):
                    assert other.status == "pending", "a step was released twice"
                    other.eligible = cursor
        elif record.get("joined"):
            assert to in self.active
        else:
            for name in (to, *self.below.get(to, ())):
                other = self.steps[name]
                assert name not in self.active, "a step below a route's target went on"
                other.status, other.released, other.eligible = "pending", False, None
            target = self.steps[to]
            target.called, target.eligible = True, cursor if self.has_needs(target) else None

    def step_delegated(self, step, record):
        self._begin_attempt(step)
        step.deadline, step.turns = self._deadline(step), 0
        if "inputs" in record:
            assert step.attempt == 1
            items = self.state["items"] if "for_each" in step.spec else [self.state["n"]]
            assert record["inputs"] == [{"n": item} for item in items]
            step.size, step.children = len(items), {}
        else:
            assert "team" in step.spec or step.attempt > 1 or self.retried, "a new visit kept old children"
            step.children = {index: each for index, each in step.children.items() if each[1] == "succeeded"}

    def child_started(self, step, record):
        assert record["index"] not in step.children, "a child run was started twice"
        assert self.has_room_for_child(), "more than max_parallel, or ahead of a queued process"
        step.children[record["index"]] = [record["child"], None]

    def child_ended(self, step, record):
        child = step.children[record["index"]]
        other = self.oracle.runs[child[0]]
        assert record["status"] == other.last_ending
        assert child[1] in (None, "stopped") or (other.retried and child[1] != "succeeded"), (
            "a child ended twice"
        )
        child[1] = record["status"]
        self.child_spent(step, record)

    def child_spent(self, step, record):
        self.spent += record.get("cost_usd", 0)

    def children_stopped(self, step, record):
        for child in step.children.values():
            if child[1] is None:
                child[1] = "stopped"
                self.oracle.cancels.add(child[0])

    def step_noted(self, step, record):
        assert step.name in self.active

    def run_paused(self, _, record):
        self.paused = True

    def run_resumed(self, _, record):
        self.paused = False

    def run_retried(self, _, record):
        self.revived = len(self.oracle.events) if self.ended else self.revived
        self.ended, self.retried, self.spent = None, True, 0
        self.deadline = self.at + SPANS[self.spec["timeout"]]
        for step in self.steps.values():
            step.renewed = step.visit - (step.name in self.active)

    def run_ended(self, _, record):
        status, steps = record["status"], [step for step in self.steps.values() if not step.team]
        assert not self.active and "traceback" not in record
        assert status == "succeeded" or record["error"], "a run ended without saying why"
        owed = {name for step in steps if step.visit for name in self.below[step.name]}
        undone = any(step.status == "pending" and (step.called or step.name in owed) for step in steps)
        idle = all(step.eligible is None and step.status != "cancelled" for step in steps)
        wrong = self.ending == "fail" or any(step.status == "failed" for step in steps)
        wrong |= undone and not self.ending
        cut = self.budget is not None and self.spent > self.budget
        if status == "cancelled":
            assert self.id in self.oracle.cancels, "a run was cancelled unasked"
        elif status == "succeeded":
            assert not (wrong or cut) and (idle or self.ending), "a run succeeded with work failed or undone"
            assert record.get("output") == (self.state["total"] if "output" in self.spec else None)
            for step in steps:  # what `end` cut short is not owed after a retry
                step.status = "dropped" if step.status == "cancelled" else step.status
        else:
            quiet = self.ending or all(step.eligible is None for step in steps)
            assert (wrong and quiet) or cut or self.at >= self.deadline, "a run failed for no reason"
        self.ended = self.last_ending = status
        self.paused, self.ending = False, None

    @property
    def status(self):
        if self.ended or self.paused:
            return self.ended or "paused"
        busy = any(not step.wait and step.deferred is None for step in self.active.values())
        return "running" if busy or any(s.eligible is not None for s in self.steps.values()) else "waiting"

    def check_at_rest(self, now):
        """Nothing is left that the engine could do. `now` is None while alarms are held back."""
        for attempt in self.alive.values():
            process = self.oracle.host.working.get(attempt.id)
            assert process, f"{attempt.id} holds a slot, but was never started or has ended"
            assert process.told == attempt.stopping, f"{attempt.id}: told to stop is {process.told}"
        if self.ended:
            return
        # Work that was put off is due at the time of the last record, and the clock may be behind that.
        prompt = now is not None and now >= self.at and not self.paused
        assert now is None or now < self.deadline, "a run outlived its deadline"
        if self.at >= self.deadline:
            return  # it does nothing more, and its alarm ends it
        ready = any(step.eligible is not None for step in self.steps.values())
        assert ready or self.active, "a run with nothing to do has not ended"
        assert not (ready and prompt), "a step that may begin has not"
        for step in self.active.values():
            if step.wait:
                step.wait.check_at_rest(now)
            elif step.job:
                assert self.paused or not self.may_launch(step), f"{step.name} is queued beside a free slot"
            elif step.deferred is not None:
                assert not prompt or now < step.deferred, "a retry is overdue"
            elif "workflow" in step.spec:
                running = [run for run, status in step.children.values() if not status]
                assert not any(self.oracle.runs[run].ended for run in running), "a child's end was not heard"
                unstarted = len(step.children) < step.size
                assert (running or unstarted) and not (prompt and unstarted and self.has_room_for_child())
            assert now is None or step.deadline is None or now < step.deadline, "a timeout is overdue"


def _turn(step):
    if "uses" in step.spec:
        return "write" if step.spec["uses"] == "github/pull-request" else None
    return "read" if step.spec.get("readonly") else "write"
