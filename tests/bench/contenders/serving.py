"""A peer's side of the benchmark. Its clients are tasks in its own process, so it pays for no HTTP.

Each line on stdin is a call of `Load`, and gets one line on stdout.
"""

import asyncio
import json
import subprocess
import sys
import time

ARGV = {"nothing": None, "true": ["/bin/true"], "clock": ["/bin/date", "+%s%N"]}


async def launch(then, tuned=True):
    """A thread is the quickest way to launch, and asyncio's subprocess the usual one."""
    if not ARGV[then]:
        return ""
    if tuned:
        return await asyncio.to_thread(subprocess.check_output, ARGV[then], text=True)
    process = await asyncio.create_subprocess_exec(*ARGV[then], stdout=subprocess.PIPE)
    return (await process.communicate())[0].decode()


class Load:
    """`park` and `wake` take a run's kind and ticket. `wake` gives what its process printed."""

    def __init__(self, park, wake, settle=None):
        self._park, self._wake, self._settle = park, wake, settle

    async def park(self, then, count, first, clients):
        return await _rate(self._park, then, range(first, first + count), clients)

    async def wake(self, then, count, first, clients):
        return await _rate(self._wake, then, range(first, first + count), clients)

    async def settle(self, count):
        """Until so many runs wait again after a restart."""
        if self._settle:
            await self._settle(count)

    async def latencies(self, count):
        await self.park("clock", count, 0, 1)
        found = []
        for n in range(count):
            await asyncio.sleep(0.01)
            sent = time.time_ns()
            found.append((int(await self._wake("clock", f"clock{n}")) - sent) / 1e6)
        return found

    async def serve(self):
        print("null", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            name, *arguments = json.loads(line)
            print(json.dumps(await getattr(self, name)(*arguments)), flush=True)


async def _rate(act, then, numbers, clients):
    waiting = iter(numbers)

    async def client():
        for n in waiting:
            await act(then, f"{then}{n}")

    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return len(numbers) / (time.perf_counter() - began)
