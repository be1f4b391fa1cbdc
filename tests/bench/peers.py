"""Rouse over HTTP, beside LangGraph and DBOS in their own processes.

In a round, 2,000 runs wait for an event each. Half of them then launch /bin/true, and half nothing.
The contenders take turns, so that whatever else the machine does weighs on all alike.
"""

import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.bench import waking
from tests.bench.contenders import driving
from tests.bench.harness import CLIENTS, Figure, cpu_seconds, number, percentile, pss_mib, seconds
from tests.support.namespace import only_loopback

RUNS = 2000
MANY = (10_000, 100_000)
ROUNDS = 5
IDLE_SECONDS = 20  # at least; the scheduler's longest sleep is 10
ALARMS = 300

ROUSE, LANGGRAPH, TUNED = "Rouse", "LangGraph", "LangGraph, tuned"


class Contender(NamedTuple):
    name: str
    running: object
    needs: str | None = None  # a module
    rounds: range = range(ROUNDS)
    latencies: int = 50


# DBOS takes ten times as long as the rest, and on SQLite it looks for events once a second.
CONTENDERS = [
    Contender(ROUSE, waking.rouse),
    Contender(LANGGRAPH, driving.langgraph, "langgraph.checkpoint.sqlite"),
    Contender(TUNED, partial(driving.langgraph, options=["tuned"]), "langgraph.checkpoint.sqlite"),
    Contender("DBOS, PostgreSQL", driving.dbos_postgres, "dbos", range(0, ROUNDS, 3)),
    Contender("DBOS, SQLite", driving.dbos_sqlite, "dbos", range(1, ROUNDS, 3), latencies=3),
]


class Row(NamedTuple):
    title: str
    must: float | None = None
    aim: float | None = None
    lead: bool = False  # the goals are leads over LangGraph; otherwise the most that Rouse may take
    rate: bool = False


PARK = Row("Start and park, per second", 6, 10, lead=True, rate=True)
LATENCY = Row("Event to process started, p50, ms", 1.25, 2, lead=True)
WAKE = {
    "true": Row("Wake, launch and finish, per second", 2.5, 4, lead=True, rate=True),
    "nothing": Row("Wake and finish with no process, per second", 5, 10, lead=True, rate=True),
}
FLUSHES = {
    ("park", 1): Row("Flushes per start, alone", 1),
    ("wake", 1): Row("Flushes per wake with a process, alone", 2),
    ("park", CLIENTS): Row("Flushes per start, under load", 0.99),
    ("wake", CLIENTS): Row("Flushes per wake with a process, under load", 1.99),
}
MEMORY = {
    RUNS: Row(f"PSS at {RUNS:,} waiting runs, MiB"),
    MANY[0]: Row(f"PSS at {MANY[0]:,}, MiB"),
    MANY[1]: Row(f"PSS at {MANY[1]:,}, MiB", 80, 55),
}
SHARED = Row(f"PSS at {MANY[1]:,} where another process shares Python's pages, MiB")
RESTART = Row(f"From a kill to the first run finished, at {RUNS:,}, s")
LATE_RESTART = Row(f"The same at {MANY[1]:,}, s", aim=0.5)
GROWTH = Row(f"That at {MANY[1]:,} over that at {RUNS:,}", 1.3)
IDLE = Row(f"Idle at {MANY[1]:,}, % of a core", 0.1)
LATENESS = Row("Alarm lateness, p99, unloaded, ms", 20, 5)
ROWS = [PARK, LATENCY, *WAKE.values(), *FLUSHES.values(), *MEMORY.values(), SHARED]
ROWS += [RESTART, LATE_RESTART, GROWTH, IDLE, LATENESS]


def present():
    for contender in CONTENDERS:
        if contender.needs and not driving.is_installed(contender.needs):
            print(f"  Skipped {contender.name}: it is not installed. `make bench` installs it.")
        elif contender.running is driving.dbos_postgres and not driving.POSTGRES:
            print(f"  Skipped {contender.name}: there is no server. Install Debian's postgresql.")
        else:
            yield contender


def warm(engine):
    for then in WAKE:
        engine.park(then, CLIENTS, -CLIENTS)
        engine.wake(then, CLIENTS, -CLIENTS)


def restart(engine, ticket):
    engine.kill()
    return seconds(lambda: (engine.start(), engine.wake("nothing", 1, ticket)))


