"""Rouse inside a `Machine`: installing it, and working it as an operator does."""

import hmac
import json
import re
import subprocess
import sys
import uuid

from tests.support.parts import ROOT

ROUSE = "sudo -u rouse rouse"


def documented(heading):
    """The first block of commands under a heading of the operating guide."""
    page = (ROOT / "docs/operating.md").read_text()
    return re.search(rf"## {heading}\n.*?```sh\n(.*?)```", page, re.DOTALL)[1]


def wheels(folder):
    """Builds Rouse's wheel into `dist`, and fetches what it needs into `wheels`."""
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet"]
    subprocess.run([*pip, "--no-deps", "-w", folder / "dist", ROOT], check=True)
    subprocess.run([*pip, "-w", folder / "wheels", *folder.glob("dist/*.whl")], check=True)
    return folder


def install(vm):
    # Compiling every library takes many minutes under emulation, so only what the daemon imports is compiled.
    vm.write("/etc/pip.conf", "[global]\nno-index = true\nfind-links = /mnt/wheels\ncompile = false\n")
    commands = documented("Install for the system")
    warm = "/opt/rouse/bin/python -c 'import rouse.app, rouse.cli.doctor'\n"
    vm.run("cd /mnt\n" + commands.replace("sudo rouse init", warm + "sudo rouse init"), 1800)


def define(vm, name, text):
    vm.write(f"/etc/rouse/workflows/{name}.yaml", f"name: {name}\n{text}")
    reload(vm)


def reload(vm):
    before = len(logged(vm, "daemon.reloaded"))
    vm.run("systemctl reload rouse")
    vm.until(f"[ $(journalctl -b -t rouse | grep -c daemon.reloaded) -gt {before} ]")


def logged(vm, event):
    """This boot's log lines of one kind."""
    query = f"""jq -cR 'fromjson? | select(.event == "{event}")'"""
    return [json.loads(line) for line in vm.run(f"journalctl -b -u rouse -o cat | {query}").splitlines()]


def until_logged(vm, event, run):
    vm.until(f"""journalctl -b -t rouse -o cat | grep '"event":"{event}","run":"{run}"'""")


def show(vm, run):
    return json.loads(vm.run(f"{ROUSE} show {run} --json"))


def delivery(vm, kind, payload):
    """A command that sends a signed webhook once, and prints the status."""
    body, secret = json.dumps(payload), vm.run("cat /etc/rouse/secrets/webhook")
    signature = hmac.new(secret.encode(), body.encode(), "sha256").hexdigest()
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Event": kind,
        "X-GitHub-Delivery": f"{uuid.uuid4()}-$RANDOM-$RANDOM",
        "X-Hub-Signature-256": f"sha256={signature}",
    }
    options = " ".join(f'-H "{name}: {value}"' for name, value in headers.items())
    return f"curl -s -o /dev/null -w '%{{http_code}}\\n' {options} -d '{body}' 127.0.0.1:8787/webhooks/github"


def unit(vm, name):
    """A property of the service."""
    return vm.run(f"systemctl show --value -p {name} rouse")
