"""What the pages cost: to render as runs, steps and logs grow, and to a busy daemon while they are open."""

import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from urllib.parse import urlsplit

from tests.bench import waking
from tests.bench.harness import Figure, cpu_seconds, pss_mib, request, scratch_daemon, seconds, send_all

WAKES = 5000
ROUNDS = 5

CHAIN = "steps:\n  s0: {}\n" + "".join(f"  s{n}: {{needs: [s{n - 1}]}}\n" for n in range(1, 499))
CHAIN += "  last: {needs: [s498], sleep: 1d}\n"
LONG = """
    state: {laps: {list: string}}
    steps:
      lap: {set: {laps: %s}, max_visits: 2500, next: [{if: steps.lap.visit < 2500, to: lap}]}
""" % ("x" * 1000)


def timed(daemon, name, path, count=30):
    took = send_all(daemon, [request(daemon, path)] * (count + 1), 200, clients=1)
    return Figure(name, "ms", [1000 * each for each in took[1:]])


def longest_stall(daemon, paths):
    """Milliseconds for which /healthz waits at worst, while these pages are rendered."""
    rendering = threading.Thread(target=lambda: [daemon.get(path) for path in paths * 10])

    def probes():
        while rendering.is_alive():
            yield request(daemon, "/healthz")

    rendering.start()
    return 1000 * max(send_all(daemon, probes(), 200, clients=1))


@contextmanager
def open_pages(daemon, paths):
    """A live stream for each, read as fast as it comes."""

    def drain(connection):
        with suppress(OSError):
            while connection.recv(1 << 20):
                pass

    address = urlsplit(daemon.url)
    with ExitStack() as stack:
        for path in paths:
            connection = stack.enter_context(socket.create_connection((address.hostname, address.port)))
            stack.callback(lambda connection=connection: connection.shutdown(socket.SHUT_RDWR))
            connection.sendall(request(daemon, f"{path}?live=1"))
            assert connection.recv(100).startswith(b"HTTP/1.1 200")
            threading.Thread(target=drain, args=(connection,)).start()
        time.sleep(4 if paths else 0)  # past the first frames, and the rest that follows them
        yield


def waking_cost(watched):
    """Half of the twenty pages are the two lists, and half are runs that are about to be woken."""
    with scratch_daemon() as daemon:
        waking.park(waking.start(daemon), "nothing", WAKES)
        runs = [f"/runs/{run['id']}" for run in daemon.get("/api/runs?limit=1000")["runs"][::100]]
        with open_pages(daemon, ["/"] * 7 + ["/events"] * 3 + runs if watched else []):
            before = cpu_seconds(daemon.process.pid)
            rate = waking.wake(daemon, "nothing", WAKES)
            return rate, 1e6 * (cpu_seconds(daemon.process.pid) - before) / WAKES


def renders():
    with scratch_daemon() as daemon:
        daemon.define(CHAIN, "chain")
        daemon.define(LONG, "long")
        waking.park(waking.start(daemon), "nothing", 100)
        before = pss_mib(daemon.process.pid)
        yield Figure("First page after a start", "ms", [1000 * seconds(lambda: daemon.get("/"))])
        yield Figure("Memory (PSS) that the first page adds", "MiB", [pss_mib(daemon.process.pid) - before])
        tall, long = daemon.run("chain"), daemon.run("long")
        daemon.until(tall, "waiting", "last")
        daemon.until(long, "succeeded")
        paths = {
            "Run of 500 steps": f"/runs/{tall}",
            "Run of 10,000 records and 2.5 MB of state": f"/runs/{long}",
            "The same run as of record 9,999": f"/runs/{long}?at=9999",
        }
        for name, path in paths.items():
            yield timed(daemon, name, path)
            yield Figure(f"{name}: size", "KiB", [len(daemon.get(path)) / 1024])
        yield Figure("Longest stall while those render", "ms", [longest_stall(daemon, list(paths.values()))])


def lists():
    """In turns, so that whatever else the machine does weighs on both alike."""
    with scratch_daemon() as few, scratch_daemon() as many:
        figures = {few: Figure("List at 100 runs", "ms", []), many: Figure("List at 100,000 runs", "ms", [])}
        waking.park(waking.start(few), "nothing", 100)
        waking.park(waking.start(many), "nothing", 100_000)
        for daemon, figure in list(figures.items()) * 20:
            figure.samples += timed(daemon, "", "/", 5).samples
        yield from figures.values()
        yield timed(many, "Search of 100,000 runs that finds none", "/?search=absent", 5)


def wakes():
    names = {False: "no page open", True: "twenty pages open"}
    samples = {watched: [] for watched in names}
    for watched in list(names) * ROUNDS:
        samples[watched].append(waking_cost(watched))
    for watched, name in names.items():
        rates, costs = zip(*samples[watched], strict=True)
        yield Figure(f"Wake and finish, {name}", "/s", list(rates))
        yield Figure(f"Daemon's CPU time for a wake, {name}", "µs", list(costs))


def measure():
    yield from chain(renders(), lists(), wakes())
