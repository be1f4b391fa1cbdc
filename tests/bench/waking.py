"""Runs that each wait for an event of their own, and then launch a process or nothing."""

import time

from tests.bench.harness import Figure, pss_mib, request, scratch_daemon, seconds, send_all
from tests.support.daemon import eventually

RUNS = 2000
ROUNDS = 3

WORKFLOW = """
    state: {ticket: {input: string}}
    steps:
      park: {wait: {event: {source: ci, type: done, subject: "${{ state.ticket }}"}}, timeout: 1d}
      then: {needs: [park], %s}
"""
THEN = {"nothing": "", "true": "run: [/bin/true]", "clock": "run: [/bin/date, +%s%N]"}


def start(daemon):
    daemon.configure(tables='[sources.ci]\nsecret_file = "webhook"')
    for name, action in THEN.items():
        daemon.define(WORKFLOW % action, f"then-{name}")
    return daemon.start()


def park(daemon, then, count):
    """Runs a second."""
    starts = [
        request(daemon, "/api/runs", {"workflow": f"then-{then}", "input": {"ticket": f"{then}{n}"}})
        for n in range(count)
    ]
    return count / seconds(lambda: send_all(daemon, starts, 201))


def event_for(daemon, then, n):
    return request(
        daemon, "/api/events", {"source": "ci", "type": "done", "id": f"{then}{n}", "subject": f"{then}{n}"}
    )


def finished(daemon, then, limit=1):
    return daemon.get(f"/api/runs?workflow=then-{then}&status=succeeded&limit={limit}")


def wake(daemon, then, count):
    """Runs a second, until the last has finished."""
    events = [event_for(daemon, then, n) for n in range(count)]

    def work():
        send_all(daemon, events, 202)
        eventually(lambda: finished(daemon, then)["total"] == count, 600)

    return count / seconds(work)


def latencies(daemon, count):
    """Milliseconds from sending an event until the process that it starts reads the clock."""
    runs, found = [daemon.run("then-clock", ticket=f"clock{n}") for n in range(count)], []
    for n, run in enumerate(runs):
        sent = []

        def stamped(n=n, sent=sent):
            event = event_for(daemon, "clock", n)
            sent.append(time.time_ns())
            yield event

        send_all(daemon, stamped(), 202, clients=1)
        time.sleep(0.01)  # asking sooner would compete with the launch
        found.append(
            (int(daemon.until(run, "succeeded")["steps"]["then"]["result"]["summary"]) - sent[0]) / 1e6
        )
    return found


def measure():
    parked = Figure("Start and park", "/s", [])
    woken = Figure("Wake and finish, no process", "/s", [])
    launched = Figure("Wake, launch and finish", "/s", [])
    for _ in range(ROUNDS):
        with scratch_daemon() as daemon:
            start(daemon)
            for then, figure in (("nothing", woken), ("true", launched)):
                parked.samples.append(park(daemon, then, RUNS))
                figure.samples.append(wake(daemon, then, RUNS))
    yield from (parked, woken, launched)
    with scratch_daemon() as daemon:
        park(start(daemon), "nothing", 10_000)
        yield Figure("Memory (PSS) at 10,000 waiting runs", "MiB", [pss_mib(daemon.process.pid)])
        yield Figure("Event to process started", "ms", latencies(daemon, 100))
