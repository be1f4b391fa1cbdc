"""What the engine measures. They are plain numbers until someone scrapes them."""

import time
from bisect import bisect_left
from collections.abc import Awaitable

from rouse.core import records
from rouse.core.events import Event
from rouse.engine.batch import Batch

BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)


class Histogram:
    """Of seconds. Each count is of its own bucket alone, and the last is of all above `BOUNDS`."""

    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS) + 1)
        self.sum = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS, seconds)] += 1
        self.sum += seconds


class Metrics:
    def __init__(self) -> None:
        self.wake_latency = Histogram()
        self.alarm_lateness = Histogram()
        self._wakers: set[int] = set()  # the events that ended a wait in the latest commit

    def committed(self, batch: Batch) -> None:
        if batch.changes:
            self._wakers = {
                record.cursor
                for change in batch.changes
                for record in change.records
                if type(record) is records.VisitEnded and record.heard
            }

    async def timed(self, recording: Awaitable[Event | None]) -> Event | None:
        """Records an event, and notes how long that took if it woke a run."""
        began = time.perf_counter()
        event = await recording
        if event and event.seq in self._wakers:
            self.wake_latency.observe(time.perf_counter() - began)
        return event
