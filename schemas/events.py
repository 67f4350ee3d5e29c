"""What a platform tells reelpick. Any order and any repetition of the same events gives the same state."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.limits import MAX_CLOCK_LEAD_S, MAX_DURATION_S, MAX_ID_LENGTH

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError as error:
        raise ValueError("the time is out of range") from error


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def _is_in_the_future(moment: datetime) -> bool:
    return moment > datetime.now(UTC) + timedelta(seconds=MAX_CLOCK_LEAD_S)


def _not_in_the_future(moment: datetime) -> datetime:
    """Such a GIF would stay the latest for good, in its video's crowd and in the popularity tally."""
    if _is_in_the_future(moment):
        raise ValueError(f"{moment:%Y-%m-%d %H:%M:%S} UTC is in the future")
    return moment


def to_microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def from_now_us(seconds: float) -> int:
    return to_microseconds(datetime.now(UTC) + timedelta(seconds=seconds))


def from_microseconds(count: int) -> datetime:
    return _EPOCH + count * _MICROSECOND


Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH, pattern=r"^[^/\x00-\x1f\x7f]+$")]
Category = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH, pattern=r"^[^\x00-\x1f\x7f]+$")]
Uri = Annotated[str, Field(min_length=1, max_length=8192, pattern=r"^[^\x00-\x1f\x7f]+$")]
Seconds = Annotated[float, Field(ge=0, le=MAX_DURATION_S, allow_inf_nan=False), BeforeValidator(_not_a_flag)]
Moment = Annotated[datetime, AfterValidator(_in_utc)]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Labels(Message):
    category: Category | None = None
    recommendable: bool = False


class GifSpan(Message):
    video_id: Id
    start_s: Seconds
    end_s: Seconds
    created_at: Annotated[Moment, AfterValidator(_not_in_the_future)] | None = None

    @model_validator(mode="after")
    def _ends_after_it_starts(self) -> Self:
        if self.end_s <= self.start_s:
            raise ValueError(f"end_s ({self.end_s:g}) must be after start_s ({self.start_s:g})")
        return self


class Event(Message):
    event_id: Id = Field(default_factory=lambda: uuid.uuid4().hex)
    occurred_at: Moment = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def at_us(self) -> int:
        return to_microseconds(self.occurred_at)


class VideoUploaded(Event, Labels):
    video_id: Id
    uri: Uri | None = None  # None when the bytes come with the event.


class VideoRelabelled(Event, Labels):
    """It changes only the labels that were given."""

    video_id: Id


class VideoWithdrawn(Event):
    """The video was made private. Unlike a relabelling, this holds even if it comes before the video's upload."""

    video_id: Id


class VideoDeleted(Event):
    video_id: Id


class GifCreated(Event, GifSpan):
    user_id: Id
    gif_id: Id


class GifDeleted(Event):
    user_id: Id
    gif_id: Id


class UserDeleted(Event):
    user_id: Id


class ScoredSpan(Message):
    start_s: float
    end_s: float
    score: float


class HighlightsReady(Event):
    """A video's generic result, or its failure."""

    video_id: Id
    upload_event_id: Id
    status: Literal["ready", "failed"]
    reason: str | None = None
    model: str | None = None
    duration_s: float | None = None
    width: int | None = None
    height: int | None = None
    warning: str | None = None
    highlights: list[ScoredSpan] = []


VideoEvent = VideoUploaded | VideoRelabelled | VideoWithdrawn | VideoDeleted
UserEvent = GifCreated | GifDeleted | UserDeleted
PlatformEvent = VideoEvent | UserEvent
Erasure = VideoWithdrawn | VideoDeleted | GifDeleted | UserDeleted  # What a restored backup must not undo.
Announcement = HighlightsReady | Erasure  # What reelpick itself publishes.


def check_time(event: Event) -> None:
    """An event from the future would outrank every later one, deletions included."""
    if _is_in_the_future(event.occurred_at):
        raise ReelpickError(f"occurred_at ({event.occurred_at:%Y-%m-%d %H:%M:%S} UTC) is in the future")


def name_faults(faults: Sequence[Mapping[str, Any]]) -> str:
    """Pydantic's faults as one line that names each field. It does not echo the input, which may be huge."""
    named = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ") for fault in faults[:10])
    return "; ".join(named).encode(errors="replace").decode()
