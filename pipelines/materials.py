"""Join a data set's examples to the features of their videos, a video at a time."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from reelpick.pipelines.extract import Progress
from reelpick.pipelines.several import each_features
from reelpick.schemas.errors import InputError
from reelpick.schemas.examples import Cut, DataSet, Example
from reelpick.schemas.features import VideoFeatures

# Files that downloaders leave beside a video under the same name.
_SIDECARS = {".json", ".txt", ".srt", ".vtt", ".jpg", ".jpeg", ".png", ".part", ".description"}
_SIDECARS |= {".webp", ".m4a", ".mp3", ".opus", ".wav", ".aac"}

Gifs = list[NDArray[np.float32]]


def list_videos(folder: Path) -> list[Path]:
    try:
        files = sorted(path for path in folder.iterdir() if path.is_file())
    except OSError as error:
        raise InputError(folder, str(error.strerror).lower()) from error
    return [path for path in files if path.suffix.lower() not in _SIDECARS and not path.name.startswith(".")]


def find_videos(folder: Path, *data_sets: DataSet) -> dict[str, Path]:
    """Each id's file: the id, then any extension. Ids are matched to names and never used as paths."""
    examples = [example for data in data_sets for example in data.examples]
    wanted = {example.video_id for example in examples} | {cut.video_id for each in examples for cut in each.history}
    found: dict[str, Path] = {}
    for path in list_videos(folder):
        for video_id in wanted & {path.stem, path.name}:
            # SumMe ships each video in two encodings. Elsewhere two files for one id may be two videos.
            if found.setdefault(video_id, path) != path and any(data.kind != "summe" for data in data_sets):
                raise InputError(folder, f"video {video_id!r} could be {found[video_id].name!r} or {path.name!r}")
    return found


class Materials:
    """What is missing is counted in the data set's `skipped`, and what is broken is listed in `unreadable`."""

    def __init__(
        self, paths: Mapping[str, Path], features_of: Callable[[Path, Progress], VideoFeatures], at_once: int = 1
    ) -> None:
        self._paths = dict(paths)
        self._features_of, self._at_once = features_of, at_once
        self.unreadable: list[InputError] = []

    def by_video(self, data: DataSet) -> Iterator[tuple[VideoFeatures, Iterator[tuple[Example, Gifs]]]]:
        """Each target video, with its examples and their pooled histories. Those wait on disk, not in memory."""
        targets: dict[str, list[Example]] = defaultdict(list)
        cuts: dict[str, set[Cut]] = defaultdict(set)
        for example in data.examples:
            if example.video_id in self._paths:
                targets[example.video_id].append(example)
                for cut in example.history:
                    cuts[cut.video_id].add(cut)

        with tempfile.TemporaryFile() as pooled:
            places: dict[Cut, tuple[int, int]] = {}
            for video_id, features in self._each(cuts):
                for cut in cuts[video_id]:
                    if cut.start_s < features.duration_s:
                        places[cut] = pooled.tell(), pooled.write(features.pool(cut.start_s, cut.end_s).tobytes())

            def with_gifs(example: Example) -> tuple[Example, Gifs]:
                gifs = []
                for start, size in (places[cut] for cut in example.history if cut in places):
                    pooled.seek(start)
                    gifs.append(np.frombuffer(pooled.read(size), np.float32))
                data.skipped["history GIFs whose video is missing or too short"] += len(example.history) - len(gifs)
                return example, gifs

            for video_id, features in self._each(targets):
                yield features, map(with_gifs, targets[video_id])
        missing = sum(example.video_id not in self._paths for example in data.examples)
        data.skipped["users whose target video is missing"] += missing

    def _each(self, video_ids: Iterable[str]) -> Iterator[tuple[str, VideoFeatures]]:
        present = sorted(set(video_ids) & set(self._paths))
        with closing(each_features(self._features_of, [self._paths[name] for name in present], self._at_once)) as found:
            for video_id, features in zip(
                tqdm(present, unit="video", delay=1, leave=False, disable=None), found, strict=True
            ):
                if isinstance(features, InputError):
                    self.unreadable.append(features)
                    del self._paths[video_id]
                else:
                    yield video_id, features
