"""Between a topic's Avro records and reelpick's events."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.events import (
    Erasure,
    GifCreated,
    GifDeleted,
    HighlightsReady,
    PlatformEvent,
    UserDeleted,
    VideoDeleted,
    VideoUploaded,
    VideoWithdrawn,
    check_time,
    name_faults,
)
from reelpick.services.kafka.framing import DELETIONS, ERASURES, GIFS, READY, UPLOADS

_KINDS: dict[str, type[Erasure]] = {
    "user": UserDeleted,
    "video": VideoDeleted,
    "gif": GifDeleted,
    "withdrawal": VideoWithdrawn,
}
_CREATIONS: dict[str, type[PlatformEvent]] = {UPLOADS: VideoUploaded, GIFS: GifCreated}
_TOPICS: dict[type, str] = {VideoUploaded: UPLOADS, GifCreated: GIFS, HighlightsReady: READY}


@contextmanager
def refusing_on_bugs() -> Iterator[None]:
    """Refuse a message whose reading fails for any cause but an outage. Reading it again would end the same way."""
    try:
        yield
    except (ReelpickError, OSError):
        raise
    except Exception as error:
        raise ReelpickError(f"internal error ({type(error).__name__})") from error


def to_event(topic: str, record: dict[str, Any]) -> PlatformEvent:
    model = _CREATIONS.get(topic) or _KINDS[record["kind"]]
    if model is UserDeleted and record.get("gif_id") is not None:
        raise ReelpickError("a deletion of kind `user` has a gif_id: which was meant?")
    try:
        event = model.model_validate({name: record[name] for name in model.model_fields if name in record})
    except ValidationError as error:
        raise ReelpickError(name_faults(error.errors())) from error
    check_time(event)
    if event.occurred_at.year <= 1970:
        raise ReelpickError("occurred_at is in 1970 or before: it must count microseconds, not milliseconds")
    return event


def to_record(event: PlatformEvent | HighlightsReady) -> tuple[str, str, dict[str, Any]]:
    """Its topic, key and record."""
    record = event.model_dump()
    record["kind"] = next((kind for kind, model in _KINDS.items() if isinstance(event, model)), None)
    return _TOPICS.get(type(event), DELETIONS), record.get("user_id") or record["video_id"], record


def to_own_record(event: HighlightsReady | Erasure) -> tuple[str, str, dict[str, Any]]:
    """As `to_record`, for what the service publishes. Compaction keeps the last record of each key in `erasures`."""
    topic, key, record = to_record(event)
    if topic == READY:
        return topic, key, record
    parts = (record[name] for name in ("kind", "user_id", "video_id", "gif_id") if name in record)
    return ERASURES, "/".join(parts), record
