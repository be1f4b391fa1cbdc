"""Commands and command agents, each with and without the sandbox.

tests/slurm/test_conformance.py runs those that hold for every executor on Slurm too.
"""

import asyncio
import json
import os
import signal
from pathlib import Path

import pytest
from msgspec.structs import replace

from rouse.config import load_config, load_secrets
from rouse.core import limits
from rouse.core.jobs import Secret
from rouse.processes import local
from rouse.processes.layout import Workdir
from tests.support.parts import program
from tests.support.processes import Bench, process_files, until

TOKEN = 'npm_"quoted"_ünïcode_1234'
CONFIG = """
[agents.echo]
command = ["./agent", "one"]
args = ["./two"]
env = { FLAVOUR = "plain" }
[agents.absent]
preset = "claude"
command = ["./no-claude"]
[agents.garbled]
preset = "claude"
command = ["./agent"]
[secrets.NPM]
file = "secrets/npm"
workflows = ["flow"]
"""
FILES = {"agent": '#!/bin/sh\necho "$FLAVOUR $1 $2"; cat', "plain": "text", "secrets/npm": TOKEN + "\n"}
SCHEMA = {"type": "object", "properties": {"note": {"type": "string"}}, "required": ["note"]}
WITH_TOKEN = {"T": [Secret("NPM")]}
WAITS = "echo x >>starts; until [ -e go ]; do sleep 0.01; done; echo finished"


@pytest.fixture(params=["none", "bubblewrap"])
def bench(request, tmp_path, monkeypatch):
    if request.param == "bubblewrap":
        program("bwrap")
    monkeypatch.setenv("NOTIFY_SOCKET", "the daemon's own")
    monkeypatch.setattr(local, "GRACE_SECONDS", 0.3)
    bench = Bench(tmp_path, f'sandbox = "{request.param}"\n{CONFIG}', FILES)
    yield bench
    left = bench.survivors()
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    assert not left


async def started(bench):
    await until((bench.scratch() / "starts").exists)


async def orphan(bench, order):
    """Starts the order in a daemon that is then killed."""
    with bench.daemon(order) as daemon:
        await started(bench)
        daemon.kill()
    return replace(order, adopted=True)


def sleepers(seconds):
    return [pid for pid, data in process_files("cmdline") if data == f"sleep\0{seconds}\0".encode()]


async def test_reports_the_end_of_stdout_and_the_updates(bench):
    script = """seq 5000; echo noise >&2; printf '\\357\\273\\277{"note": "é"}\\r\\n' >"$ROUSE_OUTPUT" """
    report = await bench.run(script, schema=SCHEMA)
    assert (report.outcome, report.updates, report.result["exit_code"]) == ("success", {"note": "é"}, 0)
    assert report.result["summary"].endswith("4999\n5000")
    assert len(report.result["summary"]) == limits.SUMMARY_CHARS


async def test_a_failure_gives_its_code_and_last_words(bench):
    report = await bench.run("echo first >/dev/stderr; echo second >/dev/stderr; exit 3")
    assert (report.outcome, report.result["exit_code"]) == ("failure", 3)
    assert report.error == "It exited with code 3.\nfirst\nsecond"


async def test_the_environment_is_an_allow_list(bench):
    value = "a 'b' $(c)\n\"d\""
    report = await bench.run(
        ["env", "-0"], env={"V": [value, "!"], "ROUSE_RUN": ["other"]}, step="s", attempt=2
    )
    env = Path(bench.files(bench.command("", step="s", attempt=2)).stdout).read_text().split("\0")
    assert report.outcome == "success"
    assert {f"V={value}!", "ROUSE_RUN=r1", "ROUSE_STEP=s", "ROUSE_VISIT=r1.s.1", "ROUSE_ATTEMPT=2"} <= set(
        env
    )
    assert not [line for line in env if line.startswith(("NOTIFY_SOCKET", "ROUSE_0"))]


async def test_arguments_stay_text(bench):
    assert (await bench.run(["echo", "$(id); `id`\\n"])).result["summary"] == "$(id); `id`\\n"
    assert "not found" in (await bench.run(["eval", "true"])).error


