"""Apply a platform's events, whether they came over HTTP, over Kafka or from a backfill."""

import logging
from collections.abc import Sequence

from reelpick.pipelines.editions import Editions
from reelpick.pipelines.telemetry import STAGES
from reelpick.schemas.events import PlatformEvent, VideoDeleted, VideoUploaded
from reelpick.storage.store import Store
from reelpick.storage.users import UserEvent

log = logging.getLogger(__name__)


def apply_events(
    store: Store, editions: Editions, events: Sequence[PlatformEvent], *, backfill: bool = False
) -> list[str]:
    """They are durable on return, and so is the z_h of each user named. Gives the contents that were let go."""
    of_videos = [event for event in events if isinstance(event, VideoUploaded | VideoDeleted)]
    of_users = [event for event in events if isinstance(event, UserEvent)]
    with STAGES.labels("store_events").time():
        dropped = store.videos.apply(of_videos, backfill=backfill) if of_videos else []
        if of_users:
            store.users.apply(of_users)
    if of_users:
        with STAGES.labels("encode_history").time():
            editions.update({event.user_id for event in of_users})
    log.info("events applied", extra={"event_ids": [event.event_id for event in events]})
    return dropped
