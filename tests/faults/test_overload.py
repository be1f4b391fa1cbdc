"""Too much at once, clients that stall, and runs that would take everything."""

import asyncio
import http.client
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from rouse.core import limits
from rouse.core.errors import Unavailable
from rouse.core.jobs import Report
from rouse.engine import writer
from tests.faults.capped import connect, peak_memory, start_capped, troubles
from tests.support.daemon import eventually

UNSIGNED = (
    b"POST /webhooks/github HTTP/1.1\r\nHost: x\r\nX-Hub-Signature-256: x\r\nContent-Length: %d\r\n\r\n"
)
LARGE_PUSH = {"padding": "x" * 5 * limits.MIB}


def stall(stack, daemon, sent):
    connection = stack.enter_context(connect(daemon))
    with suppress(ConnectionError):
        connection.sendall(sent)
    return connection


def answer_on(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.getheader("Retry-After")


def test_stalled_connections_make_way(daemon):
    daemon.define(
        "steps: {hear: {wait: {event: {source: github, type: ping}}, timeout: 1h}, work: {needs: [hear], run: 'true'}}"
    )
    start_capped(daemon)
    run = daemon.run()
    kinds = (
        b"",
        b"POST /webhooks/github HTTP/1.1\r\nHost",
        UNSIGNED % 100 + b"{",
        b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n",
    )
    with ExitStack() as stack:
        poll = (
            f"GET /api/runs/{run}?after=3 HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {daemon.token}\r\n\r\n"
        )
        watcher = stall(stack, daemon, poll.encode())
        stalled = [stall(stack, daemon, kind) for kind in kinds * 150]
        assert daemon.deliver("ping", {}) == 202
        daemon.until(run, "succeeded")
        assert answer_on(stalled[0]) == (503, "1")
        assert answer_on(watcher) == (200, None)
    assert (len(daemon.logged("connection.closed")), troubles(daemon)) == (10, [])
    assert len(daemon.logged()) < 50


def test_large_unsigned_requests_take_bounded_memory_and_keep_no_webhook_out(daemon):
    start_capped(daemon)
    before = peak_memory(daemon)
    headers = b"POST / HTTP/1.1\r\n" + b"".join(b"X-%d: %b\r\n" % (n, b"x" * 8000) for n in range(120))
    whole = UNSIGNED % limits.WEBHOOK_BODY + bytes(limits.WEBHOOK_BODY)

    def send_whole(_):
        with ExitStack() as stack, suppress(ConnectionError):
            return answer_on(stall(stack, daemon, whole))[0]

    with ExitStack() as stack:
        for sent in [headers] * 100 + [memoryview(whole)[:-1]] * 12:
            stall(stack, daemon, sent)
        assert daemon.deliver("ping", LARGE_PUSH) == 202
        with ThreadPoolExecutor(8) as pool:
            flood = pool.map(send_whole, range(24))
            assert {daemon.deliver("ping", {}) for _ in range(20)} == {202}
            assert {401} <= set(flood) <= {401, 503, None}
    assert peak_memory(daemon) - before < 3 * limits.REQUEST_BYTES
    assert troubles(daemon) == []


def test_a_broken_chunk_is_the_senders_fault(daemon):
    daemon.start()
    with ExitStack() as stack:
        head = UNSIGNED.replace(b"Content-Length: %d", b"Transfer-Encoding: chunked")
        stall(stack, daemon, head + b"1\r\n{\r\n").close()
        assert eventually(lambda: daemon.logged("webhook.refused"))[0]["code"] == "malformed"
    assert (troubles(daemon), daemon.logged("library.warned")) == ([], [])


async def test_a_full_inbox_refuses_senders_and_delays_no_result_or_alarm(rig):
    working = await rig.start("steps: {work: {run: [a]}}")
    sleeping = await rig.start("steps: {nap: {sleep: 1m}}", "nap")
    engine, held, ended = rig.engine, asyncio.Event(), {}

    async def nothing(_):
        pass

    def note(batch):
        ended.update({each.run.id: engine.writer.depth for each in batch.changed() if each.run.ended})

    engine.listeners.add(note)
    engine.writer.submit(lambda _: held.wait())
    await asyncio.sleep(0)
    for _ in range(writer.INBOX_LIMIT):
        engine.writer.submit(nothing)
    with pytest.raises(Unavailable, match="overloaded"):
        await rig.emit("done")
    rig.clock.now += limits.MINUTE
    rig.worker.finish(rig.order("work"), Report(outcome="success"))
    ringing = asyncio.create_task(engine.alarms.run_pass())
    for _ in range(20):
        await asyncio.sleep(0)
    held.set()
    await ringing
    await rig.stage.settle()
    assert ended.keys() == {working, sleeping}
    assert min(ended.values()) > writer.INBOX_LIMIT * 0.9


HEAVY = "{% for a in state.items %}{% for b in state.items %}{% endfor %}{% endfor %}"


@pytest.mark.parametrize("text", [HEAVY, "${{ state.large }}"], ids=["work", "size"])
async def test_heavy_visits_go_a_few_to_a_commit(rig, text):
    lengths = []
    rig.engine.listeners.add(lambda batch: lengths.extend(len(change.records) for change in batch.changes))
    run = await rig.start(
        f"""
        state: {{items: {{input: [integer]}}, large: {{input: string}}, text: {{last: string}}}}
        steps: {{spin: {{set: {{text: "{text}"}}, next: spin, max_visits: 20, catch: {{exhausted: end}}}}}}
        """,
        items=list(range(200)),
        large="x" * 1_000_000,
    )
    assert await rig.status(run) == "succeeded"
    assert max(lengths) < 30


def test_runs_that_loop_or_flood_starve_no_other(daemon):
    daemon.define("steps: {spin: {next: spin, max_visits: 1000000}}", "tight")
    daemon.define(
        f"state: {{items: {{last: [integer], initial: {list(range(200))}}}, text: {{last: string}}}}\n"
        f'steps: {{spin: {{set: {{text: "{HEAVY}"}}, next: spin, max_visits: 1000000}}}}',
        "heavy",
    )
    daemon.define(
        "steps: {flood: {run: 'yes', catch: {failure: flood}, max_visits: 1000, next: end}}", "flood"
    )
    daemon.define(
        "steps: {hear: {wait: {event: {source: github, type: ping}}, timeout: 1h}, nap: {needs: [hear], sleep: 1ms}, work: {needs: [nap], run: 'true'}}"
    )
    start_capped(daemon)
    hogs = [daemon.run(name) for name in ("tight", "heavy", "flood")]
    for _ in range(3):
        run = daemon.run()
        assert daemon.deliver("ping", {}) == 202
        daemon.until(run, "succeeded")
    for hog in hogs:
        assert daemon.call("POST", f"/api/runs/{hog}/cancel")[1]["status"] == "cancelled"
    assert troubles(daemon) == []
