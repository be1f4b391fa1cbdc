"""The passed socket, readiness, restarts and the watchdog."""

import asyncio
import http.client
import json
import signal
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from rouse.service import watchdog
from tests.support.daemon import eventually
from tests.support.parts import program

SOURCE = '[sources.deploys]\nsecret_file = "webhook"'
HEADERS = {"Authorization": "Bearer a-webhook-secret"}


def test_systemds_own_tool_can_activate_it(daemon, manager):
    host, port = manager.port.getsockname()
    manager.port.close()
    daemon.configure()
    activate = [
        program("systemd-socket-activate"),
        f"--listen={host}:{port}",
        f"--setenv=NOTIFY_SOCKET={manager.address}",
    ]

    def knock():
        with socket.socket() as client:
            return client.connect_ex((host, port)) == 0

    with ThreadPoolExecutor() as pool:
        pool.submit(eventually, knock)
        daemon.start(activate)
    assert manager.hear("READY=1") == f"READY=1\nSTATUS=Listening on {host}:{port}. Workflows: 0."
    assert daemon.url == f"http://{host}:{port}"
    assert daemon.logged("config.listen_ignored")[0]["socket"] == f"{host}:{port}"
    assert daemon.cli("ls").returncode == 0


def test_it_tells_of_reloads_and_of_stopping(daemon, manager):
    manager.start()
    daemon.define("steps: {a: {}}")
    daemon.define("steps: 7", "broken")
    daemon.config.write_text("max_agents = 0")
    daemon.process.send_signal(signal.SIGHUP)
    assert "MONOTONIC_USEC=" in manager.hear("RELOADING=1")
    assert manager.hear("READY=1").endswith("Workflows: 1. Refused files: 1. The new config was refused.")
    assert daemon.stop() == 0
    manager.hear("STOPPING=1")


@pytest.mark.parametrize("sandbox", ["none", "bubblewrap"])
def test_children_get_nothing_of_systemds(daemon, manager, sandbox):
    program("bwrap")
    (credentials := daemon.folder / "credentials").mkdir()
    (credentials / "unnamed").write_text("a credential")
    script = f"env; ls -l /proc/self/fd/; cat {credentials}/unnamed; true"
    daemon.configure(tables=f'[agents.a]\ncommand = ["sh", "-c", "{script}"]', sandbox=sandbox)
    daemon.define("steps: {a: {agent: a, prompt: Look.}}")
    manager.start(
        CREDENTIALS_DIRECTORY=str(credentials), WATCHDOG_USEC="60000000", LISTEN_FDNAMES="rouse.socket"
    )
    seen = daemon.until(daemon.run(), "succeeded")["steps"]["a"]["result"]["summary"]
    assert "ROUSE_RUN=" in seen
    for word in ("NOTIFY_SOCKET", "LISTEN_", "WATCHDOG_", "CREDENTIALS_DIRECTORY", "socket:"):
        assert word not in seen
    assert ("a credential" in seen) == (sandbox == "none")


def test_restarts_refuse_no_webhook_on_new_or_kept_connections(daemon, manager):
    daemon.configure(tables=SOURCE)
    manager.start()
    done, answers = threading.Event(), []

    def send(keep):
        with closing(http.client.HTTPConnection(*manager.port.getsockname(), timeout=30)) as connection:
            while not done.wait(0.02):
                connection.request("POST", "/webhooks/deploys", '{"type": "done"}', HEADERS)
                response = connection.getresponse()
                response.read()
                answers.append(response.status)
                if not keep:
                    connection.close()

    with ThreadPoolExecutor() as pool:
        senders = [pool.submit(send, keep) for keep in (True, True, False, False)]
        try:
            for _ in range(2):
                enough = len(answers) + 20
                eventually(lambda enough=enough: len(answers) > enough)
                assert daemon.stop() == 0
                manager.start()
        finally:
            done.set()
    for sender in senders:
        sender.result()
    assert set(answers) == {202}
    assert len(daemon.get("/api/events?limit=1000")["events"]) == len(answers)


def test_a_body_that_is_half_sent_at_sigterm_is_taken(daemon, manager):
    daemon.configure(tables=SOURCE)
    manager.start()
    body = json.dumps({"type": "done"}).encode()
    with closing(http.client.HTTPConnection(*manager.port.getsockname(), timeout=30)) as connection:
        connection.request("POST", "/webhooks/deploys", body[:5], HEADERS | {"Content-Length": len(body)})
        daemon.get("/healthz")  # so the first connection has been accepted
        daemon.process.terminate()
        manager.hear("STOPPING=1")
        with pytest.raises(TimeoutError):  # it neither answers nor hangs up, past its wait for quiet
            connection.sock.settimeout(1)
            connection.sock.recv(1)
        connection.sock.settimeout(30)
        connection.send(body[5:])
        with connection.getresponse() as response:
            assert (response.status, response.getheader("Connection")) == (202, "close")
    assert daemon.process.wait(30) == 0


def test_the_watchdog_is_fed_while_the_database_refuses_an_alarm(daemon, manager):
    daemon.define("steps: {a: {sleep: 1s}}")
    manager.start(WATCHDOG_USEC="400000")
    with closing(sqlite3.connect(daemon.folder / "state/rouse.db")) as other:
        run = daemon.run()
        other.execute("BEGIN IMMEDIATE")
        manager.notices.setblocking(False)
        eventually(lambda: daemon.logged("store.failed"))
        with pytest.raises(BlockingIOError):
            while True:
                manager.notices.recv(4096)
        manager.notices.settimeout(30)
        for _ in range(2):
            manager.hear("WATCHDOG=1")
        assert daemon.show(run)["status"] == "waiting"
    daemon.until(run, "succeeded")


async def test_the_watchdog_starves_while_the_writer_hangs(rig):
    engine, fed, release = rig.engine, asyncio.Queue(), asyncio.Event()
    tasks = [engine.alarms.run(), watchdog.feed(engine, 0.02, lambda: fed.put_nowait(True))]
    tasks = [asyncio.create_task(each) for each in tasks]
    try:
        await fed.get()
        hung = engine.writer.submit(lambda _: release.wait())
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(fed.get(), 0.3)
        release.set()
        await hung
        await fed.get()
    finally:
        release.set()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
