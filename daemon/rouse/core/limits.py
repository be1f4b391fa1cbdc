"""Every stated limit, in one place. Sizes are bytes of JSON, times are milliseconds."""

KIB = 1024
MIB = 1024 * KIB

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

WEBHOOK_BODY = 25 * MIB
BODY = 1 * MIB
EVENT_DATA = 8 * KIB
STEPS = 500
UPDATES = 1 * MIB
STATE = 16 * MIB
OUTPUT = 64 * MIB
SUMMARY_CHARS = 4_000
HANDOFF_CHARS = 16_000
NESTING = 64
DEADLINE = 90 * DAY
CHILD_DEPTH = 8
FOR_EACH_ITEMS = 10_000
RESUMES = 3
EVENT_IDS = 180 * DAY  # for so long, a late repeat is still a repeat

TRIGGER_CHAIN = 8
TRIGGER_FAILURES = 3
TRIGGER_RUNS_AN_HOUR = 100
TRIGGER_STREAK = 20  # runs on one issue, pull request or red branch
TRIGGER_QUIET = 6 * HOUR  # ends a streak
