"""Score each user's target video in a table of GIFs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reelpick.pipelines.gif_table import Cut, GifTable
from reelpick.pipelines.scorer import Scorer
from reelpick.pipelines.spans import probability
from reelpick.schemas.errors import InputError
from reelpick.schemas.features import VideoFeatures
from reelpick.schemas.results import Curve

# Files that downloaders leave beside a video under the same name.
_SIDECARS = {".json", ".txt", ".srt", ".vtt", ".jpg", ".jpeg", ".png", ".part", ".m4a", ".mp3", ".description"}


@dataclass
class Predictions:
    curves: dict[str, Curve] = field(default_factory=dict)  # By user, in the table's order.
    unreadable: list[InputError] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)


def find_videos(folder: Path, video_ids: Iterable[str]) -> dict[str, Path]:
    """Each id's file: the id, then any extension. Ids are matched to names and never used as paths."""
    files = defaultdict(list)
    try:
        for path in sorted(folder.iterdir()):
            if path.suffix.lower() not in _SIDECARS and path.is_file():
                for name in {path.stem, path.name}:
                    files[name].append(path)
    except OSError as error:
        raise InputError(folder, str(error.strerror).lower()) from error
    found = {video_id: files[video_id] for video_id in video_ids if video_id in files}
    for video_id, paths in found.items():
        if len(paths) > 1:
            raise InputError(folder, f"video {video_id!r} could be {paths[0].name!r} or {paths[1].name!r}")
    return {video_id: paths[0] for video_id, paths in found.items()}


def predict(
    table: GifTable,
    folder: Path,
    features_of: Callable[[Path], VideoFeatures],
    scorer: Scorer,
    track: Callable[[list[str]], Iterable[str]] = iter,
) -> Predictions:
    """Each video is read once, and only targets' features are kept, so memory does not follow the library."""
    report = Predictions(skipped=Counter({f"rows with {why}": count for why, count in table.skipped.items()}))
    users = {name: user for name, user in table.users.items() if user.target_id is not None}
    viewers: dict[str | None, list[str]] = defaultdict(list)
    cuts: dict[str, set[Cut]] = defaultdict(set)
    for name, user in users.items():
        viewers[user.target_id].append(name)
        for cut in user.history:
            cuts[cut.video_id].add(cut)
    paths = find_videos(folder, {*cuts, *filter(None, viewers)})

    pooled: dict[Cut, NDArray[np.float32]] = {}
    targets = {}
    for video_id in track(sorted(paths)):
        try:
            features = features_of(paths[video_id])
        except InputError as error:
            report.unreadable.append(error)
            continue
        inside = (cut for cut in cuts[video_id] if cut.start_s < features.duration_s)
        pooled |= {cut: features.pool(cut.start_s, cut.end_s) for cut in inside}
        if video_id in viewers:
            targets[video_id] = features

    curves = {}
    for video_id, features in targets.items():
        video = scorer.encode_video(features)
        for name in viewers[video_id]:
            gifs = [pooled[cut] for cut in users[name].history if cut in pooled]
            report.skipped["history GIFs whose video is missing or too short"] += len(users[name].history) - len(gifs)
            logits = scorer.score(video, scorer.encode_history(gifs))
            curves[name] = Curve(features.step_s, probability(logits).round(7).tolist())
    report.curves = {name: curves[name] for name in users if name in curves}
    report.skipped["users whose target video is missing"] = len(users) - len(curves)
    report.skipped["users with no is_last row"] = len(table.users) - len(users)
    report.skipped = +report.skipped
    return report
