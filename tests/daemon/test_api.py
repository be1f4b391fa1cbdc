"""The listener's answers, on a real daemon."""

import base64
import hmac
import json
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlencode, urlsplit

import pytest

from rouse.core import limits
from tests.support.daemon import Daemon, eventually

KEY = b"a key of the deploys sender"
GATE = """
    state: {who: {input: string, default: you}}
    steps: {gate: {wait: {approval: "Ready, ${{ state.who }}?"}, timeout: 1h}}
"""


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("api"))
    (daemon.folder / "deploys").write_bytes(b"whsec_" + base64.b64encode(KEY))
    daemon.configure(tables='[sources.deploys]\nsecret_file = "deploys"')
    daemon.define(GATE)
    daemon.define("steps: {a: {nedds: [b]}}", "broken")
    yield daemon.start()
    daemon.close()


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é"}])
def test_the_api_needs_the_token(api, headers):
    assert api.call("GET", "/healthz", headers=headers)[0] == 200
    for path in ("/api/runs", "/api/events", "/metrics", "/webhooks/../api/runs"):
        status, answer = api.call("GET", path, headers=headers)
        assert (status, "runs" in answer) in ((401, False), (404, False))


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "said"),
    [
        ("POST", "/api/runs", b"{", 400, "not valid JSON"),
        ("POST", "/api/runs", b"\xff", 400, "UTF-8"),
        ("POST", "/api/runs", b"[]", 400, "one JSON object"),
        ("POST", "/api/runs", b'{"input": ' + b"[" * 100_000, 400, "JSON"),
        ("POST", "/api/runs", {}, 422, "either `workflow`"),
        ("POST", "/api/runs", {"workflow": "flw"}, 422, 'Did you mean "flow"'),
        ("POST", "/api/runs", {"workflow": "broken"}, 422, "broken.yaml:2"),
        ("POST", "/api/runs", {"workflow": "flow", "inputs": {}}, 422, 'Did you mean "input"'),
        ("POST", "/api/runs", {"workflow": "flow", "input": {"who": 1}}, 422, "input.who"),
        (
            "POST",
            "/api/runs",
            {"plan": {"name": "p", "steps": {"a": {"needs": ["b"]}}}},
            422,
            "steps.a.needs",
        ),
        ("POST", "/api/events", {"type": "x"}, 422, "source is missing"),
        ("POST", "/api/events", {"source": "rouse", "type": "run.failed"}, 422, "Only Rouse"),
        ("POST", "/api/events", {"source": "a", "type": "x\n"}, 422, "one line"),
        ("POST", "/api/events", {"source": "a", "type": "x", "time": "noon"}, 422, "not a time"),
        ("POST", "/api/events", {"source": "a", "type": "x", "data": "x" * 9000}, 413, "8 KiB"),
        ("GET", "/api/runs?status=wating", None, 422, 'Did you mean "waiting"'),
        ("GET", "/api/runs?limit=0", None, 422, "limit"),
        ("GET", "/api/runs/nothing", None, 404, "no run"),
        ("GET", "/api/runs/nothing/log", None, 404, "no run"),
        ("POST", "/api/runs/nothing/cancel", None, 404, "no run"),
        ("DELETE", "/api/runs", None, 405, "DELETE"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_request_names_the_cause_and_changes_nothing(api, method, path, body, status, said):
    before = api.get("/api/runs")["total"], api.get("/api/events?limit=1")
    got, answer = api.call(method, path, body)
    assert (got, said in answer["error"]["message"]) == (status, True), answer
    assert (api.get("/api/runs")["total"], api.get("/api/events?limit=1")) == before


@pytest.mark.parametrize(
    ("path", "limit"), [("/api/events", limits.BODY), ("/webhooks/github", limits.WEBHOOK_BODY)]
)
def test_a_body_past_the_limit_is_refused_unread(api, path, limit):
    address = urlsplit(api.url)
    with socket.create_connection((address.hostname, address.port)) as connection:
        headers = f"Host: x\r\nAuthorization: Bearer {api.token}\r\nX-Hub-Signature-256: x\r\nContent-Length: {limit + 1}"
        connection.sendall(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert b" 413 " in connection.recv(100)


def test_a_key_starts_one_run_however_often_it_is_sent(api):
    body = {"workflow": "flow", "input": {"who": "me"}, "key": "once"}
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: api.call("POST", "/api/runs", body), range(8)))
    assert sorted(status for status, _ in answers) == [200] * 7 + [201]
    assert len({run["id"] for _, run in answers}) == 1
    assert api.call("POST", "/api/runs", body | {"input": {"who": "them"}})[0] == 409


def test_an_approval_through_the_api(api):
    run = api.run()
    path = f"/api/runs/{run}/steps/gate/approve"
    assert api.call("POST", path, {"visit": 2})[0] == 409
    with ThreadPoolExecutor(1) as pool:
        watched = pool.submit(api.get, f"/api/runs/{run}?after={api.show(run)['records']}")
        status, shown = api.call("POST", path, {"visit": 1, "comment": "Go"})
        assert (status, shown["status"], watched.result()["status"]) == (200, "succeeded", "succeeded")
    assert api.get(f"/api/runs/{run}?at=3")["status"] == "waiting"
    first = api.get(f"/api/runs/{run}/log?limit=2")
    rest = api.get(f"/api/runs/{run}/log?after={first['next']}")
    assert [record["n"] for record in first["records"] + rest["records"]] == list(
        range(1, shown["records"] + 1)
    )


def test_lists_are_newest_first_and_paged(api):
    plan = {"name": "paged", "steps": {"a": {}}}
    runs = [api.call("POST", "/api/runs", {"plan": plan})[1]["id"] for _ in range(3)]
    first = api.get("/api/runs?workflow=paged&status=succeeded&limit=2")
    rest = api.get(f"/api/runs?workflow=paged&before={first['next']}")
    assert [run["id"] for run in first["runs"] + rest["runs"]] == runs[::-1]
    assert (first["total"], rest["next"]) == (3, None)
    events = api.get("/api/events?subject=paged&type=run.succeeded")["events"]
    assert [event["subjects"] for event in events] == [[run, "paged"] for run in runs[::-1]]


def test_an_event_id_is_taken_once(api):
    assert [api.emit("built", id="b1", data=data) for data in ({"a": 1, "b": 2}, {"b": 2, "a": 1}, {})] == [
        202,
        200,
        409,
    ]


def test_github_must_sign_and_may_send_a_form(api):
    assert api.deliver("ping", {"zen": "x"}, secret="wrong") == 401
    assert api.call("POST", "/webhooks/github", {}, {"X-Hub-Signature": "sha1=0"})[0] == 401
    assert api.deliver("ping", b"not json") == 400
    form = urlencode({"payload": json.dumps({"action": "odd"})}).encode()
    assert api.deliver("novel", form, content_type="application/x-www-form-urlencoded") == 202
    assert api.get("/api/events?limit=1")["events"][0]["type"] == "novel.odd"


def test_with_no_secret_every_delivery_is_refused(daemon):
    daemon.config.write_text('listen = "127.0.0.1:0"')
    assert daemon.start().deliver("ping", {}, secret="") == 401


def test_another_sender_proves_itself_by_bearer_or_signature(api):
    body = json.dumps({"type": "deployed", "source": "github", "timestamp": "2027-01-01T00:00:00Z"}).encode()

    def send(headers, source="deploys"):
        return api.call("POST", f"/webhooks/{source}", body, headers)[0]

    def signed(at, key=KEY):
        signature = base64.b64encode(hmac.digest(key, b"m1.%d.%b" % (at, body), "sha256")).decode()
        return {
            "webhook-id": "m1",
            "webhook-timestamp": str(at),
            "webhook-signature": f"v1,old v1,{signature}",
        }

    now, bearer = int(time.time()), {"Authorization": f"Bearer {(api.folder / 'deploys').read_text()}"}
    assert [send({}), send(signed(now, b"wrong")), send(signed(now - 600)), send(None)] == [401] * 4
    assert send(bearer, "unknown") == 404
    assert [send(signed(now)), send(signed(now + 1)), send(bearer)] == [202, 200, 202]
    assert len(api.get("/api/events?source=deploys")["events"]) == 2


def test_a_locked_store_gives_503_and_the_redelivery_is_taken_once(daemon):
    daemon.start()
    with closing(sqlite3.connect(daemon.folder / "state" / "rouse.db", isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        assert daemon.deliver("ping", {}, guid="one") == 503
    assert [daemon.deliver("ping", {}, guid="one") for _ in range(2)] == [202, 200]
    assert [len(daemon.logged(name)) for name in ("store.failed", "store.recovered")] == [1, 1]


def test_a_reload_keeps_the_last_good_version_of_each_file(daemon):
    daemon.define("output: 1\nsteps: {a: {}}")
    daemon.start()
    daemon.define("output: 2\nsteps: {a: {}}")
    daemon.reload()
    daemon.define("output: 3\nsteps: [")
    daemon.config.write_text("max_agents = 'many'")
    daemon.reload()
    assert daemon.show(daemon.run())["output"] == 2
    assert daemon.deliver("ping", {}) == 202
    assert daemon.logged("config.refused")
    assert daemon.logged("workflow.refused")[0]["file"] == "flow.yaml"


def test_one_daemon_to_a_state_dir_which_is_private(daemon):
    second = daemon.start().cli("serve")
    assert (second.returncode, "Another Rouse daemon" in second.stderr) == (1, True)
    for name in ("", "token", "rouse.db", "rouse.db-wal"):
        assert (daemon.folder / "state" / name).stat().st_mode & 0o077 == 0
    assert daemon.stop() == 0


def test_log_lines_are_json_with_run_and_step_and_no_output(daemon):
    daemon.define("steps: {work: {run: 'echo PRIVATE; echo PRIVATE >&2; exit 3'}}")
    run = daemon.start().run()
    eventually(lambda: daemon.logged("run.failed"))
    lines = [json.loads(line) for line in daemon.log_file.read_text().splitlines()]
    assert all({"time", "level", "event", "run", "step"} <= line.keys() for line in lines)
    assert [(line["event"], line["step"]) for line in lines if line["run"] == run] == [
        ("run.started", None),
        ("attempt.started", "work"),
        ("step.failed", "work"),
        ("run.failed", None),
    ]
    assert "PRIVATE" not in daemon.log_file.read_text()
    assert "PRIVATE" in daemon.get(f"/api/runs/{run}/steps/work/output?visit=1&attempt=1")["text"]
