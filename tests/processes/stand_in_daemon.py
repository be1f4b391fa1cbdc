"""Performs one order in a process of its own, on uvloop, and prints the report: CONFIG ORDER [UID]."""

import asyncio
import concurrent.futures.thread  # noqa: F401 (another user may not be able to import it later)
import os
import sys
from pathlib import Path

import msgspec
import uvloop

from rouse.config import load_config, load_secrets
from rouse.core.jobs import Order
from rouse.processes.launcher import Processes


async def main(path, order, uid=None):
    config = load_config(Path(path))
    processes = Processes(config, load_secrets(config))
    if uid:
        os.setgroups([])
        os.setgid(int(uid))
        os.setuid(int(uid))
    report = await processes.perform(msgspec.json.decode(order, type=Order), asyncio.Event())
    sys.stdout.buffer.write(msgspec.json.encode(report))


uvloop.run(main(*sys.argv[1:]))
