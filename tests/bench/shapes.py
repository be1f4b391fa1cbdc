"""The shapes that `wide` times. Each takes a size, and wraps what is to be timed in `timed(name)`."""

import math
import time

from rouse.core import limits

SHAPES = []
WAIT = "{wait: {event: {source: ci, type: done, subject: %s}}, timeout: 1d}"
LOOP = """
    state: {laps: {list: string}}
    steps:
      lap: {%s set: {laps: %s}, max_visits: %d, next: [{if: steps.lap.visit < %d, to: lap}]}
"""


def shape(title, largest):
    def register(play):
        SHAPES.append((title, largest, play))
        return play

    return register


def load(doors, **workflows):
    for name, text in workflows.items():
        doors.daemon.define(text, name)
    doors.daemon.reload()
    assert not doors.daemon.logged("workflow.refused"), doors.daemon.logged("workflow.refused")


def look_at(doors, timed, run):
    doors.open_chat()
    before_last = doors.daemon.show(run)["records"] - 1
    for name, path in {
        "show, API": f"/api/runs/{run}",
        "show an earlier record, API": f"/api/runs/{run}?at={before_last}",
        "a page of the log, API": f"/api/runs/{run}/log",
        "show, page": f"/runs/{run}",
    }.items():
        with timed(name):
            doors.get(path)
    with timed("show, CLI"):
        doors.cli("show", run)
    with timed("show, MCP"):
        doors.mcp("show_run", run=run)


def steps(bodies):
    return "steps:\n" + "".join(f"  s{n}: {body}\n" for n, body in enumerate(bodies))


def fan(count, body):
    needs = ", ".join(f"s{n}" for n in range(count - 1))
    return steps([*(body(n) for n in range(count - 1)), f"{{needs: [{needs}]}}"])


def run_through(doors, timed, text):
    with timed("load by SIGHUP"):
        load(doors, flow=text)
    with timed("check, API"):
        doors.post("/api/plans/check", {"plan": f"name: plan\n{text}"})
    with timed("check, CLI"):
        doors.cli("check")
    with timed("start, API"):
        run = doors.daemon.run()
    with timed("run to the end"):
        doors.until("flow", "succeeded")
    look_at(doors, timed, run)
    with timed("the workflow's page"):
        doors.get("/workflows/flow")
    with timed("start as a plan, MCP"):
        doors.mcp("start_run", plan=f"name: chat\n{text}")
    doors.until("chat", "succeeded")
    with timed("start and run to the end, CLI"):
        doors.cli("run", "flow")
        doors.until("flow", "succeeded", 2)


@shape("A chain of {:,} processes", limits.STEPS)
def chain(doors, timed, count):
    bodies = (f"{{run: [/bin/true], needs: [{f's{n - 1}' if n else ''}]}}" for n in range(count))
    run_through(doors, timed, steps(bodies))


@shape("{:,} processes side by side, and a join", limits.STEPS)
def fan_of_processes(doors, timed, count):
    run_through(doors, timed, fan(count, lambda _: "{run: [/bin/true]}"))


@shape("{:,} waits side by side, and a join", limits.STEPS)
def fan_of_waits(doors, timed, count):
    load(doors, flow=fan(count, lambda n: WAIT % f"s{n}"))
    with timed("start until all wait"):
        run = doors.daemon.run()
        doors.until("flow", "waiting")
    with timed("wake one by one, webhook"):
        doors.webhooks({"id": str(n), "type": "done", "subject": f"s{n}"} for n in range(count - 1))
    doors.daemon.until(run, "succeeded")
    run = doors.daemon.run()
    doors.until("flow", "waiting")
    with timed("cancel, API"):
        doors.post(f"/api/runs/{run}/cancel", {})


def loop(visits, waits, item="x" * 100):
    wait = (WAIT % '"${{ run.id }}"')[1:-1] + "," if waits else ""
    return LOOP % (wait, item, visits, visits)


