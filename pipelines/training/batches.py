"""Deal a shard's examples into batches of similar length, and pad them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reelpick.models.base import Batch, Histories, State, Videos
from reelpick.pipelines.training.shards import Clip, Shard

_BUCKET = 8  # Batches. Sorting no more than this at a time keeps a batch from being one video's viewers.


def deal(shard: Shard, batch_size: int, seed: int, epoch: int) -> list[list[int]]:
    """The global batches of an epoch, the same for every worker and however many there are."""
    random = np.random.default_rng([seed, epoch])
    order, batches = random.permutation(len(shard)), []
    for start in range(0, len(order), _BUCKET * batch_size):
        bucket = order[start : start + _BUCKET * batch_size]
        bucket = bucket[np.argsort(shard.steps_of[bucket], kind="stable")].tolist()
        batches += [bucket[at : at + batch_size] for at in range(0, len(bucket), batch_size)]
    return [batches[at] for at in random.permutation(len(batches))]


def load_batch(
    shard: Shard,
    numbers: Sequence[int],
    device: torch.device,
    seed: int = 0,
    max_history: int | None = None,
    encoded: Callable[[Sequence[int]], State] | None = None,
) -> Batch:
    """`max_history` keeps only each user's latest GIFs. `encoded` gives videos' states, in place of their features."""
    rows, videos = shard.rows(numbers), shard.video_of[list(numbers)].tolist()
    seeds = [int(np.random.default_rng([seed, number]).integers(2**62)) for number in numbers]
    gifs = [row.gifs if max_history is None else row.gifs[max(len(row.gifs) - max_history, 0) :] for row in rows]
    unlabelled = None
    if shard.unlabelled:
        unlabelled = pad_videos(shard.clips([shard.unlabelled[each % len(shard.unlabelled)] for each in seeds]), device)
    return Batch(
        encoded(videos) if encoded else pad_videos(shard.clips(videos), device),
        Histories(*pad(gifs, device)),
        pad([row.labels for row in rows], device)[0],
        pad([row.crowd for row in rows], device)[0],
        seeds,
        unlabelled,
    )


def pad_videos(clips: Sequence[Clip], device: torch.device) -> Videos:
    return Videos(pad([clip.embeddings for clip in clips], device)[0], *pad([clip.signals for clip in clips], device))


def pad(arrays: Sequence[NDArray[np.floating]], device: torch.device) -> tuple[Tensor, Tensor]:
    """As float32, with the mask of what is real."""
    lengths = torch.tensor([len(array) for array in arrays])
    padded = np.zeros((len(arrays), int(lengths.max()), *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(padded).to(device).float(), (torch.arange(padded.shape[1]) < lengths[:, None]).to(device)