async def test_a_command_agent_reads_its_prompt(bench):
    report = await bench.perform(bench.agent("echo", "é" * 100))
    assert report.result == {"summary": f"plain one ./two\n{'é' * 100}", "cost_usd": None, "tokens": None}
    assert not report.resumable


async def test_works_in_the_given_folder(bench, tmp_path):
    (folder := tmp_path / "state/runs/r1/clone").mkdir(parents=True)
    await bench.run('echo "$W" >made', Workdir(folder, env={"W": "given"}))
    assert (folder / "made").read_text() == "given\n"


async def test_what_cannot_start_says_why(bench):
    orders = {
        '"no-such-program" was not found': bench.command(["no-such-program"]),
        "chmod +x": bench.command([str(bench.folder / "plain")]),
        "too long": bench.command(["echo", "x" * 200_000]),
        "Argument 1 holds a NUL": bench.command(["echo", "a\0b"]),
        "V holds a NUL": bench.command("true", env={"V": ["a\0b"]}),
        "can't name a variable": bench.command("true", env={"A=B": ["c"]}),
        "is empty": bench.command([]),
        'Did you mean "echo"': bench.agent("ecko"),
        "npm install -g @anthropic-ai/claude-code": bench.agent("absent"),
        "without a result that Rouse can read": bench.agent("garbled", '{"type": "res\n[]\n{"type": 1}'),
    }
    for words, report in zip(orders, await asyncio.gather(*map(bench.perform, orders.values())), strict=True):
        assert report.outcome == "failure"
        assert words in report.error


async def test_bad_updates_fail_the_attempt(bench):
    scripts = {
        "true": "wrote no updates",
        'echo "{" >"$ROUSE_OUTPUT"': "not valid JSON",
        'echo [] >"$ROUSE_OUTPUT"': "not a JSON object",
        'yes [ | head -50000 >"$ROUSE_OUTPUT"': "ROUSE_OUTPUT is",
        'truncate -s 50G "$ROUSE_OUTPUT"': "larger than 1 MiB",
        'mkfifo "$ROUSE_OUTPUT"': "not a plain",
        'mkdir "$ROUSE_OUTPUT"': "not a plain",
        f'ln -s {bench.folder}/private.json "$ROUSE_OUTPUT"': "not a plain",
    }
    (bench.folder / "private.json").write_text('{"note": "private"}')
    for script, words in scripts.items():
        report = await bench.run(script, schema=SCHEMA)
        assert (report.outcome, report.updates) == ("failure", None)
        assert words in report.error


async def test_updates_may_fill_their_limit(bench):
    bench.scratch().mkdir(parents=True)
    note = "x" * (limits.UPDATES - len('{"note": ""}'))
    (bench.scratch() / "updates").write_text(json.dumps({"note": note}))
    assert (await bench.run('cp updates "$ROUSE_OUTPUT"', schema=SCHEMA)).updates == {"note": note}


@pytest.mark.parametrize("command", [["yes"], "trap '' PIPE; while :; do yes >&2 || :; done"])
async def test_endless_output_fails_that_attempt_alone(bench, command):
    order = bench.command(command, confined=bench.config.sandbox != "none")
    flood, quiet = await asyncio.gather(bench.perform(order), bench.run("echo fine"))
    assert (flood.outcome, quiet.outcome) == ("failure", "success")
    assert "64 MiB" in flood.error
    assert bench.files(order).output_size() == limits.OUTPUT + 1
    assert (await bench.perform(order)).error == flood.error
    Path(bench.files(order).stdout).unlink()
    Path(bench.files(order).stderr).unlink()


async def test_the_output_limit_holds_with_no_daemon(bench):
    order = await orphan(bench, bench.command(f"{WAITS}; yes"))
    (bench.scratch() / "go").touch()
    await until(lambda: bench.processes.has_ended(order))
    assert bench.files(order).output_size() < limits.OUTPUT + limits.KIB
    assert "64 MiB" in (await bench.perform(order)).error
    Path(bench.files(order).stdout).unlink()


