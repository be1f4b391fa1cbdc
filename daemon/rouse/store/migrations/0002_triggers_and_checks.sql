-- The active runs that triggers started: a cache, like `subscriptions`.
CREATE TABLE trigger_runs (
    workflow TEXT NOT NULL,
    key TEXT NOT NULL,
    run TEXT NOT NULL,
    PRIMARY KEY (workflow, key, run)
) STRICT, WITHOUT ROWID;

-- What starts once no run has its key.
CREATE TABLE trigger_queue (
    workflow TEXT NOT NULL,
    key TEXT NOT NULL,
    firing TEXT NOT NULL,
    PRIMARY KEY (workflow, key)
) STRICT;

-- The counts that end loops. One that is `paused` stays until a person resumes it.
CREATE TABLE trigger_guards (
    workflow TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    count INTEGER NOT NULL,
    at INTEGER NOT NULL,
    paused TEXT,
    PRIMARY KEY (workflow, kind, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX trigger_guards_paused ON trigger_guards (workflow) WHERE paused IS NOT NULL;

CREATE TABLE cron_ticks (
    workflow TEXT NOT NULL,
    schedule TEXT NOT NULL,
    due INTEGER,
    last TEXT, -- what the previous tick did
    PRIMARY KEY (workflow, schedule)
) STRICT, WITHOUT ROWID;
CREATE INDEX cron_ticks_by_due ON cron_ticks (due) WHERE due IS NOT NULL;

-- What is known of commits (scope @SHA) and pull requests (#N). `repo` is in lower case.
CREATE TABLE facts (
    repo TEXT NOT NULL,
    scope TEXT NOT NULL,
    key TEXT NOT NULL,
    body TEXT NOT NULL,
    at INTEGER NOT NULL, -- when it was first stored
    PRIMARY KEY (repo, scope, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX facts_by_head ON facts (repo, key) WHERE key GLOB 'head:*';

-- One for each `checks` entry of an active wait.
CREATE TABLE watches (
    run TEXT NOT NULL,
    step TEXT NOT NULL,
    entry TEXT NOT NULL,
    repo TEXT NOT NULL,
    sha TEXT NOT NULL, -- empty until the head is known
    pull INTEGER NOT NULL, -- or 0
    due INTEGER NOT NULL, -- when to judge it again
    ask_at INTEGER, -- when to ask GitHub
    body TEXT NOT NULL,
    PRIMARY KEY (run, step, entry)
) STRICT, WITHOUT ROWID;
CREATE INDEX watches_by_commit ON watches (repo, sha);
CREATE INDEX watches_by_pull ON watches (repo, pull);
CREATE INDEX watches_by_due ON watches (due);
CREATE INDEX watches_by_ask ON watches (ask_at) WHERE ask_at IS NOT NULL;

-- GitHub's webhooks that have delivered here. Failures before `since` are dealt with.
CREATE TABLE hooks (
    owner TEXT NOT NULL,
    id INTEGER NOT NULL,
    since INTEGER NOT NULL,
    PRIMARY KEY (owner, id)
) STRICT, WITHOUT ROWID;

-- Runs whose clones are yet to be removed, and how long each log was when it ended.
CREATE TABLE spent_workspaces (
    run TEXT PRIMARY KEY,
    length INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
