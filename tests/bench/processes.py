"""What a launch costs with and without the sandbox, and how a `for_each` grows with its items."""

import time

from tests.bench.harness import Figure, scratch_daemon
from tests.support.daemon import eventually

LAUNCHES = 100
ROUNDS = 3

# A workflow from the folder with only `run` steps would go without the sandbox, and a child run never does.
LAUNCHING = f"""
    steps:
      launch:
        run: [/bin/true]
        max_visits: {LAUNCHES}
        next: [{{if: steps.launch.visit < {LAUNCHES}, to: launch}}]
"""
WORKFLOWS = {
    "launching": LAUNCHING,
    "launcher": "steps: {child: {workflow: launching}}",
    "nothing": "steps: {only: {}}",
    "process": "steps: {only: {run: [/bin/true]}}",
    **{
        f"each-{child}": f"""
            state: {{numbers: {{input: [integer]}}}}
            steps: {{each: {{workflow: {child}, for_each: "${{{{ state.numbers }}}}"}}}}
        """
        for child in ("nothing", "process")
    },
}


def start(daemon, sandbox):
    daemon.configure(sandbox=sandbox)
    for name, text in WORKFLOWS.items():
        daemon.define(text, name)
    return daemon.start()


def milliseconds(daemon, workflow, **given):
    """From the start of a run until its last process or child has ended and been recorded."""
    began = time.perf_counter()
    run = daemon.run(workflow, **given)
    # The list is cheap to ask for, however large the run has grown.
    latest = f"/api/runs?workflow={workflow}&limit=1"
    eventually(lambda: daemon.get(latest)["runs"][0]["status"] != "running", 600)
    took = time.perf_counter() - began
    daemon.until(run, "succeeded")
    return took * 1000


def measure():
    for sandbox, how in (("none", "without the sandbox"), ("bubblewrap", "in the sandbox")):
        with scratch_daemon() as daemon:
            start(daemon, sandbox)
            samples = [milliseconds(daemon, "launcher") / LAUNCHES for _ in range(ROUNDS)]
            yield Figure(f"Launch and finish a process, {how}", "ms", samples)
    for child, what in (("nothing", "no process"), ("process", "a sandboxed process each")):
        with scratch_daemon() as daemon:
            start(daemon, "bubblewrap")
            for count in (10, 1000):
                numbers = list(range(count))
                samples = [
                    milliseconds(daemon, f"each-{child}", numbers=numbers) / count for _ in range(ROUNDS)
                ]
                yield Figure(f"for_each over {count:,} items, {what}", "ms an item", samples)
