"""SumMe (Gygli et al., 2014), TVSum (Song et al., 2015) and YouTube Highlights (Sun et al., 2014), as published."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reelpick.schemas.errors import InputError
from reelpick.schemas.examples import Crowd, DataSet, Example, Spans

_CROWD = 10  # Other annotators.
_ASSUMED_FPS = 30  # YouTube Highlights counts frames and gives no rate. With the video at hand, its own is used.


def read_summe(folder: Path) -> DataSet:
    """An example for each annotator of each video."""
    from scipy.io import loadmat

    data = DataSet("summe", [])
    for path in sorted(folder.glob("*.mat")):
        with _reading(path, "SumMe's"):
            labels = loadmat(path)
            _add_annotators(data, path.stem, labels["video_duration"].item(), labels["user_score"].T > 0, None)
    return data


def read_tvsum(path: Path) -> DataSet:
    """An example for each annotator of each video, whose highlights are the frames rated above their median."""
    import h5py

    data = DataSet("tvsum", [])
    with _reading(path, "TVSum's"), h5py.File(path) as file:
        columns = [
            [file[entry][()] for entry in file["tvsum50"][name][:, 0]] for name in ("video", "length", "user_anno")
        ]
        for name, length, ratings in zip(*columns, strict=True):
            chosen = ratings > np.median(ratings, axis=1, keepdims=True)
            _add_annotators(data, "".join(map(chr, name.ravel())), length.item(), chosen, ratings.astype(np.float32))
    return data


def read_youtube_highlights(folder: Path, split: str) -> DataSet:
    """One category's folder, or the folder of them all. Highlights are the clips that the video's editor kept."""
    data = DataSet("youtube-highlights", [])
    for listing in sorted(folder.glob("**/vlist.json")):
        with _reading(listing, "YouTube Highlights'"):
            groups = json.loads(listing.read_bytes())
            names = [name for group, kind in groups if kind.startswith("Trai") == (split == "train") for name in group]
        present = {path.parent.name: path for path in listing.parent.glob("*/match_label.json")}
        for name in names:
            if name not in present:
                data.skipped["listed videos with no labels"] += 1
                continue
            with _reading(present[name], "YouTube Highlights'"):
                clips, matches = json.loads(present[name].read_bytes())
                times = np.array(clips) / _ASSUMED_FPS
                answer = times[np.array(matches) == 1].tolist()
            data.examples.append(Example(name, name, answer, float(times.max())))
    return data


def _add_annotators(
    data: DataSet, video_id: str, video_s: float, chosen: NDArray[np.bool_], ratings: NDArray[np.float32] | None
) -> None:
    """`chosen` and `ratings` are (annotators, frames)."""
    spans: list[Spans] = [
        (np.flatnonzero(np.diff(row, prepend=False, append=False)).reshape(-1, 2) * video_s / len(row)).tolist()
        for row in chosen
    ]
    for at, answer in enumerate(spans):
        crowd = Crowd((spans[at + 1 :] + spans[:at])[:_CROWD])
        importance = None if ratings is None else ratings[at]
        # Annotators are not named across videos, so a split by user is a split by video.
        data.examples.append(Example(video_id, video_id, answer, video_s, (), crowd, importance))


@contextmanager
def _reading(path: Path, whose: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each reader of MATLAB files has errors of its own.
        raise InputError(path, f"cannot be read as {whose} labels ({type(error).__name__})") from error
