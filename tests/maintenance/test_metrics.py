import subprocess
import sys

from prometheus_client.parser import text_string_to_metric_families

from tests.support.daemon import WEBHOOK_SECRET


def scrape(daemon):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(daemon.get("/metrics"))
        for sample in family.samples
    }


def test_metrics_tell_of_runs_wakes_alarms_and_queues(daemon):
    daemon.configure("max_processes = 1", '[sources.ci]\nsecret_file = "webhook"')
    daemon.define("""
        steps:
          park: {wait: {event: {source: ci, type: done}}, timeout: 1d}
          nap: {needs: [park], sleep: 10ms}
    """)
    daemon.define("steps: {work: {run: [sleep, '60']}}", "slow")
    run = daemon.start().run()
    daemon.emit("noise")
    daemon.emit("done")
    daemon.until(run, "succeeded")
    for workflow in ("flow", "slow", "slow"):
        daemon.run(workflow)
    expected = {
        ("rouse_runs", "succeeded"): 1,
        ("rouse_runs", "waiting"): 1,
        ("rouse_runs", "running"): 2,
        ("rouse_runs", "failed"): 0,
        ("rouse_queue_depth", "slots"): 1,
        ("rouse_attempts", "command"): 1,
        ("rouse_wake_latency_seconds_count",): 1,
        ("rouse_wake_latency_seconds_bucket", "60.0"): 1,
        ("rouse_alarm_lateness_seconds_count",): 1,
    }
    found = scrape(daemon)
    assert {key: found[key] for key in expected} == expected
    assert found["rouse_wake_latency_seconds_sum",] > 0


def test_webhooks_are_counted_under_labels_that_no_sender_chooses(daemon):
    daemon.configure(tables='[sources.ci]\nsecret_file = "webhook"')
    before = scrape(daemon.start())
    for secret in (WEBHOOK_SECRET, WEBHOOK_SECRET, "wrong"):
        daemon.deliver("ping", {"zen": "Hello"}, guid="one", secret=secret)
    daemon.call("POST", "/webhooks/ci", b"{", {"Authorization": f"Bearer {WEBHOOK_SECRET}"})
    for path in ("made-up", "a/b"):
        daemon.call("POST", f"/webhooks/{path}", {}, {})
    after = scrape(daemon)
    assert after.keys() == before.keys()
    assert {frozenset(key[1:]): count for key, count in after.items() if count and "webhooks" in key[0]} == {
        frozenset({"github", "stored"}): 1,
        frozenset({"github", "repeat"}): 1,
        frozenset({"github", "unauthorized"}): 1,
        frozenset({"ci", "refused"}): 1,
        frozenset({"(unknown)", "refused"}): 2,
    }
    assert daemon.call("GET", "/metrics", headers={})[0] == 401


def test_the_library_is_not_imported_before_a_scrape():
    code = "import sys, rouse.app; sys.exit('prometheus_client' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
