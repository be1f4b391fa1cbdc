import ast
import json
import os
import re
import signal
import socket
import subprocess
import typing

from rouse.core import records
from tests.support.parts import ROOT, program

PAGE = (ROOT / "docs/logs.md").read_text()
LEVELS = {"debug", "info", "warning", "error", "critical"}
EVERYWHERE = {"time", "level", "event", "run", "step"}


def documented():
    """Each event's fields, from the page's tables."""
    rows = re.findall(r"^\| (`[a-z_]+\.[^|]*)\| [a-z, ]+ \|([^|]*)\|", PAGE, re.MULTILINE)
    return {
        name: set(re.findall(r"`(\w+)`", fields))
        for names, fields in rows
        for name in re.findall(r"`(.+?)`", names)
    }


def is_name(node):
    return isinstance(node, ast.Constant) and re.fullmatch(r"[a-z_]+\.[a-z_]+", str(node.value))


def in_source():
    """Each event, with the fields that its calls spell out."""
    found = {}
    for path in (ROOT / "daemon").rglob("*.py"):
        if "structlog" not in (text := path.read_text()):
            continue
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Call):
                words = [node.func, *node.args]
                words = words[1:] if ast.unparse(node.func) == "partial" else words
                if re.fullmatch(rf"(log|.*get_logger\(\))\.({'|'.join(LEVELS)})", ast.unparse(words[0])):
                    assert is_name(words[1]), f"{path}:{node.lineno}: name the event in place, as `noun.verb`"
                    fields = {"exception" if each.arg == "exc_info" else each.arg for each in node.keywords}
                    found.setdefault(words[1].value, set()).update(fields - EVERYWHERE - {None})
            elif isinstance(node, ast.FunctionDef) and (path.name, node.name) == ("announce.py", "_line"):
                found |= {each.value: set() for each in ast.walk(node) if is_name(each)}
    # These two are named by a record's status.
    found |= {f"run.{status}": set() for status in statuses(records.RunEnded)}
    return {f"step.{status}": set() for status in statuses(records.VisitEnded)} | found


def statuses(record):
    kind = typing.get_type_hints(record)["status"]
    return typing.get_args(getattr(kind, "__value__", kind))


def test_the_page_lists_every_event_and_its_fields():
    listed, logged = documented(), in_source()
    assert listed.keys() == logged.keys(), "docs/logs.md must list exactly the events that are logged"
    assert {name: missing for name, fields in logged.items() if (missing := fields - listed[name])} == {}


def test_the_journal_gets_priorities_and_the_recipes_read_its_lines(daemon, manager):
    daemon.define("steps: {a: {sleep: 1ms}, b: {needs: [a], run: exit 3, retry: {attempts: 2, delay: 1ms}}}")
    ours, theirs = socket.socketpair()
    with ours, theirs, ours.makefile() as journal:
        stream = os.fstat(theirs.fileno())
        manager.start(theirs, JOURNAL_STREAM=f"{stream.st_dev}:{stream.st_ino}")
        theirs.close()
        daemon.until(run := daemon.run(), "failed")
        daemon.deliver("ping", {}, secret="wrong")
        daemon.deliver("ping", {})
        daemon.stop()
        lines = journal.readlines()
    parsed = [json.loads(line[3:]) for line in lines]
    priorities = {(line[:3], each["level"]) for line, each in zip(lines, parsed, strict=True)}
    assert priorities == {("<3>", "error"), ("<4>", "warning"), ("<6>", "info")}
    for each in parsed:
        assert EVERYWHERE <= each.keys() <= EVERYWHERE | {"workflow", "visit"} | documented()[each["event"]]

    program("jq")
    (daemon.folder / "journal").write_text("Started rouse.service.\n" + "".join(line[3:] for line in lines))
    recipes = re.findall(r"^journalctl .*?\| (jq .*)", PAGE, re.MULTILINE)
    assert len(recipes) > 3
    for recipe in recipes:
        done = subprocess.run(
            f"{recipe.replace('RUN', run)} <journal", shell=True, cwd=daemon.folder, capture_output=True
        )
        assert (done.returncode, done.stderr) == (0, b""), recipe
        assert done.stdout, recipe


def test_the_journals_variable_alone_adds_no_prefix(daemon, manager):
    manager.start(JOURNAL_STREAM="8:1")
    daemon.stop()
    assert daemon.logged("daemon.ready")


def test_a_stalled_reader_costs_lines_and_nothing_else(daemon, manager):
    reading, writing = os.pipe()
    with os.fdopen(reading) as log:
        manager.start(writing)
        os.close(writing)
        # Each reload logs these names, which soon fill the pipe and the backlog.
        daemon.config.write_text("".join(f"{'k' * 10_000}{index} = 1\n" for index in range(100)))
        for _ in range(7):
            daemon.process.send_signal(signal.SIGHUP)
            manager.hear("refused")
        assert daemon.deliver("ping", {}) == 202
        events = []
        for line in log:
            events.append((last := json.loads(line))["event"])
            if last["event"] == "log.dropped":
                break
        assert last["lines"] > 0
        assert 0 < events.count("config.refused") < 7

        daemon.process.send_signal(signal.SIGHUP)
        manager.hear("refused")
        assert daemon.stop() == 0  # stalled again
