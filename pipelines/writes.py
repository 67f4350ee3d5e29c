"""Apply what a platform asks for over HTTP. Unlike an event from Kafka, a request always wins over what is stored."""

from contextlib import suppress
from typing import TypeVar, cast

from reelpick.pipelines.editions import Editions
from reelpick.pipelines.events import apply_events
from reelpick.schemas.errors import NotFoundError
from reelpick.schemas.events import (
    Erasure,
    PlatformEvent,
    UserEvent,
    VideoRelabelled,
    VideoUploaded,
    VideoWithdrawn,
    from_microseconds,
    from_now_us,
)
from reelpick.storage import outbox
from reelpick.storage.incoming import Incoming
from reelpick.storage.store import Store

E = TypeVar("E", bound=PlatformEvent)
_REQUEST_ID = "http-"  # Starts the id of every event that a request makes.


class HttpWrites:
    """The writes that come over HTTP."""

    def __init__(self, store: Store, editions: Editions, *, publishes_erasures: bool) -> None:
        """With `publishes_erasures`, Kafka gets a copy of each erasure, for a restored backup to read."""
        self._store, self._editions, self._publishes_erasures = store, editions, publishes_erasures

    def apply(self, event: PlatformEvent) -> None:
        """On return the event is durable, and the files of whatever it erased are gone."""
        event = self.dated(event)
        erasure = self._erasure_in(event)
        dropped = apply_events(self._store, self._editions, [event])
        self._publish(erasure)
        self._store.library.collect(*dropped)

    def upload(self, event: VideoUploaded, incoming: Incoming) -> None:
        """Keep a video's bytes. The event was `dated` before they came, so that requests made meanwhile win."""
        with suppress(NotFoundError):
            stored = self._store.videos.get(event.video_id)
            if stored.at_us > from_now_us(0) and not stored.event_id.startswith(_REQUEST_ID):
                event = _after(stored.at_us, event)  # It came meanwhile, but is later only by a clock that runs ahead.
        erasure = self._erasure_in(event)
        self._store.videos.upload(event, incoming)
        self._publish(erasure)

    def dated(self, event: E) -> E:
        """The same event, later than all that it competes with. Those may be from a clock that runs ahead of ours."""
        if isinstance(event, UserEvent):
            stored_us = self._store.users.latest_us(event.user_id, getattr(event, "gif_id", None))
        else:
            stored_us = self._store.videos.latest_us(event.video_id)
        # Two requests may get the same time in this way. Their ids then settle it, for the one that began later.
        event_id = f"{_REQUEST_ID}{event.at_us}-{event.event_id}"
        return _after(stored_us, cast(E, event.model_copy(update={"event_id": event_id})))

    def _erasure_in(self, event: PlatformEvent) -> Erasure | None:
        """What a backup from before this event must not bring back."""
        if not self._publishes_erasures:
            return None
        if isinstance(event, Erasure):
            return event
        if isinstance(event, VideoUploaded | VideoRelabelled) and not event.recommendable:
            sets_label = isinstance(event, VideoUploaded) or "recommendable" in event.model_fields_set
            if sets_label and self._store.videos.get_many([event.video_id]):
                return VideoWithdrawn(video_id=event.video_id, event_id=event.event_id, occurred_at=event.occurred_at)
        return None

    def _publish(self, erasure: Erasure | None) -> None:
        """A crash just before this fails the request, so its caller sends it again."""
        if erasure:
            with self._store.database.write() as (connection, _):
                outbox.add(connection, erasure)


def _after(stored_us: int | None, event: E) -> E:
    if stored_us is None or stored_us < event.at_us:
        return event
    return cast(E, event.model_copy(update={"occurred_at": from_microseconds(stored_us + 1)}))
