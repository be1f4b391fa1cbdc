"""Signed webhooks, commits with many checks, and workspaces."""

import asyncio
import hashlib
import hmac
import json
import time
import uuid
from pathlib import Path

from rouse.core.limits import WEBHOOK_BODY
from rouse.core.times import parse_instant
from rouse.rehearsal.standin import MAINTAINER, StandIn, shapes
from rouse.rehearsal.standin.model import Check, Place, Pull, Suite
from tests.bench.harness import Figure, request, scratch_daemon, seconds, send_all
from tests.support.daemon import WEBHOOK_SECRET, eventually

WEBHOOKS = 4000
ROUNDS = 3
FILES = 10_000
PLACE = Place(name="acme/app", site="https://github.example", path=Path())


def sha_of(*parts):
    return hashlib.sha1(repr(parts).encode()).hexdigest()


def signed(daemon, kind, payload):
    about = {"repository": shapes.repository(PLACE), "sender": shapes.user(PLACE, MAINTAINER)}
    body = json.dumps(payload | about, separators=(",", ":")).encode()
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Event": kind,
        "X-GitHub-Delivery": uuid.uuid4(),
        "X-Hub-Signature-256": "sha256=" + hmac.digest(WEBHOOK_SECRET.encode(), body, "sha256").hex(),
    }
    return request(daemon, "/webhooks/github", body, headers)


def check_runs(daemon, sha, count):
    """Each green check's two deliveries, with every field that GitHub sends."""
    suite = Suite(sha=sha, branch="feature", source=PLACE, app="ci")
    pull = Pull(
        number=1, title="", body="", by=MAINTAINER, source=PLACE, branch="feature", sha=sha, base="main"
    )
    checks = [Check(suite=suite, name=f"test ({n})") for n in range(count)]
    for action, conclusion in (("created", None), ("completed", "success")):
        for check in checks:
            check.conclusion = conclusion
            yield signed(
                daemon, "check_run", {"action": action, "check_run": shapes.check_run(PLACE, check, [pull])}
            )


def webhook_rate(daemon):
    sent = [each for n in range(WEBHOOKS // 20) for each in check_runs(daemon, sha_of(n), 10)]
    size = len(sent[0].partition(b"\r\n\r\n")[2])
    assert 9_500 < size < 11_500, size
    return len(sent) / seconds(lambda: send_all(daemon, sent, 202))


def commit_with(daemon, count, round_):
    """Milliseconds to take all its deliveries, and from the last of them until the run has ended."""
    sha = sha_of(count, round_)
    run = daemon.run("ci", sha=sha)
    daemon.until(run, "waiting")
    sent = list(check_runs(daemon, sha, count))
    taking = seconds(lambda: send_all(daemon, sent, 202))
    last = time.time()
    shown = daemon.until(run, "succeeded")
    assert shown["steps"]["ci"]["result"]["total"] == count
    return taking * 1000, max(parse_instant(shown["ended_at"]) - last * 1000, 0)


def largest_push(daemon):
    commit = shapes.head_commit(PLACE, sha_of()) | {
        "modified": [f"src/module_{n}/file.py" for n in range(500)]
    }
    commits = [commit] * ((WEBHOOK_BODY - 20_000) // len(json.dumps(commit, separators=(",", ":")) + ","))
    push = signed(daemon, "push", {"ref": "refs/heads/main", "after": sha_of(), "commits": commits})
    return send_all(daemon, [push], 202, clients=1)[0] * 1000


async def workspaces(daemon):
    """Seconds for a run whose one step lists its clone: with no mirror yet, and then with one."""

    def run():
        began = time.perf_counter()
        started = daemon.run("clone")
        eventually(lambda: time.sleep(0.02) or daemon.show(started)["ended_at"], 300)
        took = time.perf_counter() - began
        assert int(daemon.until(started, "succeeded")["steps"]["count"]["result"]["summary"]) == FILES
        # Removing this clone would compete with making the next.
        eventually(lambda: not (daemon.folder / f"state/runs/{started}/workspace").exists(), 300)
        return took

    async with StandIn(daemon.folder / "github") as github:
        files = {
            f"src/{n % 200}/{n}.py": "".join(f"x = '{sha_of(n, i)}'\n" for i in range(40))
            for n in range(FILES)
        }
        await github.create_repo(PLACE.name, files)
        (daemon.folder / "token").write_text(github.token)
        daemon.configure(github=f'api_url = "{github.api_url}"\ntoken_file = "token"')
        daemon.define("workspace: {repo: acme/app}\nsteps: {count: {run: git ls-files | wc -l}}", "clone")
        await asyncio.to_thread(daemon.start)
        return await asyncio.to_thread(run), await asyncio.to_thread(run)


CI = """
    state: {sha: {input: string}}
    steps:
      ci: {wait: {checks: {repo: acme/app, sha: "${{ state.sha }}", require: [test (0)]}}, timeout: 1h}
"""


def measure():
    rate = Figure("Signed 10 KB webhooks", "/s", [])
    push = Figure("A 25 MiB push, until it is answered", "ms", [])
    for _ in range(ROUNDS):
        with scratch_daemon() as daemon:
            rate.samples.append(webhook_rate(daemon.start()))
            push.samples.append(largest_push(daemon))
    yield from (rate, push)
    with scratch_daemon() as daemon:
        daemon.define(CI, "ci")
        daemon.start()
        for count in (50, 500):
            taking, verdict = zip(*(commit_with(daemon, count, n) for n in range(ROUNDS)), strict=True)
            yield Figure(f"A commit with {count} checks: take its {2 * count} webhooks", "ms", list(taking))
            yield Figure(f"A commit with {count} checks: last webhook to verdict", "ms", list(verdict))
    rounds = []
    for _ in range(ROUNDS):
        with scratch_daemon() as daemon:
            rounds.append(asyncio.run(workspaces(daemon)))
    for which, samples in zip(("first", "second"), zip(*rounds, strict=True), strict=True):
        yield Figure(f"A workspace of {FILES:,} files of 2 KB, {which} time", "s", list(samples))
