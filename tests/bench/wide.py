"""Every feature by each way that reaches it, at a usual size and at ten times that.

Beside each time stand the daemon's own CPU time, and the longest that it kept /healthz waiting.
Those probes add a few percent of the elapsed time to its CPU time.
`SHAPES=chain,crowd` picks some of the functions in shapes.py.
"""

import os
import time
from contextlib import contextmanager
from typing import NamedTuple

from tests.bench.doors import Doors
from tests.bench.harness import cpu_seconds, number, scratch_daemon
from tests.bench.shapes import SHAPES

STALL_MS = 50
GROWTH = 15  # for ten times the job, with room for noise


class Cost(NamedTuple):
    wall: float
    cpu: float
    stall: float


def costs(play, size):
    found = {}
    with scratch_daemon() as daemon, Doors(daemon) as doors:

        @contextmanager
        def timed(name):
            doors.longest_stall()
            began, before = time.perf_counter(), cpu_seconds(daemon.process.pid)
            yield
            wall, cpu = time.perf_counter() - began, cpu_seconds(daemon.process.pid) - before
            found[name] = Cost(1000 * wall, 1000 * cpu, doors.longest_stall())

        doors.restart()
        play(doors, timed, size)
    return found


def measure():
    wanted = os.environ.get("SHAPES", "").split(",")
    yield "| What | Usual, ms | Ten times, ms | Daemon's CPU, ms | Its growth | Longest stall, ms |"
    yield "| --- " * 6 + "|"
    for title, size, play in SHAPES:
        if wanted == [""] or play.__name__ in wanted:
            yield f"| **{title.format(size)}** " + "| " * 5 + "|"
            usual, large = costs(play, size // 10), costs(play, size)
            for name, cost in large.items():
                growth, stall = cost.cpu / usual[name].cpu, max(cost.stall, usual[name].stall)
                cells = [
                    *map(number, (usual[name].wall, cost.wall, cost.cpu)),
                    ("**{}x**" if growth > GROWTH else "{}x").format(number(growth)),
                    ("**{}**" if stall > STALL_MS else "{}").format(number(stall)),
                ]
                yield f"| {name} | {' | '.join(cells)} |"
