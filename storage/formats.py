"""The stored forms of features and states. docs/formats.md describes them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
from numpy.typing import NDArray

from reelpick.models.base import State
from reelpick.schemas.errors import InputError
from reelpick.schemas.features import VideoFeatures

FEATURES_FORMAT = 2
STATE_FORMAT = 1

_CACHE_LINE = 64
_FACTS = ("extractor", "step_s", "duration_s", "width", "height", "damaged_steps", "cut_off")


def dump_features(features: VideoFeatures) -> bytes:
    """An Arrow IPC file with a row for each step."""
    facts = {"format": FEATURES_FORMAT, "cuts": features.cuts.tolist()}
    facts |= {name: getattr(features, name) for name in _FACTS}
    batch = pa.record_batch(
        [_column(features.frame_s), _lists(features.embeddings), _lists(features.signals)],
        names=["frame_s", "embedding", "signals"],
        metadata={"reelpick": json.dumps(facts)},
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def read_features(path: Path) -> VideoFeatures:
    return load_features(path.read_bytes(), path)


def load_features(data: bytes | Path, path: Path | str) -> VideoFeatures:
    """Given a path, it maps the file, and reads only the pages that are used."""
    if isinstance(data, Path):
        with pa.memory_map(str(data)) as file:
            data = file.read_buffer()
    try:
        batch = pa.ipc.open_file(data).get_batch(0)
        facts = json.loads(batch.schema.metadata[b"reelpick"])
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(path, "not a whole feature file") from error
    if facts["format"] > FEATURES_FORMAT:
        raise InputError(path, f"feature format {facts['format']} needs a later reelpick")
    return VideoFeatures(
        **{name: facts[name] for name in _FACTS if name in facts},
        embeddings=_values(batch["embedding"].values).reshape(len(batch), -1),
        signals=_values(batch["signals"].values).reshape(len(batch), -1),
        frame_s=_values(batch["frame_s"]),
        cuts=np.array(facts["cuts"], np.float64).reshape(-1, 2),
    )


def dump_state(state: State) -> bytes:
    tensors = {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}
    data = safetensors.torch.save(tensors, {"format": str(STATE_FORMAT)})
    # Products with a mapped tensor take a third longer unless it starts on a cache line. The header may end in spaces.
    end, largest = 8 + int.from_bytes(data[:8], "little"), max(tensors, key=lambda name: tensors[name].nbytes)
    spaces = -(end + json.loads(data[8:end])[largest]["data_offsets"][0]) % _CACHE_LINE // 8 * 8
    return b"".join([(end - 8 + spaces).to_bytes(8, "little"), data[8:end], b" " * spaces, memoryview(data)[end:]])


def load_state(data: bytes | Path, device: str = "cpu") -> State:
    state = safetensors.torch.load_file(data) if isinstance(data, Path) else safetensors.torch.load(data)
    return {name: tensor.to(device) for name, tensor in state.items()}


def _column(values: NDArray[np.floating]) -> pa.Array:
    # Built from the buffer, because pa.array imports pandas, which takes longer than a short video does.
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [None, buffer])


def _values(column: pa.Array) -> NDArray[Any]:
    return np.from_dlpack(column)


def _lists(rows: NDArray[np.floating]) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(_column(rows), rows.shape[1])
