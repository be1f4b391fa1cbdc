"""`/metrics`, and the count of webhooks' results."""

import asyncio
import importlib
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

from aiohttp import web

from rouse.core.events import GITHUB
from rouse.core.view import RUN_STATUSES
from rouse.engine.metrics import BOUNDS
from rouse.store import runs as stored_runs
from rouse.web.context import SERVICES, Services

if TYPE_CHECKING:
    from prometheus_client import Metric

_WEBHOOKS = web.AppKey("webhooks", Counter[tuple[str, str]])
_RESULTS = {200: "repeat", 202: "stored", 401: "unauthorized", 500: "error", 503: "unavailable"}
_REFUSED = "refused"
_UNKNOWN = "(unknown)"


def add_metrics(app: web.Application) -> None:
    app[_WEBHOOKS] = Counter()
    app.on_response_prepare.append(_count_webhook)
    app.router.add_get("/metrics", _scrape)


async def _count_webhook(request: web.Request, response: web.StreamResponse) -> None:
    if request.path.startswith("/webhooks/"):
        source = request.path.removeprefix("/webhooks/")
        # Anyone can make up a path, and each would be a series.
        if source != GITHUB and source not in request.app[SERVICES].config.sources:
            source = _UNKNOWN
        request.app[_WEBHOOKS][source, _RESULTS.get(response.status, _REFUSED)] += 1


async def _scrape(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    # Imported only now, since most daemons are never scraped.
    exposition = await asyncio.to_thread(importlib.import_module, "prometheus_client.exposition")
    runs = dict.fromkeys(RUN_STATUSES, 0)
    for (_, status), count in (await stored_runs.counts(services.queries.db)).items():
        runs[status] += count
    encode, content_type = exposition.choose_encoder(request.headers.get("Accept", ""))
    body = encode(_Collector(services, runs, request.app[_WEBHOOKS]))
    return web.Response(body=body, headers={"Content-Type": content_type})


class _Collector:
    def __init__(self, services: Services, runs: dict[str, int], webhooks: Counter[tuple[str, str]]) -> None:
        self._services = services
        self._runs = runs
        self._webhooks = webhooks

    def collect(self) -> Iterator[Metric]:
        from prometheus_client import PROCESS_COLLECTOR
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        engine = self._services.engine
        queues = {"inbox": engine.writer.depth, "slots": engine.world.slots.depth}
        alive = {str(lane.name).lower(): count for lane, count in engine.world.slots.used.items()}
        for name, about, label, values in (
            ("runs", "Stored runs.", "status", self._runs),
            (
                "queue_depth",
                "Items that wait for the writer, and runs that wait for a slot.",
                "queue",
                queues,
            ),
            ("attempts", "Attempts that hold a slot.", "kind", alive),
        ):
            gauge = GaugeMetricFamily(f"rouse_{name}", about, labels=[label])
            for value, number in values.items():
                gauge.add_metric([value], number)
            yield gauge

        for name, about, histogram in (
            (
                "wake_latency",
                "From an event's arrival to the commit of its wake.",
                engine.metrics.wake_latency,
            ),
            ("alarm_lateness", "From an alarm's time to its commit.", engine.metrics.alarm_lateness),
        ):
            buckets = list(zip((*map(str, BOUNDS), "+Inf"), accumulate(histogram.counts), strict=True))
            yield HistogramMetricFamily(f"rouse_{name}_seconds", about, buckets, histogram.sum)

        webhooks = CounterMetricFamily("rouse_webhooks", "Webhooks answered.", labels=["source", "result"])
        # Each series starts at zero, or `increase` would miss its first step.
        for source in dict.fromkeys((GITHUB, *self._services.config.sources, _UNKNOWN)):
            for result in (*_RESULTS.values(), _REFUSED):
                webhooks.add_metric([source, result], self._webhooks[source, result])
        yield webhooks
        yield from PROCESS_COLLECTOR.collect()