async def test_a_secret_is_given_but_never_shown_or_kept(bench):
    script = f"""printf %s "$T" | wc -c; echo "<$T>"; {WAITS}; echo "$T" >&2; exit 1"""
    order = bench.command(script, env=WITH_TOKEN)
    task, _ = bench.start(order)
    await until(lambda: "<***>" in bench.output(order, final=False))
    assert not [pid for pid, data in process_files("cmdline") if TOKEN.encode() in data]
    (bench.scratch() / "go").touch()
    report = await task
    assert report.result["summary"] == f"{len(TOKEN.encode())}\n<***>\nfinished"
    assert report.error.endswith("\n***")
    assert not bench.holders_of(TOKEN)


async def test_a_secret_is_masked_in_updates(bench):
    updates = {"U": [json.dumps({"note": [f"<{TOKEN}>"]})]}
    report = await bench.run('printf %s "$U" >"$ROUSE_OUTPUT"', env=updates, schema=SCHEMA)
    assert report.updates == {"note": ["<***>"]}


async def test_a_secret_goes_only_to_its_workflows(bench):
    assert "secrets.NPM.workflows" in (await bench.run("true", env=WITH_TOKEN, workflow="other")).error
    assert "posted plan" in (await bench.run("true", env=WITH_TOKEN, posted=True)).error
    assert 'Did you mean "NPM"' in (await bench.run("true", env={"T": [Secret("NPMM")]})).error


async def test_a_new_config_holds_for_the_next_launch(bench):
    bench.config.path.write_text(bench.config.path.read_text().replace('"plain"', '"new"'))
    config = load_config(bench.config.path)
    bench.processes.reconfigure(config, load_secrets(config))
    assert (await bench.perform(bench.agent("echo"))).result["summary"].startswith("new ")


async def test_an_attempt_outlives_its_daemon_and_is_adopted(bench):
    order = await orphan(bench, bench.command(WAITS))
    task, _ = bench.start(order)
    await asyncio.sleep(0)
    assert not bench.processes.has_ended(order)
    (bench.scratch() / "go").touch()
    assert (await task).result == {"summary": "finished", "exit_code": 0}
    assert bench.processes.has_ended(order)
    assert await bench.perform(order) == await task
    assert (bench.scratch() / "starts").read_text() == "x\n"


async def test_cancelling_only_lets_go(bench):
    order = bench.command(WAITS)
    task, _ = bench.start(order)
    await asyncio.sleep(0)  # launched, and perhaps not claimed yet
    task.cancel()
    await asyncio.wait([task])
    bench.restart()
    task, _ = bench.start(order)
    await started(bench)
    (bench.scratch() / "go").touch()
    assert (await task).outcome == "success"
    assert (bench.scratch() / "starts").read_text() == "x\n"


async def test_an_order_that_never_started_is_started(bench):
    order = bench.command("echo ran", adopted=True)
    assert not bench.processes.has_ended(order)
    assert (await bench.perform(order)).result["summary"] == "ran"


@pytest.mark.parametrize("watched", [True, False])
async def test_children_of_a_dead_wrapper_end_before_it_is_lost(bench, watched):
    seconds = f"91.{os.getpid()}"
    order = bench.command(f"setsid sleep {seconds} & env -i sleep {seconds} & {WAITS}")
    task = bench.start(order)[0] if watched else await orphan(bench, order)
    await until(lambda: len(sleepers(seconds)) == 2)
    os.kill(bench.files(order).status().pid, signal.SIGKILL)
    report = await (task if watched else bench.perform(order))
    assert (report.outcome, report.resumable) == ("lost", False)
    assert not sleepers(seconds)


async def test_an_orphan_that_cleared_its_environment_is_found(bench):
    seconds = f"93.{os.getpid()}"
    command = ["env", "-i", "sh", "-c", f": >starts; exec sleep {seconds}"]
    order = await orphan(bench, bench.command(command, confined=False))
    os.kill(bench.files(order).status().pid, signal.SIGKILL)
    await until(lambda: bench.processes.has_ended(order) and sleepers(seconds))
    assert (await bench.perform(order)).outcome == "lost"
    assert not sleepers(seconds)


