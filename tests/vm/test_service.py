"""The service under real systemd. `make test-vm` runs these."""

import json

import pytest

from tests.vm.guest import ROUSE, define, delivery, documented, logged, reload, show, unit, until_logged

PING = {"zen": "Hello", "repository": {"full_name": "acme/app"}}
# It works until a file appears, and then says what it could see.
AGENT = """
[agents.patient]
command = ["sh", "-c", '''
touch began
until [ -e go ]; do sleep 1; done
for file in /var/lib/rouse/token /etc/rouse/secrets/webhook /run/credentials/rouse.service/deploys; do
  [ ! -r $file ] || echo "can read $file"
done
env | grep -E '^(NOTIFY_SOCKET|LISTEN_|WATCHDOG_|CREDENTIALS_DIRECTORY)'
echo "first process: $(cat /proc/1/comm)"
''']
"""
SOURCE = '[sources.deploys]\nsecret_file = "$CREDENTIALS_DIRECTORY/deploys"\n'


@pytest.fixture(scope="module", autouse=True)
def configured(installed):
    """As `init` left it, it must already be ready. Then it gets an agent, and a secret from systemd."""
    vm = installed
    assert unit(vm, "ActiveState") == "active"
    assert json.loads(vm.run("curl -sf 127.0.0.1:8787/healthz")) == {"status": "ready"}
    vm.run("mkdir -p -m 700 /etc/credstore /etc/systemd/system/rouse.service.d")
    vm.write("/etc/credstore/deploys", "a-credential\n")
    vm.write(
        "/etc/systemd/system/rouse.service.d/a.conf",
        "[Service]\nLoadCredential=deploys:/etc/credstore/deploys\n",
    )
    vm.write("/etc/rouse/rouse.toml", vm.run("cat /etc/rouse/rouse.toml") + AGENT + SOURCE)
    vm.write("/etc/rouse/workflows/work.yaml", "name: work\nsteps: {work: {agent: patient, prompt: Wait.}}")
    vm.run("systemctl daemon-reload; systemctl restart rouse")


def start_agent(vm, rouse=ROUSE, state="/var/lib/rouse"):
    run = vm.run(f"{rouse} run work")
    vm.until(f"test -e {state}/runs/{run}/scratch/began", 120)
    return run


def test_it_is_ready_and_the_doctor_agrees(vm):
    assert unit(vm, "StatusText").startswith("Listening on 127.0.0.1:8787. Workflows: ")
    assert vm.run("stat -c '%U:%G %a' /etc/rouse/secrets/webhook /var/lib/rouse").split("\n") == [
        "root:rouse 640",
        "rouse:rouse 700",
    ]
    assert "Wrote" not in vm.run("rouse init --system")
    for command in (f"{ROUSE} doctor --json", "rouse doctor --json"):
        findings = json.loads(vm.attempt(command)[1])["findings"]
        statuses = {each["check"]: each["status"] for each in findings}
        assert {statuses[name] for name in ("config", "secrets", "workflows", "sandbox", "daemon")} == {"ok"}
        assert {each["check"] for each in findings if each["status"] == "problem"} == {
            "agents"
        }  # no Claude Code
    assert vm.run("find /var/lib/rouse ! -user rouse ! -name .gitignore") == ""
    event = """-H 'Authorization: Bearer a-credential' -d '{"type": "done"}'"""
    vm.run(f"curl -sf {event} 127.0.0.1:8787/webhooks/deploys")


def test_a_restart_refuses_no_webhook_and_ends_no_agent(vm):
    run, before = start_agent(vm), unit(vm, "MainPID")
    stored = len(logged(vm, "event.recorded"))
    statuses = vm.run(
        f"""
        (systemctl restart rouse; touch /run/restarted) &
        until [ -e /run/restarted ]; do {delivery(vm, "ping", PING)} || true; done
        systemctl restart --no-block rouse
        until [ $(systemctl show --value -p SubState rouse) = start ]; do sleep 0.1; done
        {delivery(vm, "ping", PING)}
        """
    ).split()
    assert set(statuses) == {"202"}
    vm.until("systemctl is-active rouse")
    assert unit(vm, "MainPID") != before
    assert len(logged(vm, "event.recorded")) - stored == len(statuses) > 1

    vm.run(f"touch /var/lib/rouse/runs/{run}/scratch/go")
    until_logged(vm, "run.succeeded", run)
    assert show(vm, run)["steps"]["work"]["result"]["summary"].strip() == "first process: bwrap"
    assert [line["run"] for line in logged(vm, "attempt.started")].count(run) == 1
    assert [line["run"] for line in logged(vm, "attempt.adopted")].count(run) == 2


