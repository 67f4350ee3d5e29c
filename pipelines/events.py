"""Apply a platform's events, whether they came over HTTP, over Kafka or from a backfill."""

import logging
from collections.abc import Sequence

from reelpick.pipelines.editions import Editions
from reelpick.pipelines.telemetry import STAGES
from reelpick.schemas.events import PlatformEvent, UserEvent
from reelpick.storage.store import Store

log = logging.getLogger(__name__)


def apply_events(
    store: Store, editions: Editions, events: Sequence[PlatformEvent], *, backfill: bool = False
) -> list[str]:
    """They are durable on return, and so is the z_h of each user named. Gives the contents that were let go."""
    with STAGES.labels("store_events").time():
        dropped = store.apply(events, backfill=backfill)
    if user_ids := {event.user_id for event in events if isinstance(event, UserEvent)}:
        with STAGES.labels("encode_history").time():
            editions.update(user_ids)
    log.info("events applied", extra={"event_ids": [event.event_id for event in events]})
    return dropped