def play(contender):
    half = RUNS // 2
    with contender.running() as engine:
        warm(engine)
        yield PARK, statistics.harmonic_mean([engine.park(then, half) for then in WAKE])
        yield MEMORY[RUNS], engine.memory()
        engine.park("nothing", 1, half)
        yield RESTART, restart(engine, half)
        engine.settle(RUNS)
        yield LATENCY, statistics.median(engine.latencies(contender.latencies))
        for then, row in WAKE.items():
            yield row, engine.wake(then, half)


def flushes(contender):
    """In a pass of their own, since tracing slows each flush."""
    with tempfile.TemporaryDirectory(prefix="rouse-bench-") as folder:
        Path(folder).chmod(0o777)  # PostgreSQL runs as another user
        trace = Path(folder, "trace")
        strace = [shutil.which("strace"), "-Dfqq", "--seccomp-bpf", "--trace=fsync,fdatasync", "-o", trace]

        def so_far():
            time.sleep(0.2)  # for writes that follow the answer
            return trace.read_text().count("sync(")

        with contender.running(strace) as engine:
            warm(engine)
            before = so_far()
            for (act, clients), row in FLUSHES.items():
                if clients > 1:
                    getattr(engine, act)("true", count := 10 * clients, 100)
                else:
                    # Each ends before the next begins, or they would share flushes.
                    for n in range(count := min(contender.latencies, 20)):
                        getattr(engine, act)("true", 1, n, clients)
                yield row, ((after := so_far()) - before) / count
                before = after


def fill(engine):
    warm(engine)
    parked = 0
    for count in MANY:
        engine.park("nothing", count - parked, parked)
        parked = count
        yield MEMORY[count], engine.memory()
    yield SHARED, pss_mib(engine.daemon.process.pid, alone=False)


def collect(contenders):
    samples = defaultdict(list)

    def note(name, found):
        for row, value in found:
            samples[row, name].append(value)

    with waking.rouse() as large:
        note(ROUSE, fill(large))
        # It idles while the flushes are counted, which no timing depends on.
        pid, began = large.daemon.process.pid, time.monotonic()
        before = cpu_seconds(pid)
        if shutil.which("strace"):
            for contender in contenders:
                note(contender.name, flushes(contender))
        else:
            print("  Skipped the flushes: strace is not installed.")
        time.sleep(max(began + IDLE_SECONDS - time.monotonic(), 0))
        note(ROUSE, [(IDLE, 100 * (cpu_seconds(pid) - before) / (time.monotonic() - began))])
        for round_ in range(ROUNDS):
            print(f"  Round {round_ + 1} of {ROUNDS}", flush=True)
            note(ROUSE, [(LATE_RESTART, restart(large, round_))])
            for contender in contenders:
                if round_ in contender.rounds:
                    note(contender.name, play(contender))
        note(ROUSE, [(LATENESS, percentile([waking.lateness(large.daemon) for _ in range(ALARMS)], 0.99))])
    late, early = (statistics.median(samples[row, ROUSE]) for row in (LATE_RESTART, RESTART))
    note(ROUSE, [(GROWTH, late / early)])
    return {key: Figure("", "", values) for key, values in samples.items()}


def verdict(row, goal, ours, lead):
    if goal is None:
        return ""
    wanted = f"{goal:g}x" if row.lead else f"≤ {goal:g}"
    if (lead if row.lead else ours) is None:
        return f"{wanted}: not measured"
    return f"{wanted}: {'holds' if (lead >= goal if row.lead else ours.median <= goal) else '**missed**'}"


def lead_of(row, ours, theirs):
    if not (ours and theirs):
        return None
    return ours.median / theirs.median if row.rate else theirs.median / ours.median


def table(names, figures):
    yield ["Median (least to most)", *names, "Lead over LangGraph", "Over tuned", "Must", "Aim"]
    yield ["---"] * (len(names) + 5)
    for row in ROWS:
        ours = figures.get((row, ROUSE))
        leads = [lead_of(row, ours, figures.get((row, name))) for name in (LANGGRAPH, TUNED)]
        cells = [
            number(each.median) + each.spread if (each := figures.get((row, name))) else "" for name in names
        ]
        goals = [verdict(row, goal, ours, leads[0]) for goal in (row.must, row.aim)]
        yield [row.title, *cells, *(f"{number(lead)}x" if lead else "" for lead in leads), *goals]


def measure():
    with only_loopback():
        contenders = list(present())
        figures = collect(contenders)
    for cells in table([each.name for each in contenders], figures):
        yield f"| {' | '.join(cells)} |"
