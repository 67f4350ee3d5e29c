"""A video's state and a user's state in, that user's highlights out."""

from collections.abc import Callable
from functools import lru_cache, partial

from reelpick.models.base import State
from reelpick.pipelines.scorer import Scorer
from reelpick.pipelines.spans import Candidates, Span, probability
from reelpick.schemas.features import VideoFeatures
from reelpick.schemas.results import Curve, Highlight, Result, Wish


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
    name: str,
    video: EncodedVideo,
    user: State | None,
    wish: Wish,
    preview: Callable[[Span], str | None],
    *,
    with_curve: bool = False,
) -> Result:
    """`user` is None for a viewer with no history."""
    features = video.features
    logits = scorer.score(video.state, user)
    spans = video.candidates(wish.length_s).choose(logits, wish.top)
    damaged_s = features.damaged_steps * features.step_s
    return Result(
        video=name,
        duration_s=round(features.duration_s, 3),
        width=features.width,
        height=features.height,
        personalised=scorer.personalises(user),
        model=video.model,
        highlights=[Highlight(span.start_s, span.end_s, round(span.score, 4), preview(span)) for span in spans],
        curve=Curve(features.step_s, probability(logits).round(4).tolist()) if with_curve else None,
        warning=f"about {damaged_s:g} s of the video is damaged and was not scored" if damaged_s else None,
    )
