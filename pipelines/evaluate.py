"""A data set's metrics, each with a bootstrap interval."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from reelpick.pipelines import metrics
from reelpick.pipelines.metrics import GRID_S, Labels, Scores
from reelpick.pipelines.predict import Prediction
from reelpick.pipelines.summary import choose_shots
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.examples import DataSet, covered
from reelpick.schemas.results import DEFAULT_RATIO

TITLES = {
    "map": "mAP",
    "map_blocks": "mAP in 5 s blocks",
    "map_paper": "mAP in 5 s blocks, interpolated",
    "nmsd": "nMSD (lower is better)",
    "recall_at_5": "Recall@5",
    "top5_map": "Top-5 mAP",
    "f_score": "F-score",
}
_BLOCK_S, _TVSUM_SHOT_S = 5.0, 2.0
_RESAMPLES = 1000


@dataclass(frozen=True)
class Figure:
    """In per cent, with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Evaluation:
    examples: int
    metrics: dict[str, Figure]


def evaluate(data: DataSet, predictions: Iterable[Prediction]) -> Evaluation:
    """Users are resampled for the intervals. Where each video has many annotators, videos are."""
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for prediction in predictions:
        measured = _measure(data, prediction)
        data.skipped["users with no highlight inside the video"] += not measured
        for name, value in measured.items():
            values[name][prediction.example.user_id].append(value)
    if not values:
        raise ReelpickError("there is no example with both a highlight and a video to evaluate on")
    if data.kind == "summe":  # SumMe takes the annotator whom a summary suits best, and TVSum the mean.
        values["f_score"] = {video: [max(scores)] for video, scores in values["f_score"].items()}
    figures = {name: _bootstrap(list(groups.values())) for name, groups in values.items()}
    return Evaluation(sum(map(len, values["map"].values())), figures)


def _measure(data: DataSet, prediction: Prediction) -> dict[str, float]:
    example = prediction.example
    times = np.arange(GRID_S / 2, prediction.duration_s, GRID_S)
    label_times = times / data.clock(example, prediction.duration_s)
    labels = covered(example.answer, label_times)
    if not labels.any():
        return {}
    scores = prediction.scores[np.minimum(times // prediction.step_s, len(prediction.scores) - 1).astype(int)]
    means, block = metrics.block_means(scores, _BLOCK_S)
    gifs = [gif for span in example.answer if (gif := covered([span], label_times)).any()]
    measured = {
        "map": metrics.average_precision(labels, scores),
        "map_blocks": metrics.average_precision(labels, means[block]),
        "map_paper": metrics.average_precision(labels, means[block], interpolated=True),
        "nmsd": float(np.mean([metrics.normalised_summary_duration(gif, means[block]) for gif in gifs])),
        "recall_at_5": metrics.recall_at_five(labels, scores, _BLOCK_S),
        "top5_map": metrics.top_five_precision(labels, scores, _TVSUM_SHOT_S if data.kind == "tvsum" else _BLOCK_S),
    }
    if data.kind in ("summe", "tvsum"):

        def summary(curve: Scores) -> Labels:
            return covered(choose_shots(curve, GRID_S, prediction.duration_s, prediction.cuts, DEFAULT_RATIO), times)

        if example.importance is not None:  # A TVSum annotator's summary is made from their ratings.
            frames = (times / prediction.duration_s * len(example.importance)).astype(int)
            labels = summary(example.importance[frames])
        measured["f_score"] = metrics.f_score(summary(scores), labels)
    return measured


def _bootstrap(groups: list[list[float]]) -> Figure:
    sums, counts = np.array([sum(group) for group in groups]), np.array([len(group) for group in groups])
    draws = np.random.default_rng(0).integers(len(groups), size=(_RESAMPLES, len(groups)))
    low, high = np.percentile(sums[draws].sum(1) / counts[draws].sum(1), [2.5, 97.5])
    return Figure(*(round(100 * float(value), 2) for value in (sums.sum() / counts.sum(), low, high)))
