-- Snapshots hold child runs in pages now. They are only caches, and are written again.
DELETE FROM snapshots;
