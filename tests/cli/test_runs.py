"""Starting, following and steering runs, through the real command and a real daemon."""

import getpass
import json
import os
import pty
import shlex
import signal
import subprocess
from contextlib import contextmanager, suppress

from tests.support.daemon import ROUSE, eventually

GATE = """
steps:
  build: {run: echo built}
  deploy:
    needs: [build]
    wait: {event: {source: ci, type: done, subject: shop, where: event.data.ok == true}}
    timeout: 2h
  after: {needs: [deploy], run: echo shipped}
"""
ASK = """
state:
  version: {last: string}
steps:
  ask: {wait: {approval: "Ship it?"}, timeout: 1d, writes: [version]}
"""


def serve(daemon, workflow):
    (daemon.folder / "ci").write_text("a-secret-of-ci")
    daemon.configure(tables='[sources.ci]\nsecret_file = "ci"')
    daemon.define(workflow)
    daemon.start()


def ok(daemon, *arguments):
    done = daemon.cli(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refused(daemon, *arguments):
    done = daemon.cli(*arguments)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


@contextmanager
def background(daemon, *arguments):
    """Gives the process, and a function for all that it has printed."""
    file = daemon.folder / "printed"
    with file.open("w") as out:
        process = subprocess.Popen([ROUSE, *arguments, "--config", daemon.config], stdout=out, stderr=out)
    try:
        yield process, file.read_text
    finally:
        process.kill()
        process.wait()


def on_terminal(daemon, *arguments):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "ROUSE_CONFIG": str(daemon.config)}
    printed = b""
    with subprocess.Popen([ROUSE, *arguments], stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                printed += chunk
    os.close(ours)
    assert process.returncode == 0, printed
    return printed.decode()


def test_inputs_are_read_by_their_declared_types(daemon):
    serve(
        daemon,
        """
        state:
          code: {input: string}
          count: {input: integer}
          dry: {input: boolean}
          tags: {input: [string]}
          level: {input: {one_of: ["1", "2"]}}
        steps: {a: {}}
        """,
    )
    given = ["code=007", "count=007", "-i", "dry=true", "level=2", "--input", '{"tags": ["é=x"], "count": 1}']
    expected = {"code": "007", "count": 7, "dry": True, "tags": ["é=x"], "level": "2"}
    for what in ("flow", str(daemon.folder / "workflows" / "flow.yaml")):
        assert daemon.show(ok(daemon, "run", what, *given).strip())["state"] == expected
    assert "input.count" in refused(daemon, "run", "flow", "count=many")
    assert "given twice" in refused(daemon, "run", "flow", "code=1", "code=2")
    assert "given twice" in refused(daemon, "run", "flow", "--input", '{"code": "1", "code": "2"}')
    assert "not UTF-8" in refused(daemon, "run", "flow", b"code=caf\xe9")
    assert 'Did you mean "flow"' in refused(daemon, "run", "flwo", "code=1")
    assert daemon.get("/api/runs")["total"] == 2


def test_a_file_is_posted_as_people_save_it_and_a_key_starts_it_once(daemon):
    daemon.start()
    plan = daemon.folder / "plan.json"
    text = json.dumps({"name": "once", "steps": {"a": {}}, "output": {"face": "😀"}}, indent="\t")
    plan.write_text(text, encoding="utf-8-sig", newline="\r\n")
    first, second = (json.loads(ok(daemon, "run", str(plan), "--key", "k", "-w", "--json")) for _ in "12")
    assert (first["id"], first["output"]) == (second["id"], {"face": "😀"})
    (wrong := daemon.folder / "wrong.yaml").write_text("name: wrong\nsteps:\n  a: {needs: [b]}\n")
    assert "wrong.yaml:3" in refused(daemon, "run", str(wrong))


def test_watching_rides_out_a_restart(daemon):
    serve(daemon, GATE)
    with background(daemon, "run", "flow", "--watch") as (process, printed):
        eventually(lambda: "deploy waiting for ci done on shop" in printed())
        daemon.kill()
        eventually(lambda: "not answering" in printed())
        daemon.start()
        daemon.emit("done", "shop", data={"ok": True})
        assert process.wait(30) == 0
    assert printed().count("build succeeded") == 1
    assert printed().endswith("run succeeded\n")
    assert "\x1b" not in printed()


def test_ctrl_c_leaves_the_run_going(daemon):
    serve(daemon, ASK)
    run = daemon.run()
    with background(daemon, "show", run, "--watch") as (process, printed):
        eventually(lambda: f"rouse approve {run} ask" in printed())
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert "Traceback" not in printed()
    assert daemon.show(run)["status"] == "waiting"


def test_a_wait_is_explained_and_so_is_each_event(daemon):
    serve(daemon, GATE)
    daemon.until(run := daemon.run(), "waiting")
    shown = ok(daemon, "show", run)
    for part in ("for ci done on shop", "where event.data.ok == true", "since ", "until ", "(in 1h 59m)"):
        assert part in shown
    assert "as of record 1" in ok(daemon, "show", run, "--at", "1")
    assert "no wait or trigger" in ok(daemon, "emit", "ci", "done", "-s", "blog")
    assert f"did not wake flow {run}" in ok(daemon, "emit", "ci", "done", "-s", "shop", "-d", '{"ok": false}')
    wake = ("emit", "ci", "done", "-s", "shop", "-d", '{"ok": true}', "--id", "e1")
    assert f"woke flow {run} at deploy" in ok(daemon, *wake)
    assert "Nothing changed" in ok(daemon, *wake)
    listed = ok(daemon, "events", "--source", "ci")
    assert listed.index("woke") < listed.index("did not wake") < listed.index("no wait")
    assert json.loads(ok(daemon, "events", "--source", "ci", "--json")) == daemon.get("/api/events?source=ci")


def test_a_failure_is_explained_and_retried(daemon):
    flag = daemon.folder / "mended"
    serve(
        daemon,
        f"""
        steps:
          test:
            run: echo "try $ROUSE_ATTEMPT"; test -e {flag}
            retry: {{attempts: 2, delay: 1ms}}
          ship: {{needs: [test], run: printf shipped}}
        """,
    )
    watched = daemon.cli("run", "flow", "--watch", "--json")
    run = json.loads(watched.stdout)
    assert (watched.returncode, run["status"]) == (1, "failed")
    shown = ok(daemon, "show", run["id"])
    for part in (run["steps"]["test"]["error"].split("\n")[0], "blocks ship", f"rouse retry {run['id']}"):
        assert part in shown
    flag.touch()
    ok(daemon, "retry", run["id"])
    lines = ok(daemon, "logs", run["id"], "-f").splitlines()
    assert lines[::2] == [
        f"── {step} · visit {visit} · attempt {attempt} ──"
        for step, visit, attempt in [("test", 1, 1), ("test", 1, 2), ("test", 2, 1), ("ship", 1, 1)]
    ]
    assert lines[-1] == "shipped"
    assert json.loads(ok(daemon, "logs", run["id"], "ship", "--json"))["output"] == [
        {"step": "ship", "visit": 1, "attempt": 1, "text": "shipped"}
    ]
    log = daemon.get(f"/api/runs/{run['id']}/log")
    assert json.loads(ok(daemon, "logs", run["id"], "--records", "--json")) == log
    assert len(ok(daemon, "logs", run["id"], "--records").splitlines()) == len(log["records"])
    assert 'Did you mean "ship"' in refused(daemon, "logs", run["id"], "shp")


def test_logs_follow_across_a_wait(daemon):
    serve(daemon, GATE)
    with background(daemon, "logs", daemon.run(), "-f") as (process, printed):
        eventually(lambda: "built" in printed())
        daemon.until(daemon.get("/api/runs")["runs"][0]["id"], "waiting")
        daemon.emit("done", "shop", data={"ok": True})
        assert process.wait(30) == 0
    assert printed().splitlines()[1::2] == ["built", "shipped"]


def test_the_offered_command_approves(daemon):
    serve(daemon, ASK)
    run = daemon.run()
    assert "visit" in refused(daemon, "approve", run, "--visit", "2", "version=1")
    assert "version" in refused(daemon, "approve", run)
    [offered] = [line for line in ok(daemon, "show", run).splitlines() if "rouse approve" in line]
    assert "Ship it?" in ok(daemon, *shlex.split(offered.replace("VALUE", "1.10"))[1:], "-m", "fine")
    shown = daemon.until(run, "succeeded")
    assert shown["state"] == {"version": "1.10"}
    assert shown["steps"]["ask"]["result"] == {"by": getpass.getuser(), "comment": "fine"}
    assert "waits for approval" in refused(daemon, "approve", run)


def test_one_of_several_approvals_must_be_named(daemon):
    serve(daemon, ASK + "  other: {wait: {approval: Really}, timeout: 1d}")
    run = daemon.run()
    assert "other: Really" in refused(daemon, "reject", run)
    steps = json.loads(ok(daemon, "reject", run, "ask", "--json"))["steps"]
    assert (steps["ask"]["outcome"], steps["other"]["status"]) == ("rejected", "waiting")


def test_pause_resume_cancel_and_the_list(daemon):
    serve(daemon, ASK)
    other, run = daemon.run(), daemon.run()
    for verb, status in (("pause", "paused"), ("resume", "waiting"), ("cancel", "cancelled")):
        assert status in ok(daemon, verb, run)
        assert daemon.show(run)["status"] == status
    rows = [line.split()[:3] for line in ok(daemon, "ls").splitlines()[1:]]
    assert rows == [[run, "flow", "cancelled"], [other, "flow", "waiting"]]
    assert [each["id"] for each in json.loads(ok(daemon, "ls", "-s", "waiting", "--json"))["runs"]] == [other]


def test_text_stays_text_on_a_terminal(daemon):
    serve(
        daemon,
        """
        title: "${{ state.text }}"
        state: {text: {input: string}}
        steps:
          say: {run: printf %s "$TEXT", env: {TEXT: "${{ state.text }}"}}
          ask: {needs: [say], wait: {approval: "${{ state.text }}"}, timeout: 1d}
        """,
    )
    run = daemon.run(text="[/red]:smile: \x1b]0;title\x07\x1b[2J\x9b2J\u202e")
    daemon.until(run, "waiting")
    for command in (["ls"], ["show", run], ["logs", run], ["logs", run, "--records"], ["approve", run]):
        printed = on_terminal(daemon, *command)
        assert "[/red]:smile:" in printed
        assert not any(control in printed for control in ("\x1b]", "\x07", "\x1b[2J", "\x9b", "\u202e"))
    assert "approved by" in on_terminal(daemon, "show", run, "--watch")


def test_a_closed_pipe_ends_the_command_quietly(daemon):
    serve(daemon, "steps: {talk: {run: seq 200000}}")
    daemon.until(run := daemon.run(), "succeeded")
    for words in (["logs", run], ["show", run], ["ls"]):
        reading, writing = os.pipe()
        os.close(reading)
        done = subprocess.run(
            [ROUSE, "--config", daemon.config, *words], stdout=writing, stderr=subprocess.PIPE
        )
        os.close(writing)
        assert (done.returncode, done.stderr) == (1, b"")
    assert ok(daemon, "logs", run).splitlines()[1:] == [str(n) for n in range(1, 200001)]
