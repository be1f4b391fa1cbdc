"""Power cuts under load. The ledger is the serial console, which the host keeps."""

import json
import random
import shlex
import time
from pathlib import Path

import pytest

from tests.faults import load
from tests.faults.ledger import Ledger, at_work, entries, unanswered, workflow
from tests.support.daemon import eventually
from tests.vm.guest import ROUSE, define

CUTS = 5
TOKEN = "$(cat /var/lib/rouse/token)"


@pytest.fixture
def port(vm):
    """The console's device, which the service may write for this test only."""
    device = "/dev/" + vm.run("cat /sys/class/tty/console/active").split()[-1]
    folder = "/etc/systemd/system/rouse.service.d"
    vm.run(f"mkdir -p {folder}")
    vm.write(f"{folder}/ledger.conf", f"[Service]\nPrivateDevices=no\nExecStartPre=+chmod 666 {device}\n")
    vm.run("systemctl daemon-reload; systemctl restart rouse")
    yield device
    vm.run(f"rm {folder}/ledger.conf; systemctl daemon-reload; systemctl restart rouse")


def test_nothing_acknowledged_is_lost_and_nothing_starts_twice(vm, port):
    ledger, chance, in_flight = Ledger(), random.Random(0), []
    vm.write("/root/load.py", Path(load.__file__).read_text())
    define(vm, "load", workflow(port, seconds=2, attempts=100))
    vm.run("sync")

    def senders(*, more):
        plan = shlex.quote(ledger.plan(more=more))
        return f"python3 /root/load.py {port} 127.0.0.1:8787 {TOKEN} $(cat /etc/rouse/secrets/webhook) {plan}"

    def noted():
        return vm.console.read_text(errors="replace")

    def busy():
        text = noted()
        return len(entries(text)) > 100 and unanswered(text) > 1 and at_work(text)

    def get(path):
        return json.loads(vm.run(f"curl -sf -H \"Authorization: Bearer {TOKEN}\" '127.0.0.1:8787{path}'"))

    while sum(map(all, in_flight)) < CUTS:
        vm.run(f"setsid {senders(more=True)} >/dev/null 2>&1 &")
        eventually(busy, 600)
        time.sleep(chance.uniform(0, 3))
        eventually(busy, 600)
        vm.cut_power()
        in_flight.append((unanswered(noted()), at_work(noted())))
        ledger.read(noted())
        print(f"Cut with (deliveries, attempts) in flight: {in_flight[-1]}", flush=True)
        vm.boot()

    vm.run(senders(more=False))
    for status in ("running", "waiting", "running"):
        eventually(
            lambda status=status: not get(f"/api/runs?workflow=load&status={status}&limit=1")["total"], 600
        )
    ledger.read(noted())
    ledger.check(get)
    repeated = sum(attempt != "1" for _, _, attempt in ledger.began)
    assert repeated
    print(f"{ledger}. Retries: {repeated}.")
    print(vm.run(f"{ROUSE} verify"))
