"""Videos' states and a viewer in, that viewer's highlights out."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from reelpick.models.base import State
from reelpick.pipelines.scorer import Scorer
from reelpick.pipelines.spans import Candidates, Span, probability
from reelpick.pipelines.viewer import Viewer
from reelpick.schemas.features import VideoFeatures
from reelpick.schemas.results import Curve, Highlight, Result, Wish

_REASONS = 3
_CLEARLY = 1.1  # Times an even share of a GIF's vote.


class EncodedVideo:
    """All that is needed to answer any viewer of one video."""

    def __init__(self, features: VideoFeatures, state: State, model: str) -> None:
        self.model = model
        self.features = features
        self.state = state
        self.candidates = lru_cache(maxsize=4)(partial(Candidates, features))

    def advised_by(self, scorer: Scorer, specialist: Scorer, its_state: State) -> "EncodedVideo":
        """With the generic part of its score from a model made for its category."""
        state = scorer.with_generic(self.state, specialist, its_state)
        return EncodedVideo(self.features, state, f"{self.model}+{specialist.version}")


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
    user, results = viewer.state if viewer else None, []
    scored = scorer.score_many([video.state for _, video in videos], user, crowds or [None] * len(videos))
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
