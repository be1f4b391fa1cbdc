"""Shows that the tests can fail: breaks one promise at a time in a copy, and expects an assertion to object.

`python -m tests.simulation.sabotage [WORDS]...` tries only those with some of these words.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.parts import ROOT

CHECKS = {
    "simulator": (
        "-c",
        "from tests.simulation.search import *\nfor n in range(3): search(n, 35, Counts(), shrink=False)",
    ),
    "sweep": ("-m", "pytest", "-q", "--tb=short", "tests/simulation/test_sweep.py"),
    "regression tests": ("-m", "pytest", "-q", "--tb=short", "tests/simulation/test_found.py"),
    "retention tests": ("-m", "pytest", "-qx", "--tb=short", "tests/maintenance/test_retention.py"),
    "settings": ("-m", "pytest", "-q", "--tb=short", "tests/simulation/test_simulation.py", "-k", "flushed"),
}
# The promise, what is broken, what should notice, the file, and the edit.
BREAKS = [
    (1, "answer before the commit", "simulator", "engine/writer.py",
     "            await batch.commit()\n",
     "            [i.answer.done() or isinstance(a, Exception) or i.answer.set_result(a) for i, a in zip(items, answers)]\n"
     "            await batch.commit()\n"),
    (1, "keep a failed batch's writes", "simulator", "store/transaction.py",
     "await self._connection.rollback()", "pass"),
    (1, "don't flush commits", "settings", "store/database.py", "synchronous = FULL", "synchronous = OFF"),
    (2, "fold a list from another version's items", "simulator", "core/fold.py",
     "run.channels[name] = run.state[name]", "run.channels[name]"),
    (2, "leave a cached row as it was", "simulator", "store/runs.py",
     "    else:\n        tx.queue(_UPDATE", "    elif row.status != 'paused':\n        tx.queue(_UPDATE"),
    (3, "keep a task for each waiting run", "simulator", "engine/dispatcher.py",
     "        run = held.run\n",
     "        run = held.run\n        if run.active:\n            asyncio.create_task(asyncio.Event().wait())\n"),
    (3, "leave subscriptions behind", "simulator", "store/subscriptions.py", "in old - new:", "in ():"),
    (4, "set no alarm for a run's deadline", "simulator", "core/schedule.py",
     "    due = run.deadline\n", "    due = run.deadline + 10**13\n"),
    (4, "don't look back for `since`", "simulator", "core/visits.py", "mark = min(mark, cause.began)", "pass"),
    (4, "hear an event just after a checks wait's deadline", "regression tests", "core/waits.py",
     "        if is_overdue(draft.run.steps[name], draft.now):\n", "        if False:\n"),
    (4, "remove events that a run still needs", "retention tests", "engine/retention.py",
     "needs.seq = min((needs.seq, *_looks_back_to(held)))", "pass"),
    (5, "launch again after a restart", "simulator", "engine/engine.py", "adopting=True", "adopting=False"),
    (5, "forget slots at a restart", "simulator", "engine/engine.py",
     "count_alive(world.slots.used, held.run, +1)", "pass"),
    (5, "start a step before all its needs", "simulator", "core/flow.py",
     "return all(need == releasing", "return not workflow.steps[name].needs or any(need == releasing"),
    (5, "post a comment without looking for it", "sweep", "github/actions/issues.py",
     'if marker.strip() in fields.text(existing, "body"):', "if False:"),
    (6, "hand an event's data to the next agent", "simulator", "core/handoff.py",
     '("id", "type", "time")', '("id", "type", "time", "data")'),
    (6, "don't mark outsiders' text", "simulator", "authoring/expressions/templates.py",
     "if flows.is_untrusted(origins)", "if False"),
]  # fmt: skip


def objection(check, file, old, new):
    """The assertion that failed, or None."""
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        for folder in ("daemon", "tests", "config"):
            shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("state", "secrets"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        path = copy / "daemon/rouse" / file
        text = path.read_text()
        assert text.count(old) == 1, f"{file} has changed: update its entry in BREAKS"
        path.write_text(text.replace(old, new))
        environment = os.environ | {"PYTHONPATH": f"{copy}:{copy / 'daemon'}"}
        command = [sys.executable, *CHECKS[check]]
        done = subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True)
    said = re.findall(
        r"^(?:E +)?((?:AssertionError|assert |sqlite3.IntegrityError).*)",
        done.stdout + done.stderr,
        re.MULTILINE,
    )
    return said[0][:110] if done.returncode and said else None


if __name__ == "__main__":
    missed = 0
    for promise, what, check, *edit in BREAKS:
        if not sys.argv[1:] or any(words in what for words in sys.argv[1:]):
            found = objection(check, *edit)
            missed += not found
            print(f"{promise} | {what} | {check} | {found or 'NOT CAUGHT'}", flush=True)
    sys.exit(missed)
