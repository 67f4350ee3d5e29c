"""What one process measures of itself. `services/metrics.py` brings the replicas' together."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()
REGISTRY = CollectorRegistry()
_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 1800)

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
LAG = Gauge("reelpick_consumer_lag", "Events not yet applied", ["topic", "partition"], registry=REGISTRY)