async def test_a_shutdown_loses_the_attempt(bench):
    order = await orphan(bench, bench.command(WAITS))
    os.killpg(bench.files(order).status().pid, signal.SIGTERM)
    assert (await bench.perform(order)).outcome == "lost"


async def test_a_reused_pid_is_left_alone(bench):
    stranger = await asyncio.create_subprocess_exec("sleep", "60", start_new_session=True)
    order = bench.command("true")
    bench.files(order).folder.mkdir(parents=True)
    Path(bench.files(order).claim).write_text(f"{stranger.pid} text\n")
    assert (await bench.perform(order)).outcome == "lost"
    stranger.send_signal(signal.SIGUSR1)
    assert await stranger.wait() == -signal.SIGUSR1


async def test_after_a_reboot_only_a_result_counts(bench):
    unclaimed = bench.command("touch ran", boot="earlier")
    assert bench.processes.has_ended(unclaimed)
    assert (await bench.perform(unclaimed)).outcome == "lost"
    assert not (bench.scratch() / "ran").exists()
    assert (await bench.perform(bench.agent("absent", boot="earlier"))).resumable

    done = bench.command("""echo '{"note": ""}' >"$ROUSE_OUTPUT" """, schema=SCHEMA)
    report = await bench.perform(done)
    assert await bench.perform(replace(done, boot="earlier")) == report
    Path(bench.files(done).updates).write_text("")  # never reached the disk
    assert (await bench.perform(replace(done, boot="earlier"))).outcome == "lost"
    Path(bench.files(done).claim).write_bytes(b"\0\0\0")
    assert (await bench.perform(replace(done, boot="earlier"))).outcome == "lost"


@pytest.mark.parametrize("adopted", [False, True])
async def test_stop_asks_first_and_then_kills_the_whole_tree(bench, adopted):
    seconds = f"92.{os.getpid()}"
    stubborn = f"(trap '' TERM; exec setsid env -i sleep {seconds}) &"
    order = bench.command(f"{stubborn} trap ': >asked' TERM; : >starts; while :; do wait || :; done")
    task, stop = bench.start(await orphan(bench, order) if adopted else order)
    await started(bench)
    await until(lambda: sleepers(seconds))
    stop.set()
    report = await task
    assert (report.outcome, report.error) == ("failure", "It was stopped.")
    assert (bench.scratch() / "asked").exists()
    assert not sleepers(seconds)


async def test_stop_ends_the_whole_tree(bench):
    seconds = f"94.{os.getpid()}"
    task, stop = bench.start(bench.command(f"setsid env -i sleep {seconds} & sleep {seconds} & wait"))
    await until(lambda: len(sleepers(seconds)) == 2)
    stop.set()
    assert (await task).error == "It was stopped."
    assert not sleepers(seconds)


async def test_stopped_before_the_launch_it_never_starts(bench):
    task, stop = bench.start(bench.command("touch ran"))
    stop.set()
    assert (await task).error == "It was stopped."
    assert not bench.scratch().exists()


async def test_leftovers_end_with_the_command(bench):
    escaped = "setsid sh -c ': >up; exec sleep 90' >/dev/null 2>&1 & until [ -e up ]; do sleep 0.01; done"
    report = await bench.run(f"(trap '' TERM; sleep 90) & {escaped}; echo done")
    assert (report.outcome, report.result["summary"]) == ("success", "done")
    assert not bench.survivors()


async def test_attempts_side_by_side_leave_each_other_and_no_descriptors(bench):
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    reports = await asyncio.gather(*(bench.run(f"sleep 0.0{n % 10}; echo {n}") for n in range(30)))
    assert [report.result["summary"] for report in reports] == [str(n) for n in range(30)]
    assert len(os.listdir("/proc/self/fd")) <= before  # noqa: PTH208
