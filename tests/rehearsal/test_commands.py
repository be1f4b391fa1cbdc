"""`rouse test`, `export` and `replay` as users run them."""

import json
import subprocess
import sys

FLOW = """
state: {ok: {last: boolean}}
steps:
  probe:
    run: |
      if [ -e seen ]; then echo '{"ok": true}'; else touch seen; echo '{"ok": false}'; fi > "$ROUSE_OUTPUT"
    env: {LINK: "${{ run.url }}"}
    writes: [ok]
    next: [{if: not state.ok, to: probe}]
    catch: {timeout: end}
  nap: {sleep: 20ms}
  live: {needs: [probe, nap], wait: {event: {source: ci, type: live, since: probe}}, timeout: 1h}
"""


def rouse(folder, *arguments):
    command = [sys.executable, "-m", "rouse", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_a_real_run_through_a_restart_is_exported_and_replayed(daemon):
    daemon.define(FLOW)
    daemon.start()
    run = daemon.run()
    daemon.until(run, "waiting", "live")
    assert "has not ended" in daemon.cli("export", run).stderr
    daemon.stop()
    daemon.start()
    daemon.emit("live")
    daemon.until(run, "succeeded")
    folder = daemon.folder / "workflows"
    (folder / "flow.test.yaml").write_text(daemon.cli("export", run).stdout)
    daemon.stop()

    tested = rouse(folder, "test", ".")
    assert (tested.returncode, tested.stderr) == (0, "")
    assert "(1 of 3):\n  probe: catch timeout → end" in tested.stdout

    same = daemon.cli("replay", run, "--with", str(folder / "flow.yaml"))
    assert (same.returncode, same.stdout.count("\n")) == (0, 1)
    (edited := daemon.folder / "edited.yaml").write_text(FLOW.replace("not state.ok", "state.ok"))
    differs = daemon.cli("replay", run, "--with", str(edited))
    assert differs.returncode == 1
    assert "  to:\n    - probe\n    + continue" in differs.stdout
    divergence = json.loads(daemon.cli("replay", run, "--with", str(edited), "--json").stdout)["divergence"]
    assert (divergence["recorded"]["to"], divergence["now"]["to"]) == ("probe", "continue")
    assert "There is no run" in daemon.cli("replay", "nothing", "--with", str(edited)).stderr

    failed = rouse(folder, "test", "flow.test.yaml", "--workflow", edited, "--json")
    assert (failed.returncode, json.loads(failed.stdout)["failed"]) == (1, 1)


def test_a_broken_file_fails_and_hides_no_other(tmp_path):
    (tmp_path / "flow.yaml").write_text("steps: {a: {run: [a]}, b: {run: [b], if: false}}")
    (tmp_path / "flow.test.yaml").write_text(
        "defaults: {steps: {b: failure}}\nscenarios: {one: {expect: {path: [a]}}}"
    )
    (tmp_path / "lost.test.json").write_text('{"scenarios": {}}')
    done = rouse(tmp_path, "test", ".")
    assert done.returncode == 1
    for said in (
        "✓ one",
        "defaults.steps.b: no scenario used this",
        "no workflow file beside this one is called lost",
    ):
        assert said in done.stdout
