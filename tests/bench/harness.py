"""What the benchmark's parts share: figures, a scratch daemon, and a client light enough not to be the limit."""

import asyncio
import json
import statistics
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import uvloop

from tests.support.daemon import Daemon

CLIENTS = 32


@dataclass
class Figure:
    name: str
    unit: str
    samples: list[float]

    @property
    def median(self):
        return statistics.median(self.samples)

    @property
    def spread(self):
        low, high = number(min(self.samples)), number(max(self.samples))
        return f" ({low} to {high})" if low != high else ""

    def __str__(self):
        return f"{self.name:<64} {number(self.median):>9} {self.unit}{self.spread}"


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def percentile(samples, share):
    return sorted(samples)[min(int(len(samples) * share), len(samples) - 1)]


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def pss_mib(pid, alone=True):
    """`alone` counts the pages of Python and its packages in full, as where no other Python runs.

    The kernel's own figure halves them as soon as this process has mapped them too.
    """
    total, field = 0, "Pss:"
    for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
        first, *rest = line.split(maxsplit=5)
        if not first.endswith(":"):
            field = "Rss:" if alone and "python" in rest[-1].lower() else "Pss:"
        elif first == field:
            total += int(rest[0])
    return total / 1024


def cpu_seconds(pid):
    """Of all its threads, those that have ended too. This is the clock of clock_getcpuclockid(3)."""
    return time.clock_gettime(~pid << 3 | 2)


@contextmanager
def scratch_daemon():
    """Not yet started. Its durability is the default, since there is no other."""
    with tempfile.TemporaryDirectory(prefix="rouse-bench-") as folder:
        daemon = Daemon(Path(folder))
        try:
            yield daemon
        finally:
            daemon.close()


def request(daemon, path, body=None, headers=None):
    """The bytes of a POST, or of a GET where there is no body."""
    if not isinstance(body, bytes | None):
        body = json.dumps(body).encode()
    sent = {"Host": "bench", "Content-Length": len(body or b"")} | (
        headers or {"Authorization": f"Bearer {daemon.token}"}
    )
    head = "".join(f"{name}: {value}\r\n" for name, value in sent.items())
    return f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\n{head}\r\n".encode() + (body or b"")


def send_all(daemon, requests, expect, clients=CLIENTS):
    """Sends each request once over kept-alive connections, and gives the seconds that each took."""
    address, waiting, took = urlsplit(daemon.url), iter(requests), []

    async def client():
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        for each in waiting:
            began = time.perf_counter()
            writer.write(each)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0]))
            assert int(head[9:12]) == expect, body
            took.append(time.perf_counter() - began)
        writer.close()

    async def everyone():
        await asyncio.gather(*(client() for _ in range(clients)))

    uvloop.run(everyone())
    return took