def laps(runs, visits):
    return ({"id": f"{run}.{n}", "type": "done", "subject": run} for n in range(visits) for run in runs)


@shape("A loop of {:,} visits with a list channel", 5000)
def tight_loop(doors, timed, visits):
    load(doors, tight=loop(visits, waits=False), waiting=loop(visits, waits=True))
    with timed("run to the end"):
        doors.daemon.run("tight")
        doors.until("tight", "succeeded")
    run = doors.daemon.run("waiting")
    with timed("with a wait in each visit, webhook"):
        doors.webhooks(laps([run], visits))
        doors.until("waiting", "succeeded")
    look_at(doors, timed, run)
    with timed("all records, CLI"):
        doors.cli("logs", run, "--records")
    with timed("verify, CLI"):
        doors.cli("verify")


@shape("40 such loops in turns, more than the cache holds: {:,} visits each", 500)
def many_loops(doors, timed, visits):
    load(doors, flow=loop(visits, waits=True, item="x" * 1000))
    runs = [doors.daemon.run() for _ in range(40)]
    with timed("webhook"):
        doors.webhooks(laps(runs, visits), clients=8)
        doors.until("flow", "succeeded", len(runs))


@shape("One event for {:,} runs", 10_000)
def broadcast(doors, timed, count):
    load(doors, flow=steps([WAIT % "all", "{needs: [s0]}"]))
    doors.start_all("flow", [{}] * count)
    with timed("wake and finish, webhook"):
        doors.webhooks([{"id": "1", "type": "done", "subject": "all"}])
        doors.until("flow", "succeeded", count)
    with timed("list that event, API"):
        doors.get("/api/events?source=ci")
    with timed("list that event, page"):
        doors.get("/events")
    with timed("list that event, CLI"):
        doors.cli("events", "--source", "ci")


@shape("{:,} deadlines at once", 10_000)
def deadlines(doors, timed, count):
    # One event starts every wait, so they all have the same deadline.
    timeout = math.ceil(count / 1000)
    second = f"{{needs: [s0], wait: {{approval: Go on}}, timeout: {timeout}s, catch: {{timeout: end}}}}"
    load(doors, flow=steps([WAIT % "all", second]))
    doors.start_all("flow", [{}] * count)
    due = time.monotonic() + timeout
    doors.webhooks([{"id": "1", "type": "done", "subject": "all"}])
    time.sleep(max(due - time.monotonic(), 0))
    with timed("until all have ended"):
        doors.until("flow", "succeeded", count)


@shape("{:,} runs queued for slots", 10_000)
def queued(doors, timed, count):
    load(doors, flow=steps([WAIT % "all", "{needs: [s0], run: [/bin/true]}"]))
    doors.start_all("flow", [{}] * count)
    with timed("queue them, API"):
        assert doors.daemon.emit("done", "all") == 202
    with timed("metrics"):
        doors.get("/metrics")
    with timed("until all have ended"):
        doors.until("flow", "succeeded", count)


@shape("for_each over {:,} items", limits.FOR_EACH_ITEMS)
def for_each(doors, timed, count):
    each = 'state: {numbers: {input: [integer]}}\nsteps: {each: {workflow: %s, for_each: "${{ state.numbers }}"}}'
    load(doors, quick=steps(["{}"]), slow=steps([WAIT % "all"]), flow=each % "quick", patient=each % "slow")
    numbers = list(range(count))
    with timed("run to the end"):
        run = doors.daemon.run(numbers=numbers)
        doors.until("flow", "succeeded")
    look_at(doors, timed, run)
    with timed("start children that wait"):
        run = doors.daemon.run("patient", numbers=numbers)
        doors.until("slow", "waiting", count)
    with timed("cancel them, API"):
        doors.post(f"/api/runs/{run}/cancel", {})