def test_a_refused_reload_shows_in_the_status_and_as_an_error(vm):
    good = vm.run("cat /etc/rouse/rouse.toml")
    vm.write("/etc/rouse/rouse.toml", "max_agents = 0")
    reload(vm)
    vm.write("/etc/rouse/rouse.toml", good)
    vm.until("systemctl status rouse | grep 'The new config was refused'", 60)
    errors = vm.run("journalctl -t rouse -p err -o cat | jq -r .event").split()
    assert "config.refused" in errors
    assert "daemon.ready" not in errors


def test_the_watchdog_restarts_a_hung_daemon(vm):
    run, hung = start_agent(vm), unit(vm, "MainPID")
    vm.run(f"kill -STOP {hung}")
    vm.until(f"[ $(systemctl show --value -p MainPID rouse) != {hung} ] && systemctl is-active rouse")
    journal = vm.run("journalctl -b -u rouse -o cat")
    assert journal.count("Watchdog timeout") == 1
    assert "Fatal Python error: Aborted" in journal
    vm.run(f"touch /var/lib/rouse/runs/{run}/scratch/go")
    until_logged(vm, "run.succeeded", run)


def test_agents_outlive_a_stop_until_they_are_killed(vm):
    run = start_agent(vm)
    vm.run("systemctl stop rouse.socket rouse; pgrep -u rouse bwrap")
    assert vm.run(f"{ROUSE} kill") == f"Ended {run} work.1.1"
    vm.until("! pgrep -u rouse -a", 20)
    vm.run("systemctl start rouse")
    until_logged(vm, "run.failed", run)
    assert show(vm, run)["steps"]["work"]["outcome"] == "lost"


def test_a_sleeping_run_and_its_alarm_live_through_a_reboot(vm):
    define(vm, "nap", "steps: {nap: {sleep: 2m}, after: {needs: [nap], run: echo awake}}")
    run = vm.run(f"{ROUSE} run nap")
    vm.shut_down()
    vm.boot()
    until_logged(vm, "run.succeeded", run)  # in this boot's journal, and nothing has connected
    assert show(vm, run)["steps"]["after"]["result"]["summary"].strip() == "awake"


def test_what_was_answered_lives_through_a_power_cut(vm):
    define(vm, "hear", "steps: {hear: {wait: {event: {source: github, type: ping}}, timeout: 1h}}")
    vm.run("sync")
    run = vm.run(f"{ROUSE} run hear")
    vm.cut_power()
    vm.boot()
    assert vm.run(delivery(vm, "ping", PING)) == "202"
    until_logged(vm, "run.succeeded", run)


def test_a_users_service_keeps_its_agent_through_a_restart(vm):
    vm.run("systemctl stop rouse.socket rouse; useradd -m -u 2000 ada; loginctl enable-linger ada")
    vm.until("systemctl is-active user@2000")
    ada = "sudo -u ada env -C /home/ada XDG_RUNTIME_DIR=/run/user/2000"
    config, state = "/home/ada/.config/rouse", "/home/ada/.local/state/rouse"
    try:
        vm.run(f"{ada} sh -ec '{documented('Install for your user')}'")
        vm.write(f"{config}/rouse.toml", vm.run(f"cat {config}/rouse.toml") + AGENT)
        vm.run(f"cp /etc/rouse/workflows/work.yaml {config}/workflows; {ada} systemctl --user restart rouse")
        run = start_agent(vm, f"{ada} rouse", state)
        vm.run(f"{ada} systemctl --user restart rouse; touch {state}/runs/{run}/scratch/go")
        vm.until(f"{ada} rouse show {run} --json | jq -e '.status == \"succeeded\"'")
    finally:
        vm.run(f"{ada} systemctl --user disable --now rouse")
