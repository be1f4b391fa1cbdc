"""Kills a daemon under load again and again. `python -m tests.faults.storm KILLS` is the long version."""

import random
import subprocess
import sys
import time
from urllib.parse import urlsplit

from tests.bench.harness import scratch_daemon
from tests.faults import load
from tests.faults.ledger import Ledger, at_work, unanswered, workflow
from tests.support.daemon import WEBHOOK_SECRET, eventually


def storm(daemon, kills):
    """Only a kill that cuts off a delivery while an attempt is at work counts towards `kills`."""
    path, ledger, chance = daemon.folder / "ledger", Ledger(), random.Random(0)
    path.touch()
    daemon.define(workflow(path, seconds=0.15, attempts=1), "load")
    cut_off, working, adopted = [], [], 0

    def senders(*, more):
        address, plan = urlsplit(daemon.url).netloc, ledger.plan(more=more)
        return subprocess.Popen(
            [sys.executable, load.__file__, path, address, daemon.token, WEBHOOK_SECRET, plan]
        )

    def read_log():
        assert [line for line in daemon.logged() if line["level"] != "info"] == []
        count = len(daemon.logged("attempt.adopted"))
        daemon.log_file.unlink()
        return count

    with path.open() as notes:
        text = ""

        def busy():
            nonlocal text
            text += notes.read()
            return unanswered(text) and at_work(text)

        while sum(map(all, zip(cut_off, working, strict=True))) < kills:
            daemon.start()
            with senders(more=True):
                try:
                    eventually(busy)
                    time.sleep(chance.uniform(0, 0.3))
                    eventually(busy)
                finally:
                    daemon.kill()
                text += notes.read()
                working.append(at_work(text))
            text += notes.read()
            cut_off.append(unanswered(text))
            ledger.read(text)
            text = ""
            adopted += read_log()

        daemon.start()
        senders(more=False).wait()
        eventually(
            lambda: (
                not any(
                    daemon.get(f"/api/runs?status={each}&limit=1")["total"] for each in ("running", "waiting")
                )
            ),
            30 + kills,
        )
        ledger.read(notes.read())
    ledger.check(daemon.get)
    verified = daemon.cli("verify")
    assert verified.returncode == 0, verified.stdout
    adopted += read_log()
    return (
        f"{len(working)} kills, {kills} of them with both in flight, cut off {sum(cut_off):,} deliveries "
        f"and met {sum(working):,} attempts at work. {adopted:,} adoptions.\n{ledger}.\n{verified.stdout}"
    )


if __name__ == "__main__":
    with scratch_daemon() as scratch:
        print(storm(scratch, int(sys.argv[1])), end="")
