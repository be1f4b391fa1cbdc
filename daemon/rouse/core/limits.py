"""Every stated limit, in one place. Sizes are bytes of JSON, times are milliseconds."""

KIB = 1024
MIB = 1024 * KIB

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

WEBHOOK_BODY = 25 * MIB
BODY = 1 * MIB
CONNECTIONS = 1024
REQUEST_BYTES = 64 * MIB  # of all requests that are arriving or being served
EVENT_DATA = 8 * KIB
STEPS = 500
UPDATES = 1 * MIB
STATE = 16 * MIB
ORDER = 4 * MIB  # what one attempt is given: its prompt, arguments and env, or what it waits for
LOG = 256 * MIB
OUTPUT = 64 * MIB
ROOM_TO_LAUNCH = 1 * MIB
SUMMARY_CHARS = 4_000
HANDOFF_CHARS = 16_000
NESTING = 64
DEADLINE = 90 * DAY
CHILD_DEPTH = 8
FOR_EACH_ITEMS = 10_000
FOR_EACH_WORK = 1_000_000  # units, for `with` over all items
NESTED_RUNS = 10_000
RESUMES = 3
EVENT_IDS = 180 * DAY  # for so long, a late repeat is still a repeat

TRIGGER_CHAIN = 8
TRIGGER_FAILURES = 3
TRIGGER_RUNS_AN_HOUR = 100
TRIGGER_STREAK = 20  # runs on one issue, pull request or red branch
TRIGGER_QUIET = 6 * HOUR  # ends a streak
