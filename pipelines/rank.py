"""Videos' states and a viewer in, that viewer's highlights out."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from reelpick.models.base import State
from reelpick.pipelines.memo import Memo, before_slow_work
from reelpick.pipelines.scorer import Scorer, Steps
from reelpick.pipelines.spans import Candidates, Span, probability
from reelpick.pipelines.viewer import Viewer
from reelpick.schemas.features import VideoFeatures
from reelpick.schemas.results import Curve, Highlight, Result, Wish

_REASONS = 3
_CLEARLY = 1.1  # Times an even share of a GIF's vote.
# Room for a video's candidates at a few lengths: bytes for each step, and the most for their tables of likeness.
_ROOM_A_STEP, _ROOM_FOR_TABLES = 384, 2**19
# Work is counted in steps gone over. This much takes a few milliseconds, which an event loop can spare.
_QUICK_STEPS = 12_000
_OVERHEAD_STEPS = 200  # What choosing a span costs, however short the video.
_STEPS_AT_ONCE = 2**18  # Scored together. Their votes take at most 64 MiB.


class EncodedVideo:
    """All that is needed to answer any viewer of one video."""

    def __init__(self, features: VideoFeatures, state: State, model: str) -> None:
        self.model = model
        self.features = features
        self.state = state
        self.steps = len(features.frame_s)
        self._room = _ROOM_A_STEP * self.steps + min(features.embeddings.nbytes, _ROOM_FOR_TABLES)
        self._candidates = Memo[float, Candidates](self._room, _candidates_size)

    @property
    def nbytes(self) -> int:
        """The most memory that this comes to hold, whatever it is asked."""
        return self.features.nbytes + sum(tensor.nbytes for tensor in self.state.values()) + self._room

    def candidates(self, length_s: float) -> Candidates:
        return self._candidates.get(length_s, lambda: Candidates(self.features, length_s))

    def advised_by(self, scorer: Scorer, specialist: Scorer, its_state: State) -> "EncodedVideo":
        """With the generic part of its score from a model made for its category."""
        state = scorer.with_generic(self.state, specialist, its_state)
        return EncodedVideo(self.features, state, f"{self.model}+{specialist.version}")


def _candidates_size(candidates: Candidates) -> int:
    return 2**10 + candidates.nbytes  # With Python's own objects.


def rank(
    scorer: Scorer,
    videos: Sequence[tuple[str, EncodedVideo]],
    viewer: Viewer | None,
    wish: Wish,
    preview: Callable[[int, Span], str | None] = lambda _place, _span: None,
    crowds: Sequence[NDArray[np.float32] | None] | None = None,
    *,
    with_curve: bool = False,
) -> list[Result]:
    """Each video comes with its name. `viewer` is None with no history, and `preview` is told a video's place."""
    if sum(video.steps + _OVERHEAD_STEPS for _, video in videos) * (wish.top + with_curve) > _QUICK_STEPS:
        before_slow_work()
    user, results = viewer.state if viewer else None, []
    scored = _score_each(scorer, [video for _, video in videos], user, crowds or [None] * len(videos))
    reasons = _Reasons(viewer) if viewer and "voters" in viewer.state else None
    for place, ((name, video), (logits, votes)) in enumerate(zip(videos, scored, strict=True)):
        features = video.features
        highlights = [
            Highlight(
                span.start_s,
                span.end_s,
                round(span.score, 4),
                preview(place, span),
                reasons(votes, span) if reasons else [],
            )
            for span in video.candidates(wish.length_s).choose(logits, wish.top)
        ]
        result = Result(
            video=name,
            duration_s=round(features.duration_s, 3),
            width=features.width,
            height=features.height,
            personalised=scorer.personalises(user),
            model=video.model,
            highlights=highlights,
            curve=Curve(features.step_s, probability(logits).round(4).tolist()) if with_curve else None,
            warning=features.warning,
        )
        results.append(result)
    return results


def _score_each(
    scorer: Scorer, videos: Sequence[EncodedVideo], user: State | None, crowds: Sequence[Steps | None]
) -> Iterator[tuple[Steps, Steps]]:
    """Each video's logits and votes, in order. Long videos are scored a few at a time, to bound the memory."""
    first = steps = 0
    for end, video in enumerate(videos, 1):
        steps += video.steps
        if end == len(videos) or steps + videos[end].steps > _STEPS_AT_ONCE:
            yield from scorer.score_many([each.state for each in videos[first:end]], user, crowds[first:end])
            first, steps = end, 0


class _Reasons:
    """The viewer's GIFs that put most of their vote into a span, and clearly more than chance would."""

    def __init__(self, viewer: Viewer) -> None:
        self._names = [viewer.names[place] for place in viewer.state["voters"][0].tolist()]
        self._say = viewer.state["say"][0].tolist()

    def __call__(self, votes: NDArray[np.float32], span: Span) -> list[str]:
        even = (span.rows.stop - span.rows.start) / votes.shape[1]
        given = zip(votes[:, span.rows].sum(1).tolist(), self._say, self._names, strict=True)
        raised = sorted((say * (even - share), name) for share, say, name in given if share > _CLEARLY * even)
        return [name for _, name in raised[:_REASONS]]
