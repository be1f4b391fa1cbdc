"""What senders and attempts saw, noted outside the daemon, to hold the daemon's own account against."""

import json
import re
from collections import Counter

from tests.faults.load import DELIVERIES

STEPS = ("first", "second")


def workflow(ledger, seconds, attempts):
    """The workflow `load`, whose attempts take `seconds` and note their start and end in `ledger`."""
    note = f'$ROUSE_RUN $ROUSE_STEP $ROUSE_ATTEMPT>" >>{ledger}'
    work = {
        "run": f'echo "<began {note}; sleep {seconds}; echo "<ended {note}',
        "retry": {"attempts": attempts, "delay": "1ms"},
    }
    closed = {
        "source": "github",
        "type": "issues.closed",
        "subject": "acme/app#${{ state.job }}",
        "from": "anyone",
    }
    steps = {
        "first": work,
        "hear": {"wait": {"event": closed}, "timeout": "1d"},
        "nap": {"needs": ["hear"], "sleep": "20ms"},
        "second": {"needs": ["first", "nap"], **work},
    }
    return f"state: {{job: {{input: integer}}}}\nsteps: {json.dumps(steps)}\n"


def entries(text):
    return [entry.split() for entry in re.findall(r"<((?:sent|answered|began|ended) [^<>\n]*)>", text)]


def unanswered(text):
    """The deliveries that were sent and have no answer."""
    last = {(each[1], each[2]): each[0] for each in entries(text) if each[0] in ("sent", "answered")}
    return sum(kind == "sent" and part != "0" for (_, part), kind in last.items())


def at_work(text):
    """The attempts that began and have not ended."""
    last = {tuple(each[1:]): each[0] for each in entries(text) if each[0] in ("began", "ended")}
    return sum(kind == "began" for kind in last.values())


class Ledger:
    def __init__(self):
        self.next_part = {}
        self.runs = {}
        self.deliveries = set()
        self.began = Counter()
        self.statuses = Counter()

    def read(self, text):
        for kind, *words in entries(text):
            if kind == "began":
                self.began[tuple(words)] += 1
            elif kind == "sent":
                self.next_part.setdefault(int(words[0]), 0)
            elif kind == "answered":
                job, part, status = map(int, words[:3])
                self.statuses[status] += 1
                if status < 300:
                    self.next_part[job] = part + 1
                    if part:
                        self.deliveries.add(f"{job}-{part}")
                    else:
                        self.runs[job] = words[3]

    def plan(self, *, more):
        """For the senders. They never repeat what was acknowledged, so a loss stays a loss."""
        last = max(self.next_part, default=0)
        parts = [(job, self.next_part.get(job, 0)) for job in range(1, last + 1)]
        return json.dumps([[each for each in parts if each[1] <= DELIVERIES], last + 1 if more else None])

    def check(self, get):
        """Once all has ended. `get` asks the daemon's API."""
        runs = {run["id"]: run["status"] for run in _all(get, "runs", "workflow=load")}
        assert {runs.get(run) for run in self.runs.values()} == {"succeeded"}
        assert len(runs) == len(self.runs)
        stored = Counter(
            event["id"]
            for event in _all(get, "events", "source=github&subject=acme/app")
            if event["type"].startswith("issues.")
        )
        assert stored == Counter(self.deliveries)
        assert [attempt for attempt, times in self.began.items() if times > 1] == []
        assert {each[:2] for each in self.began} == {(run, step) for run in runs for step in STEPS}
        assert self.statuses.keys() <= {200, 201, 202}

    def __str__(self):
        return (
            f"{len(self.runs):,} runs, {len(self.deliveries):,} deliveries and {len(self.began):,} attempts; "
            f"{self.statuses[200]:,} requests had been stored but not answered"
        )


def _all(get, kind, query):
    before = ""
    while before is not None:
        page = get(f"/api/{kind}?{query}&limit=1000&before={before}")
        yield from page[kind]
        before = page["next"]
