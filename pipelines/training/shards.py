"""Training data as Parquet, with a row group for each video and each example, so that any one can be read alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from reelpick.pipelines.materials import Materials
from reelpick.schemas.examples import DataSet, covered
from reelpick.schemas.features import Signal, VideoFeatures

_VIDEOS = pa.schema({"embeddings": pa.large_binary(), "signals": pa.large_binary()})
_EXAMPLES = pa.schema(
    {"video": pa.int32(), "steps": pa.int32(), "gifs": pa.large_binary(), "labels": pa.binary(), "crowd": pa.binary()}
)
_PLAIN = {"compression": "none", "use_dictionary": False, "write_statistics": False}
_POINTS = 5  # In each step, at which its label is sampled.


@dataclass(frozen=True)
class Clip:
    embeddings: NDArray[np.float16]
    signals: NDArray[np.float32]


@dataclass(frozen=True)
class Row:
    gifs: NDArray[np.float16]
    labels: NDArray[np.float32]
    crowd: NDArray[np.float32]


def write_shard(folder: Path, data: DataSet, materials: Materials, unlabelled: Iterable[VideoFeatures] = ()) -> int:
    """The number of examples written. Unlabelled videos follow the last that an example names."""
    folder.mkdir(parents=True)
    count = 0
    with (
        pq.ParquetWriter(folder / "videos.parquet", _VIDEOS, **_PLAIN) as videos,
        pq.ParquetWriter(folder / "examples.parquet", _EXAMPLES, **_PLAIN) as examples,
    ):
        number = 0
        for features, viewers in materials.by_video(data):
            steps, before = len(features.frame_s), count
            for example, gifs in viewers:
                step_s = features.step_s / data.clock(example, features.duration_s)
                points = covered(example.answer, (np.arange(steps * _POINTS) + 0.5) * step_s / _POINTS)
                if not points.any():
                    data.skipped["users with no highlight inside the video"] += 1
                    continue
                labels = points.reshape(steps, _POINTS).mean(1, dtype=np.float32)
                _write(examples, number, steps, np.array(gifs, np.float16), labels, example.crowd.shares(steps, step_s))
                count += 1
            if count > before:
                _write(videos, features.embeddings, features.signals)
                number += 1
        for features in unlabelled:
            _write(videos, features.embeddings, features.signals)
    return count


def _write(writer: pq.ParquetWriter, *values: int | NDArray[np.floating]) -> None:
    columns = [[value if isinstance(value, int) else value.tobytes()] for value in values]
    writer.write_batch(pa.record_batch(columns, schema=writer.schema))


class Shard:
    """Only the index is held in memory."""

    def __init__(self, folder: Path, width: int) -> None:
        self._width = width
        self._videos = pq.ParquetFile(folder / "videos.parquet", pre_buffer=False)
        self._examples = pq.ParquetFile(folder / "examples.parquet", pre_buffer=False)
        index = self._examples.read(["video", "steps"])
        self.video_of: NDArray[np.int32] = index["video"].to_numpy()
        self.steps_of: NDArray[np.int32] = index["steps"].to_numpy()
        self.unlabelled = range(int(self.video_of.max()) + 1, self._videos.num_row_groups)

    def __len__(self) -> int:
        return len(self.video_of)

    def clips(self, numbers: Sequence[int]) -> list[Clip]:
        distinct = sorted(set(numbers))
        clips = {
            number: Clip(
                np.frombuffer(row["embeddings"], np.float16).reshape(-1, self._width),
                np.frombuffer(row["signals"], np.float32).reshape(-1, len(Signal)),
            )
            for number, row in zip(distinct, _read(self._videos, distinct), strict=True)
        }
        return [clips[number] for number in numbers]

    def rows(self, numbers: Sequence[int]) -> list[Row]:
        return [
            Row(
                np.frombuffer(row["gifs"], np.float16).reshape(-1, self._width),
                np.frombuffer(row["labels"], np.float32),
                np.frombuffer(row["crowd"], np.float32),
            )
            for row in _read(self._examples, numbers)
        ]


def _read(file: pq.ParquetFile, groups: Sequence[int]) -> list[dict[str, bytes]]:
    rows: list[dict[str, bytes]] = file.read_row_groups(list(groups), use_threads=False).to_pylist()
    return rows
