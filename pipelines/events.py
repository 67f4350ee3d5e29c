"""Apply a platform's events, whether they came over HTTP, over Kafka or from a backfill."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from reelpick.pipelines.editions import Editions
from reelpick.pipelines.telemetry import STAGES
from reelpick.schemas import limits
from reelpick.schemas.events import PlatformEvent, VideoDeleted, VideoUploaded
from reelpick.storage.store import Store
from reelpick.storage.users import UserEvent

log = logging.getLogger(__name__)


class Applied(NamedTuple):
    dropped: list[str]  # The contents that were let go.
    refused: list[tuple[PlatformEvent, str]]  # Each with its reason.


def apply_events(
    store: Store, editions: Editions, events: Sequence[PlatformEvent], *, backfill: bool = False
) -> Applied:
    """They are durable on return, and so is the z_h of each user named."""
    of_videos = [event for event in events if isinstance(event, VideoUploaded | VideoDeleted)]
    of_users = [event for event in events if isinstance(event, UserEvent)]
    with STAGES.labels("store_events").time():
        dropped = store.videos.apply(of_videos, backfill=backfill) if of_videos else []
        surplus = store.users.apply(of_users) if of_users else []
    if of_users:
        with STAGES.labels("encode_history").time():
            editions.update({event.user_id for event in of_users})
    log.info("events applied", extra={"event_ids": [event.event_id for event in events]})
    reason = f"the user's history is at its limit of {limits.MAX_HISTORY:,} GIFs: delete one first"
    return Applied(dropped, [(event, reason) for event in surplus])
