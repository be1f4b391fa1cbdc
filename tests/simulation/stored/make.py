"""Stores a database in the present format: `python -m tests.simulation.stored.make`.

Run it before a release that adds a migration or changes a record. The files of earlier formats stay as they are.
"""

import asyncio
import lzma
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import get_args

from rouse.core import stimuli
from rouse.core.records import Record
from rouse.core.view import RUN_STATUSES
from tests.support.ci import A, delivery
from tests.support.rig import Rig

BUILD = {"id": 1, "name": "build", "head_sha": A, "status": "completed", "conclusion": "success"}
WORKFLOWS = {
    "work": """
        state:
          n: {input: integer, default: 1}
          notes: {list: string}
          total: {reduce: current + update, type: integer, initial: 0}
          verdict: {last: {approved: boolean}}
        workspace: {repo: acme/app}
        steps:
          build: {agent: coder, prompt: Build it., retry: {attempts: 2, delay: 1m}, set: {total: "${{ state.n }}"}}
          test: {needs: [build], run: make test, env: {N: "${{ state.n }}"}}
          label: {needs: [test], uses: github/label, with: {number: 1, add: built}}
        output: "${{ state.total }}"
    """,
    "long": """
        state: {laps: {reduce: current + update, type: integer, initial: 0}, notes: {list: string}}
        steps:
          lap: {set: {laps: 1, notes: lap}, max_visits: 100, next: [{if: state.laps < 60, to: lap}]}
          gate: {needs: [lap], wait: {event: {source: ci, type: go, where: event.data.laps == state.laps}}, timeout: 1d}
        output: "${{ state.notes | length }}"
    """,
    "waits": f"""
        steps:
          ci: {{wait: {{checks: {{repo: acme/app, sha: {A}, require: [build, test]}}}}, timeout: 1d}}
          ask: {{wait: {{any: {{person: {{approval: "Ship?"}}, late: {{sleep: 12h}}}}}}, timeout: 1d}}
          nap: {{sleep: 1h}}
        output: "${{{{ steps.ci.result.total }}}}"
    """,
    "family": """
        state: {each: {input: [integer], default: [1, 2]}}
        steps:
          children: {workflow: work, for_each: "${{ state.each }}", with: {n: "${{ item }}"}}
        output: "${{ steps.children.result.output }}"
    """,
    "pair": """
        steps:
          talk:
            team:
              entry: coder
              agents:
                coder: {agent: coder, prompt: Write., pass_to: [critic]}
                critic: {agent: coder, prompt: Read.}
        output: "${{ state.transcript | length }}"
    """,
    "triggered": """
        on:
          - {event: {source: ci, type: wanted}, input: {n: "${{ event.data.n }}"}, key: one}
          - {cron: "0 10 4 1 *", input: {n: 9}}
        state: {n: {input: integer}}
        steps: {nap: {sleep: 10m}}
        output: "${{ state.n }}"
    """,
}

PYTHON = """
import operator

from rouse import Channel, State, Workflow


class Sum(State):
    total = Channel(int, reduce=operator.add, initial=lambda: 40)


flow = Workflow("python", Sum)
first = flow.run("first", "true")
second = flow.run("second", "true", needs=[first])
for step in (first, second):
    step.set(Sum.total, lambda s, result: 1)
"""


async def fill(rig):
    (rig.folder / "workflows/python.py").write_text(PYTHON)
    await rig.open()
    for name, text in WORKFLOWS.items():
        await rig.define(text, name)

    succeeded = await rig.start(name="work")
    await rig.finish("build", "failure", run=succeeded)
    await rig.advance("1m")
    for step in ("build", "test"):
        await rig.finish(step, run=succeeded)
    await rig.finish("label", "failure", run=succeeded)
    await rig.ask(succeeded, stimuli.Retry())
    await rig.finish("label", run=succeeded)

    failed = await rig.start(name="work", n=2)
    await rig.finish("build", run=failed)
    await rig.finish("test", "failure", run=failed)

    await rig.ask(await rig.start(name="family"), stimuli.Cancel())

    await rig.start(name="family")
    first = rig.worker.working[0].run
    await rig.finish("build", run=first, cost_usd=0.5)
    for step in ("test", "label"):
        await rig.finish(step, run=first)

    await rig.start(name="python")
    await rig.finish("first", result={"summary": "", "exit_code": 0})

    await rig.start(name="pair")
    await rig.finish("talk.coder", updates={"pass": {"to": "critic", "message": "Yours."}})

    paused = await rig.start(name="long")
    for request in (stimuli.Pause(), stimuli.Resume(), stimuli.Pause()):
        await rig.ask(paused, request)

    await rig.deliver(delivery("check_run", guid="stored", action="completed", check_run=BUILD))
    await rig.start(name="waits")
    for n in (5, 6):
        await rig.emit("wanted", id=f"wanted-{n}", n=n)

    await rig.finish("build", "failure", run=await rig.start(name="work", n=3))  # put off
    for n in (4, 5, 6):  # the last is queued for a slot
        await rig.start(name="work", n=n)
    await rig.close()


def dump(path):
    with closing(sqlite3.connect(path)) as db:

        def values(query):
            return {value for (value,) in db.execute(query)}

        kinds = {kind.__struct_config__.tag for kind in get_args(Record.__value__)}
        assert not (missing := kinds - values("SELECT body ->> 'type' FROM records")), missing
        assert values("SELECT status FROM runs") == set(RUN_STATUSES)
        for table in ("snapshots", "subscriptions", "watches", "facts", "trigger_queue", "cron_ticks"):
            assert values(f"SELECT 1 FROM {table}"), table
        [version] = values("PRAGMA user_version")
        script = "\n".join((*db.iterdump(), f"PRAGMA user_version = {version};\n"))
    with lzma.open(Path(__file__).with_name(f"format-{version}.sql.xz"), "xt") as file:
        file.write(script)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(fill(rig := Rig(Path(folder))))
        dump(rig.database)
