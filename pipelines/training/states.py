"""The encoded videos of a model whose video encoder has no weights: made once, and read back in later epochs."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from reelpick.models.base import HighlightModel, State, stack
from reelpick.pipelines.training.batches import pad_videos
from reelpick.pipelines.training.shards import Shard
from reelpick.storage.files import replacing

_MOST_MAPPED = 8192


class VideoStates:
    """They wait on disk, in a folder that all workers share."""

    def __init__(self, model: HighlightModel, shard: Shard, folder: Path, device: torch.device) -> None:
        self._model, self._shard, self._folder, self._device = model, shard, folder, device
        self._mapped = lru_cache(_MOST_MAPPED)(load_file)  # Mapped, so the system can take their memory back.
        folder.mkdir(exist_ok=True)

    def batch(self, numbers: Sequence[int]) -> State:
        states = [self._state(number) for number in numbers]
        return {name: value.to(self._device) for name, value in stack(states, states[0]).items()}

    @torch.no_grad()
    def _state(self, number: int) -> State:
        path = self._folder / str(number)
        if path.exists():
            return self._mapped(path)
        state = self._model.encode_video(pad_videos(self._shard.clips([number]), self._device))
        state = {name: value.cpu().contiguous() for name, value in state.items()}
        with replacing(path) as partial:
            save_file(state, partial)
        return state
