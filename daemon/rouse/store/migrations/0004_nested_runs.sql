-- How many runs have started two or more levels below a run. The row goes when that run ends.
CREATE TABLE nested_runs (
    run TEXT PRIMARY KEY,
    count INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

DELETE FROM snapshots;
