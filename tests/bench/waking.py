"""Rouse's side of `peers`: runs that each wait for an event of their own, and then launch a process or nothing."""

import socket
import time
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlsplit

from rouse.core.times import parse_instant
from tests.bench.harness import CLIENTS, pss_mib, request, scratch_daemon, seconds, send_all
from tests.support.daemon import eventually

WORKFLOW = """
    state: {ticket: {input: string}}
    steps:
      park: {wait: {event: {source: ci, type: done, subject: "${{ state.ticket }}"}}, timeout: 1d}
      then: {needs: [park], %s}
"""
THEN = {"nothing": "", "true": "run: [/bin/true]", "clock": "run: [/bin/date, +%s%N]"}


def start(daemon, prefix=()):
    daemon.configure(tables='[sources.ci]\nsecret_file = "webhook"')
    for name, action in THEN.items():
        daemon.define(WORKFLOW % action, f"then-{name}")
    daemon.define("steps: {nap: {sleep: 20ms}}", "nap")
    return daemon.start(prefix)


def park(daemon, then, count, first=0, clients=CLIENTS):
    """Runs a second."""
    starts = [
        request(daemon, "/api/runs", {"workflow": f"then-{then}", "input": {"ticket": f"{then}{n}"}})
        for n in range(first, first + count)
    ]
    return count / seconds(lambda: send_all(daemon, starts, 201, clients))


def event_for(daemon, then, n):
    return request(
        daemon, "/api/events", {"source": "ci", "type": "done", "id": f"{then}{n}", "subject": f"{then}{n}"}
    )


def finished(daemon, then):
    return daemon.get(f"/api/runs?workflow=then-{then}&status=succeeded&limit=1")["total"]


def wake(daemon, then, count, first=0, clients=CLIENTS):
    """Runs a second, until the last has finished."""
    events = [event_for(daemon, then, n) for n in range(first, first + count)]
    total = finished(daemon, then) + count

    def work():
        send_all(daemon, events, 202, clients)
        eventually(lambda: finished(daemon, then) == total, 600)

    return count / seconds(work)


def latencies(daemon, count):
    """Milliseconds from sending an event until the process that it starts reads the clock."""
    runs, sent = [daemon.run("then-clock", ticket=f"clock{n}") for n in range(count)], []
    address = urlsplit(daemon.url)
    with socket.create_connection((address.hostname, address.port)) as connection:
        for n in range(count):
            event = event_for(daemon, "clock", n)
            sent.append(time.time_ns())
            connection.sendall(event)
            assert connection.recv(4096)[9:12] == b"202"
            time.sleep(0.015)  # each ends before the next is sent
    clocks = (daemon.until(run, "succeeded")["steps"]["then"]["result"]["summary"] for run in runs)
    return [(int(clock) - began) / 1e6 for clock, began in zip(clocks, sent, strict=True)]


def lateness(daemon):
    """Milliseconds from when a `sleep` is due until a long poll hears that its end is on disk."""
    _, run = daemon.call("POST", "/api/runs", {"workflow": "nap"})
    assert daemon.get(f"/api/runs/{run['id']}?after={run['records']}")["status"] == "succeeded"
    return time.time() * 1000 - parse_instant(run["steps"]["nap"]["wait"]["sleep"]["until"])


class Rouse:
    def __init__(self, daemon):
        self.daemon = daemon
        self.start = daemon.start
        self.park, self.wake, self.latencies = (partial(each, daemon) for each in (park, wake, latencies))

    def kill(self):
        self.daemon.kill()
        self.daemon.log_file.unlink()  # or the start would be timed with reading it

    def settle(self, _count):
        """A restart leaves it nothing to catch up on."""

    def memory(self):
        return pss_mib(self.daemon.process.pid)


@contextmanager
def rouse(prefix=()):
    with scratch_daemon() as daemon:
        yield Rouse(start(daemon, prefix))
