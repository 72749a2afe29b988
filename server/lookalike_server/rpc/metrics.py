"""What Prometheus can read of a server."""

from collections.abc import Iterator, Mapping
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from lookalike_server.api import CollectionInfo
from lookalike_server.rpc.load import Load
from lookalike_server.rpc.methods import Lane

_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics(Collector):
    def __init__(self, loads: Mapping[Lane, Load]) -> None:
        self._collections: list[CollectionInfo] | None = None
        self._loads = loads
        self._registry = registry = CollectorRegistry()
        requests = Counter("lookalike_requests", "Requests, by their outcome.", ["method", "reason"], registry=registry)
        seconds = Histogram(
            "lookalike_request_seconds",
            "From reading a request to its answer.",
            ["method"],
            registry=registry,
            buckets=_BUCKETS,
        )
        # By their labels.
        self.requests, self.seconds = cache(requests.labels), cache(seconds.labels)
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        calls = GaugeMetricFamily("lookalike_open", "Open calls, streams and uploads.", labels=["kind"])
        held = GaugeMetricFamily("lookalike_bytes_in_flight", "The size of their messages.", labels=["kind"])
        for lane, load in self._loads.items():
            calls.add_metric([lane], load.open)
            held.add_metric([lane], load.bytes)
        items = GaugeMetricFamily("lookalike_items", "Items in each collection.", labels=["collection"])
        for collection in self._collections or ():
            items.add_metric([collection.name], collection.count)
        is_up = self._collections is not None
        yield from (calls, held, items, GaugeMetricFamily("lookalike_store_up", "Whether the store answers.", is_up))

    def text(self, collections: list[CollectionInfo] | None) -> bytes:
        """`collections` is None if the store does not answer."""
        self._collections = collections
        return generate_latest(self._registry)
