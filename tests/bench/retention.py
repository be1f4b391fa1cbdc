"""How long webhooks take while a sweep removes old runs, with their keys, events and output."""

import itertools
import sqlite3
import time
import uuid
from contextlib import closing

from tests.bench.harness import Figure, percentile, request, scratch_daemon, send_all
from tests.support.daemon import WEBHOOK_SECRET

RUNS = 100_000
WITH_FILES = 10  # one run in so many
SOURCE = '[sources.ci]\nsecret_file = "webhook"\n'


def fill(daemon):
    daemon.define("steps: {one: {}, two: {needs: [one]}}")
    daemon.start()
    starts = (
        request(daemon, "/api/runs", {"workflow": "flow", "key": str(uuid.uuid4())}) for _ in range(RUNS)
    )
    send_all(daemon, starts, 201)
    daemon.stop()
    with closing(sqlite3.connect(daemon.folder / "state/rouse.db")) as db, db:
        db.execute("UPDATE runs SET updated_at = 0")
        db.execute("UPDATE events SET recorded_at = 0")
        for (run,) in db.execute("SELECT id FROM runs").fetchall()[::WITH_FILES]:
            (attempt := daemon.folder / "state/runs" / run / "one.1.1").mkdir(parents=True)
            (attempt / "stdout").write_text("Done.\n")
    daemon.log_file.unlink()


def webhooks(daemon, going):
    """Milliseconds, for one after another."""
    headers = {"Authorization": f"Bearer {WEBHOOK_SECRET}"}
    events = (
        request(daemon, "/webhooks/ci", {"id": str(uuid.uuid4()), "type": "done"}, headers)
        for _ in itertools.takewhile(going, itertools.count())
    )
    return [took * 1000 for took in send_all(daemon, events, 202, clients=1)]


def measure():
    with scratch_daemon() as daemon:
        daemon.configure(tables=SOURCE)
        fill(daemon)
        usual = webhooks(daemon.start(), lambda n: n < 5000)
        # A shorter retention brings the first sweep forward.
        daemon.configure(tables=f'{SOURCE}[retention]\nruns = "5s"')
        with daemon.log_file.open() as log:
            log.read()
            daemon.reload()
            began = time.perf_counter()
            during = webhooks(daemon, lambda _: "retention.swept" not in log.read())
        took = time.perf_counter() - began
        assert daemon.logged("retention.swept")[0]["runs"] == RUNS
    yield Figure(f"Removing {RUNS:,} runs and their events", "s", [took])
    for name, samples in (("with no sweep", usual), ("during the sweep", during)):
        for share, label in ((0.5, "p50"), (0.99, "p99"), (1, "slowest")):
            yield Figure(f"Webhook {name}, {label} of {len(samples):,}", "ms", [percentile(samples, share)])
