-- Times are milliseconds since the Unix epoch.

CREATE TABLE definitions (
    digest TEXT PRIMARY KEY,
    format TEXT NOT NULL,
    text TEXT NOT NULL,
    filename TEXT NOT NULL,
    posted INTEGER NOT NULL
) STRICT;

-- The only authority on a run. `runs`, `snapshots` and `subscriptions` are caches of its fold.
CREATE TABLE records (
    run TEXT NOT NULL,
    n INTEGER NOT NULL CHECK (n >= 1),
    body TEXT NOT NULL,
    PRIMARY KEY (run, n)
) STRICT, WITHOUT ROWID;

-- Ids sort in the order in which runs started.
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    workflow TEXT NOT NULL,
    definition TEXT NOT NULL,
    title TEXT,
    parent TEXT,
    started_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    length INTEGER NOT NULL,
    status TEXT NOT NULL,
    needs_person INTEGER NOT NULL,
    activity TEXT NOT NULL,
    until INTEGER,
    subjects TEXT NOT NULL,
    cost_usd REAL NOT NULL,
    alarm INTEGER,
    wants INTEGER NOT NULL, -- the lanes in which it waits for a slot
    alive INTEGER NOT NULL, -- attempts that hold one
    CHECK ((alarm IS NULL) = (status = 'succeeded' OR status = 'failed' OR status = 'cancelled'))
) STRICT, WITHOUT ROWID;
CREATE INDEX runs_by_alarm ON runs (alarm) WHERE alarm IS NOT NULL;
CREATE INDEX runs_by_status ON runs (status);
CREATE INDEX runs_by_workflow ON runs (workflow);
CREATE INDEX runs_needing_person ON runs (id) WHERE needs_person;
CREATE INDEX runs_busy ON runs (id) WHERE wants + alive > 0;

-- Counting must not cost more as runs pile up.
CREATE TABLE run_counts (
    workflow TEXT NOT NULL,
    status TEXT NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (workflow, status)
) STRICT, WITHOUT ROWID;
CREATE TRIGGER count_new_run AFTER INSERT ON runs BEGIN
    INSERT INTO run_counts VALUES (new.workflow, new.status, 1) ON CONFLICT DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER count_changed_run AFTER UPDATE OF status ON runs WHEN new.status != old.status BEGIN
    UPDATE run_counts SET count = count - 1 WHERE workflow = old.workflow AND status = old.status;
    INSERT INTO run_counts VALUES (new.workflow, new.status, 1) ON CONFLICT DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER count_removed_run AFTER DELETE ON runs BEGIN
    UPDATE run_counts SET count = count - 1 WHERE workflow = old.workflow AND status = old.status;
END;

-- The fold of a long log's first `length` records. Any row may be deleted.
CREATE TABLE snapshots (
    run TEXT PRIMARY KEY,
    length INTEGER NOT NULL,
    body TEXT NOT NULL
) STRICT;

-- `topic` is source, type and subject, a line each. `wait` is STEP.VISIT.ENTRY.
CREATE TABLE subscriptions (
    topic TEXT NOT NULL,
    run TEXT NOT NULL,
    wait TEXT NOT NULL,
    PRIMARY KEY (topic, run, wait)
) STRICT, WITHOUT ROWID;

-- The `key` of a request to start a run, and a digest of what it asked for.
CREATE TABLE start_keys (
    key TEXT PRIMARY KEY,
    digest BLOB NOT NULL,
    run TEXT NOT NULL UNIQUE
) STRICT, WITHOUT ROWID;

-- The newest row is never removed: runs remember positions in `seq`, so it must not start over.
CREATE TABLE events (
    seq INTEGER PRIMARY KEY,
    source TEXT NOT NULL,
    id TEXT NOT NULL,
    digest BLOB,
    recorded_at INTEGER NOT NULL,
    type TEXT NOT NULL,
    body TEXT, -- null once only the id is kept
    effects TEXT -- why it did or did not start or wake a run
) STRICT;
CREATE UNIQUE INDEX events_by_id ON events (source, id) WHERE source != 'rouse';

CREATE TABLE event_subjects (
    subject TEXT NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (subject, seq)
) STRICT, WITHOUT ROWID;

-- Runs whose rows are gone, and whose files and records are next.
CREATE TABLE removed_runs (
    run TEXT PRIMARY KEY
) STRICT, WITHOUT ROWID;

-- Single values, which marks.py names.
CREATE TABLE marks (
    name TEXT PRIMARY KEY,
    value ANY NOT NULL
) STRICT, WITHOUT ROWID;
