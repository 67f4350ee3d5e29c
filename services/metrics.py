"""`/metrics` for the whole service, whichever replica is asked: each leaves its figures in the database."""

import math
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from reelpick.pipelines.telemetry import LAG, REGISTRY
from reelpick.schemas.settings import Settings
from reelpick.storage.outbox import count
from reelpick.storage.store import Store

REPORT_EVERY_S = 5.0
_GONE_AFTER_S = 4 * REPORT_EVERY_S
_waiting = {"count": 0.0, "until": 0.0}


def report(store: Store, replica: str) -> None:
    store.notes.put("metrics", replica, generate_latest(REGISTRY).decode(), lifetime_s=_GONE_AFTER_S)


def exposition(store: Store, settings: Settings) -> bytes:
    """Return every replica's figures and the service's own, in Prometheus's text format."""
    registry = CollectorRegistry()
    registry.register(_Everyone(store, settings.consumers if settings.kafka else 0))
    return generate_latest(registry)


def _count_waiting(store: Store) -> int:
    """It reads every GIF, so a replica that finds it slow spends at most a hundredth of its time on it."""
    if _waiting["until"] < (start := time.monotonic()):
        _waiting["until"] = math.inf  # Other requests take the last count meanwhile.
        try:
            _waiting["count"] = store.users.count_waiting()
        finally:
            _waiting["until"] = start + 100 * (time.monotonic() - start)
    return int(_waiting["count"])


class _Everyone(Collector):
    def __init__(self, store: Store, consumers_wanted: int) -> None:
        self._store, self._consumers_wanted = store, consumers_wanted

    def collect(self) -> Iterator[Metric]:
        store, merged = self._store, dict[str, Metric]()
        for replica, text in store.notes.recent("metrics", _GONE_AFTER_S).items():
            for family in text_string_to_metric_families(text):
                whole = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                for sample in family.samples:
                    whole.add_sample(sample.name, sample.labels | {"replica": replica}, sample.value)
        yield from merged.values()
        reading = {sample.labels["replica"] for sample in merged[LAG.name].samples} if LAG.name in merged else set()
        yield GaugeMetricFamily("reelpick_consumers_reading", "Consumers that know a partition's lag", len(reading))
        yield GaugeMetricFamily("reelpick_consumers_wanted", "Consumers in the settings", self._consumers_wanted)
        yield GaugeMetricFamily("reelpick_backlog_videos", "Videos that wait for an extractor", store.jobs.backlog())
        yield GaugeMetricFamily("reelpick_gifs_waiting", "GIFs whose video is not ready", _count_waiting(store))
        yield GaugeMetricFamily(
            "reelpick_outbox_events", "Results and erasures not yet published", count(store.database)
        )
