"""How long webhooks take while a sweep removes old runs, with their keys, events and output."""

import itertools
import os
import sqlite3
import time
import uuid
from contextlib import closing

from rouse.core.limits import DAY
from tests.bench.harness import Figure, percentile, request, scratch_daemon, send_all
from tests.support.daemon import WEBHOOK_SECRET

RUNS = 100_000
WITH_FILES = 10  # one run in so many
SOURCE = '[sources.ci]\nsecret_file = "webhook"\n'

# Copies of one real run, with its records and its three events, from two days ago.
COPIES = f"""
    UPDATE runs SET updated_at = updated_at - {2 * DAY};
    UPDATE events SET recorded_at = recorded_at - {2 * DAY};
    CREATE TEMP TABLE copies AS
        WITH RECURSIVE numbers(k) AS (SELECT 1 UNION ALL SELECT k + 1 FROM numbers WHERE k < {RUNS - 1})
        SELECT k, format('%012d', k) AS new FROM numbers;
    CREATE TEMP TABLE model AS SELECT * FROM runs;
    CREATE TEMP TABLE more AS SELECT model.*, new FROM copies CROSS JOIN model;
    UPDATE more SET id = new;
    ALTER TABLE more DROP COLUMN new;
    INSERT INTO runs SELECT * FROM more;
    INSERT INTO records SELECT new, n, body FROM copies CROSS JOIN records;
    INSERT INTO start_keys SELECT hex(randomblob(16)), randomblob(12), new FROM copies;
    INSERT INTO events
        SELECT k * 3 + seq, source, replace(events.id, model.id, new), digest, recorded_at, type,
            replace(body, model.id, new), effects
        FROM copies CROSS JOIN model CROSS JOIN events;
    INSERT OR IGNORE INTO event_subjects SELECT value, seq FROM events, json_each(body, '$[0]');
"""


def fill(daemon):
    daemon.define("steps: {one: {}, two: {needs: [one]}}")
    daemon.start().run()
    daemon.stop()
    with closing(sqlite3.connect(daemon.folder / "state/rouse.db")) as db:
        db.executescript(COPIES)
        for (run,) in db.execute("SELECT id FROM runs").fetchall()[::WITH_FILES]:
            (attempt := daemon.folder / "state/runs" / run / "one.1.1").mkdir(parents=True)
            (attempt / "stdout").write_text("Done.\n")
    os.sync()  # or the daemon's flushes would wait for all this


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
        usual = webhooks(daemon.start(), lambda n: n < 3000)
        # A shorter retention brings the first sweep forward.
        daemon.configure(tables=f'{SOURCE}[retention]\nruns = "5s"\nevents = "1d"')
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
