"""Between a topic's Avro records and reelpick's events."""

from typing import Any

from pydantic import ValidationError

from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.events import (
    GifCreated,
    GifDeleted,
    HighlightsReady,
    PlatformEvent,
    UserDeleted,
    VideoDeleted,
    VideoUploaded,
    check_time,
    name_faults,
)
from reelpick.services.kafka.framing import DELETIONS, GIFS, READY, UPLOADS

_DELETIONS: dict[str, type[PlatformEvent]] = {"user": UserDeleted, "video": VideoDeleted, "gif": GifDeleted}
_CREATIONS: dict[str, type[PlatformEvent]] = {UPLOADS: VideoUploaded, GIFS: GifCreated}
_TOPICS: dict[type, str] = {VideoUploaded: UPLOADS, GifCreated: GIFS, HighlightsReady: READY}


def to_event(topic: str, record: dict[str, Any]) -> PlatformEvent:
    model = _DELETIONS[record["kind"]] if topic == DELETIONS else _CREATIONS[topic]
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
    record["kind"] = next((kind for kind, model in _DELETIONS.items() if isinstance(event, model)), None)
    return _TOPICS.get(type(event), DELETIONS), record.get("user_id") or record["video_id"], record
