"""A daemon that the kernel stops if it takes too much, and raw connections to it."""

import socket
from pathlib import Path
from urllib.parse import urlsplit

from rouse.core.limits import MIB
from tests.support.parts import program


def start_capped(daemon, memory=768 * MIB, cpu_seconds=60, descriptors=256):
    """`memory` counts each thread's stack too."""
    caps = f"--data={memory}", f"--cpu={cpu_seconds}", f"--nofile={descriptors}", f"--stack={2 * MIB}"
    return daemon.start([program("prlimit"), *caps])


def peak_memory(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def connect(daemon):
    address = urlsplit(daemon.url)
    return socket.create_connection((address.hostname, address.port), timeout=30)


def troubles(daemon):
    return [line for line in daemon.logged() if line["event"].endswith((".crashed", "scheduler.failed"))]
