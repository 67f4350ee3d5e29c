"""What one process measures of itself. `services/metrics.py` brings the replicas' together."""

import time
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

disable_created_metrics()
REGISTRY = CollectorRegistry()
_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 1800)
_LAG_LIFETIME_S = 15.0  # A consumer that is trying a batch again still measures its lag every 5 s.


class Lag(Collector):
    """A gauge whose samples expire, so that a consumer that is stuck does not go on reporting its last lag."""

    name = "reelpick_consumer_lag"

    def __init__(self) -> None:
        self.replace({})

    def replace(self, lags: Mapping[tuple[str, int], int]) -> None:
        """Report these lags, each of a topic and a partition, and no others."""
        self._lags, self._measured_at = lags, time.monotonic()

    def collect(self) -> Iterator[Metric]:
        gauge = GaugeMetricFamily(self.name, "Events not yet applied", labels=["topic", "partition"])
        if time.monotonic() - self._measured_at < _LAG_LIFETIME_S:
            for (topic, partition), lag in self._lags.items():
                gauge.add_metric([topic, str(partition)], lag)
        yield gauge


STAGES = Histogram(
    "reelpick_stage_seconds", "Time in each stage of work", ["stage"], buckets=_SECONDS, registry=REGISTRY
)
VISIBLE = Histogram(
    "reelpick_event_to_visible_seconds",
    "From a GIF's Kafka timestamp until z_h is durable, or from an upload's occurred_at until it is ready",
    ["kind"],
    buckets=_SECONDS,
    registry=REGISTRY,
)
EVENTS = Counter("reelpick_events", "Kafka events applied", ["topic"], registry=REGISTRY)
DEAD = Counter("reelpick_dead_letters", "Kafka events refused", ["topic"], registry=REGISTRY)
FAULTS = Counter("reelpick_faults", "Background work that failed and was tried again", ["work"], registry=REGISTRY)
LOST = Counter("reelpick_events_lost", "Kafka events deleted before they were read", ["topic"], registry=REGISTRY)
PARTITIONS = Gauge("reelpick_topic_partitions", "Partitions of each topic that is read", ["topic"], registry=REGISTRY)
LAG = Lag()
REGISTRY.register(LAG)
