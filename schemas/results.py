"""What reelpick answers, the same from Python, the command line and HTTP."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, get_args

from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.limits import MAX_HIGHLIGHTS, MAX_LENGTH_S, MIN_LENGTH_S

PreviewFormat = Literal["gif", "webp", "mp4"]
PREVIEW_FORMATS: tuple[PreviewFormat, ...] = get_args(PreviewFormat)
DEFAULT_TOP = 3
DEFAULT_LENGTH_S = 3.0
DEFAULT_RATIO = 0.15


@dataclass(frozen=True)
class Wish:
    """What a caller wants of a video."""

    top: int = DEFAULT_TOP
    length_s: float = DEFAULT_LENGTH_S
    format: PreviewFormat = "gif"

    def __post_init__(self) -> None:
        if not isinstance(self.top, int) or not 1 <= self.top <= MAX_HIGHLIGHTS:
            raise ReelpickError(f"top must be a whole number from 1 to {MAX_HIGHLIGHTS}, not {self.top!r}")
        if not MIN_LENGTH_S <= self.length_s <= MAX_LENGTH_S:
            raise ReelpickError(
                f"length must be from {MIN_LENGTH_S:g} to {MAX_LENGTH_S:g} seconds, not {self.length_s!r}"
            )
        if self.format not in PREVIEW_FORMATS:
            raise ReelpickError(f"format must be one of {', '.join(PREVIEW_FORMATS)}, not {self.format!r}")


@dataclass(frozen=True)
class Highlight:
    start_s: float
    end_s: float
    score: float  # From 0 to 1. It ranks moments within one video.
    preview: str | None = None  # A path or a URL.
    because: list[str] = field(default_factory=list)  # The user's own GIFs that most raised it.


@dataclass(frozen=True)
class Curve:
    """`scores[i]` covers the time from `i * step_s` to `(i + 1) * step_s`."""

    step_s: float
    scores: list[float]


@dataclass(frozen=True)
class Result:
    video: str
    duration_s: float
    width: int  # As displayed: upright, with square pixels.
    height: int
    personalised: bool
    model: str
    highlights: list[Highlight]  # Best first.
    curve: Curve | None = field(default=None, repr=False)
    plot: str | None = None
    warning: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """As JSON shows it, without the optional fields that are unset."""
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class Summary:
    video: str
    duration_s: float
    personalised: bool
    model: str
    spans: list[tuple[float, float]]  # Of the video, in order.
    path: str
    warning: str | None = None