@shape("{:,} triggers on one type of event", 500)
def triggers(doors, timed, count):
    text = "on: [{event: {source: ci, type: done, where: event.data.n == %d or event.data.n < 0}}]\nsteps: {s0: {}}"
    with timed("load by SIGHUP"):
        load(doors, **{f"flow{n}": text % n for n in range(count)})
    with timed("50 events that start one run each, webhook"):
        doors.webhooks({"id": str(n), "type": "done", "data": {"n": n}} for n in range(50))
    with timed("an event that starts all, webhook"):
        doors.webhooks([{"id": "all", "type": "done", "data": {"n": -1}}])
    doors.until(f"flow{count - 1}", "succeeded")
    for name, path in {
        "list triggers, API": "/api/triggers",
        "list workflows, API": "/api/workflows",
        "list workflows, page": "/workflows",
        "list those events, API": "/api/events?source=ci",
        "list those events, page": "/events",
    }.items():
        with timed(name):
            doors.get(path)
    with timed("list triggers, CLI"):
        doors.cli("triggers")


@shape("{:,} KiB of output", limits.OUTPUT // limits.KIB)
def output(doors, timed, kib):
    load(doors, flow=steps([f"{{run: yes compiling one more module of the project | head -c {kib}K}}"]))
    with timed("write it"):
        run = doors.daemon.run()
        doors.until("flow", "succeeded")
    with timed("read it, CLI"):
        doors.cli("logs", run)
    with timed("download it, page"):
        assert len(doors.daemon.get(f"/runs/{run}/steps/s0/output.txt?visit=1&attempt=1")) >= kib * limits.KIB
    with timed("show, page"):
        doors.get(f"/runs/{run}")


@shape("A state of {:,} KiB in small objects", 16_000)
def large_state(doors, timed, kib):
    rows = [{"file": f"src/{n:05}.py", "note": "x" * 94} for n in range(8 * kib // 20)]  # 128 bytes each
    ask = "{wait: {approval: Go on}, timeout: 1d, writes: [rows], max_visits: 21, next: s0}"
    load(doors, flow="state: {rows: {list: {file: string, note: string}}}\n" + steps([ask]))
    run = doors.daemon.run()
    with timed("grow it by 20 approvals, API"):
        for visit in range(1, 21):
            doors.post(f"/api/runs/{run}/steps/s0/approve", {"visit": visit, "updates": {"rows": rows}})
    look_at(doors, timed, run)
    doors.restart()
    with timed("show after a restart, API"):
        doors.get(f"/api/runs/{run}")
    with timed("cancel, CLI"):
        doors.cli("cancel", run)


@shape("{:,} runs and as many events", 100_000)
def crowd(doors, timed, count):
    load(doors, flow="state: {n: {input: string}}\n" + steps([WAIT % '"${{ state.n }}"']))
    with timed("start them, API"):
        doors.start_all("flow", ({"n": f"ticket{n}"} for n in range(count)))
    with timed("send them, webhook"):
        doors.webhooks(({"id": str(n), "type": "news", "subject": f"news{n}"} for n in range(count)), 32)
    for name, path in {
        "list runs, API": "/api/runs",
        "list runs of a status that none has, API": "/api/runs?status=failed",
        "list runs of a workflow that has none, API": "/api/runs?workflow=absent",
        "search runs, API": "/api/runs?search=ticket999",
        "list runs, page": "/",
        "search runs, page": "/?search=ticket999",
        "list 1,000 events, API": "/api/events?limit=1000",
        "events of one subject, API": "/api/events?subject=news999",
        "events of a type that none has, API": "/api/events?type=absent",
        "list events, page": "/events",
        "metrics": "/metrics",
    }.items():
        with timed(name):
            doors.get(path)
    for command in ("--help", "ls", "ls --search ticket999", "events", "emit ci news"):
        with timed(f"rouse {command}"):
            doors.cli(*command.split())
    with timed("rouse backup"):
        doors.cli("backup", doors.daemon.folder / "copy.db")
    with timed("start rouse mcp"):
        doors.open_chat()
    with timed("list runs, MCP"):
        doors.mcp("list_runs")
