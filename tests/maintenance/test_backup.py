import itertools
import json
import shutil
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager

import pytest

from tests.support.daemon import ROUSE, Daemon, eventually
from tests.support.parts import program

SLEEPER = """
    state: {ticket: {input: string}}
    steps:
      park: {wait: {event: {source: ci, type: done, subject: "${{ state.ticket }}"}}, timeout: 1d}
      then: {needs: [park], run: [echo, "${{ state.ticket }}"]}
"""
SOURCE = '[sources.ci]\nsecret_file = "webhook"'


@pytest.fixture
def daemon(daemon):
    daemon.configure(tables=SOURCE)
    daemon.define(SLEEPER)
    return daemon


@pytest.fixture
def elsewhere(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    daemon = Daemon(tmp_path / "elsewhere")
    daemon.configure(tables=SOURCE)
    yield daemon
    daemon.close()


@pytest.fixture
def copy(tmp_path):
    (tmp_path / "back ups").mkdir()
    return tmp_path / "back ups" / "été?#.db"


def done(daemon, *arguments):
    result = daemon.cli(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refused(daemon, *arguments):
    result = daemon.cli(*arguments)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


@contextmanager
def load(daemon):
    """Starts runs without a pause. Gives the tickets of those that were acknowledged."""
    started, over = {}, threading.Event()

    def client(name):
        for ticket in (
            f"{name}{n}" for n in itertools.takewhile(lambda _: not over.is_set(), itertools.count())
        ):
            started[daemon.run(ticket=ticket)] = ticket

    threads = [threading.Thread(target=client, args=name) for name in "ab"]
    for thread in threads:
        thread.start()
    try:
        yield started
    finally:
        over.set()
        for thread in threads:
            thread.join()


def test_a_backup_under_load_is_restored_elsewhere_and_its_runs_finish(daemon, elsewhere, copy):
    with load(daemon.start()) as started:
        eventually(lambda: len(started) >= 20)
        earlier = dict(started)
        saved = done(daemon, "backup", copy)
    assert len(earlier) <= saved["runs"] <= len(started)
    assert len(earlier) < len(started)
    assert list(copy.parent.iterdir()) == [copy]
    assert copy.stat().st_mode & 0o777 == 0o600
    daemon.stop()

    assert done(elsewhere, "restore", copy)["runs"] == saved["runs"]
    assert (elsewhere.folder / "state/rouse.db").stat().st_mode & 0o777 == 0o600
    assert elsewhere.start().token != daemon.token
    for ticket in earlier.values():
        elsewhere.emit("done", ticket)
    for run, ticket in earlier.items():
        assert elsewhere.until(run, "succeeded")["steps"]["then"]["result"]["summary"].strip() == ticket
    assert done(elsewhere, "verify")["differences"] == []


@pytest.mark.parametrize("by_hand", [False, True])
def test_an_attempt_that_was_alive_is_lost_and_not_started_again(daemon, elsewhere, copy, tmp_path, by_hand):
    starts = tmp_path / "starts"
    daemon.define(f"steps: {{work: {{run: 'echo >> {starts}; sleep 60'}}}}", "slow")
    run = daemon.start().run("slow")
    eventually(starts.exists)
    done(daemon, "backup", copy)
    if by_hand:
        (elsewhere.folder / "state").mkdir()
        shutil.copy(copy, elsewhere.folder / "state/rouse.db")
    else:
        assert done(elsewhere, "restore", copy)["interrupted"] == [run]
    assert elsewhere.start().until(run, "failed")["steps"]["work"]["outcome"] == "lost"
    assert starts.read_text() == "\n"
    assert daemon.show(run)["status"] == "running"


def test_a_restored_daemon_adopts_its_own_attempts(daemon, elsewhere, copy, tmp_path):
    daemon.start().stop()
    done(daemon, "backup", copy)
    done(elsewhere, "restore", copy)
    began, go = tmp_path / "began", tmp_path / "go"
    elsewhere.define(f"steps: {{work: {{run: 'echo >> {began}; until [ -e {go} ]; do sleep 0.02; done'}}}}")
    run = elsewhere.start().run()
    eventually(began.exists)
    elsewhere.kill()
    elsewhere.start()
    go.touch()
    elsewhere.until(run, "succeeded")
    assert began.read_text() == "\n"


def test_a_restore_in_place_sets_the_old_files_aside_and_trusts_no_later_result(daemon, copy, tmp_path):
    state, pid = daemon.folder / "state", tmp_path / "pid"
    daemon.define(f"steps: {{work: {{run: 'echo $$ > {pid}; exec sleep 60'}}}}", "slow")
    ran, asleep = daemon.start().run(ticket="a"), daemon.run(ticket="b")
    done(daemon, "backup", copy)
    daemon.emit("done", "a")
    daemon.until(ran, "succeeded")
    later = daemon.run("slow")
    process = eventually(lambda: pid.exists() and pid.read_text().strip())
    assert "Another Rouse daemon" in refused(daemon, "restore", copy, "--replace")
    daemon.kill()
    stale = (state / "rouse.db-wal").read_bytes()
    assert "--replace" in refused(daemon, "restore", copy)

    aside = state / done(daemon, "restore", copy, "--replace")["set_aside"]
    assert (aside / "rouse.db-wal").read_bytes() == stale != b""
    assert [path.name for path in state.glob("rouse.db*")] == ["rouse.db"]
    assert not (tmp_path / f"/proc/{process}/cwd").exists()
    assert daemon.start().call("GET", f"/api/runs/{later}")[0] == 404
    daemon.emit("done", "a")
    daemon.emit("done", "b")
    assert daemon.until(ran, "failed")["steps"]["then"]["outcome"] == "lost"
    daemon.until(asleep, "succeeded")


def test_a_stale_log_with_no_database_is_set_aside_too(daemon, copy):
    state = daemon.folder / "state"
    run = daemon.start().run(ticket="a")
    done(daemon, "backup", copy)
    daemon.run(ticket="b")
    daemon.kill()
    (state / "rouse.db").unlink()
    assert done(daemon, "restore", copy)["set_aside"]
    assert [each["id"] for each in daemon.start().get("/api/runs")["runs"]] == [run]


def test_a_backup_carries_the_salt_and_notes_of_workspaces_but_no_login(daemon, elsewhere, copy):
    run = daemon.start().run(ticket="a")
    daemon.kill()
    files = {"comment-salt": "pepper", f"runs/{run}/workspace.json": "{}", "agents/coder/login": "secret"}
    for name, text in files.items():
        (path := daemon.folder / "state" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    done(daemon, "backup", copy)
    assert daemon.token.encode() not in copy.read_bytes()
    assert f"lack their workspace: {run}" in elsewhere.cli("restore", copy).stdout
    paths = {name: elsewhere.folder / "state" / name for name in files}
    del files["agents/coder/login"]
    assert {name: path.read_text() for name, path in paths.items() if path.exists()} == files


def test_a_restored_run_does_not_go_on_in_a_fresh_clone(daemon, elsewhere, copy, tmp_path):
    git = ["git", "-C", tmp_path / "repo", "-c", "user.name=A", "-c", "user.email=a@example.org"]
    (tmp_path / "repo").mkdir()
    for words in (["init"], ["commit", "--allow-empty", "--no-gpg-sign", "-m", "First"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    for each in (daemon, elsewhere):
        each.define(f"""
            workspace: {{repo: "file://{tmp_path}/repo"}}
            steps:
              work: {{run: touch unpushed}}
              park: {{needs: [work], wait: {{event: {{source: ci, type: done}}}}, timeout: 1d}}
              look: {{needs: [park], run: ls}}
        """)
    run = daemon.start().run()
    daemon.until(run, "waiting")
    daemon.stop()
    done(daemon, "backup", copy)
    assert done(elsewhere, "restore", copy)["without_workspace"] == [run]
    elsewhere.until(elsewhere.start().run(), "waiting")  # which fetches the mirror again
    elsewhere.emit("done")
    assert "was not in the backup" in str(elsewhere.until(run, "failed")["steps"]["look"])

    folder = f"state/runs/{run}"
    shutil.copytree(daemon.folder / folder / "workspace", elsewhere.folder / folder / "workspace")
    done(elsewhere, "retry", run)
    assert elsewhere.until(run, "succeeded")["steps"]["look"]["result"]["summary"].strip() == "unpushed"
    eventually(lambda: [*(elsewhere.folder / folder).glob("workspace*")][1:] == [])  # only its notes


def test_a_backup_overwrites_nothing_and_names_what_is_wrong(daemon, copy):
    assert "There is no database" in refused(daemon, "backup", copy)
    daemon.start().stop()
    assert "There is no folder" in refused(daemon, "backup", copy / "below")
    (link := copy.with_name("link")).symlink_to("nowhere")
    copy.write_text("mine")
    for taken in (copy, link, copy.parent):
        assert "overwrites nothing" in refused(daemon, "backup", taken)
    assert copy.read_text() == "mine"
    assert sorted(copy.parent.iterdir()) == [link, copy]


def test_a_full_disk_leaves_no_backup(daemon, copy):
    daemon.start().stop()
    script = '"$1" backup --config "$2" "$3"; echo $?; ls -A "$4"'
    small = ["--dev-bind", "/", "/", "--size", "32768", "--tmpfs", copy.parent]
    command = [program("bwrap"), *small, "sh", "-c", script, "sh", ROUSE, daemon.config, copy, copy.parent]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "1\n"
    assert "disk is full. Check the free space" in result.stderr


def test_a_bad_backup_replaces_nothing(daemon, copy):
    daemon.start().run(ticket="a")
    daemon.stop()
    done(daemon, "backup", copy)
    whole, database = copy.read_bytes(), daemon.folder / "state/rouse.db"
    before = database.read_bytes()
    with closing(sqlite3.connect(copy)) as newer:
        newer.execute("PRAGMA user_version = 999")
    for content, said in (
        (copy.read_bytes(), "newer Rouse"),
        (whole[: len(whole) // 2], "damaged"),
        (b"Some notes.\n" * 100, "damaged"),
        (b"", "not a database of Rouse's"),
    ):
        copy.write_bytes(content)
        assert said in refused(daemon, "restore", copy, "--replace")
    assert "There is no file" in refused(daemon, "restore", copy.with_name("other"), "--replace")
    assert database.read_bytes() == before
    assert not [*database.parent.glob(".rouse-*"), *database.parent.glob("replaced-*")]
