"""What a program would do without reelpick: a common decoder feeding the same backbone in eager fp32."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import transformers

from reelpick.models.hub import find_backbone
from reelpick.schemas.presets import Preset

BATCH = 16
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])

Batches = Iterator[torch.Tensor]  # Each is uint8 (batch, size, size, 3).


def ffmpeg_pipe(path: Path, preset: Preset) -> Batches:
    size = preset.size
    picture = f"fps={1 / preset.step_s},scale={size}:{size}:flags=area"
    command = ["ffmpeg", "-v", "error", "-nostdin", "-i", str(path), "-vf", picture]
    with subprocess.Popen([*command, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"], stdout=subprocess.PIPE) as process:
        while data := process.stdout.read(BATCH * size * size * 3):
            yield torch.frombuffer(bytearray(data), dtype=torch.uint8).view(-1, size, size, 3)


def torchcodec(path: Path, preset: Preset) -> Batches:
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    decoder = VideoDecoder(path, dimension_order="NHWC", num_ffmpeg_threads=0, transforms=[Resize([preset.size] * 2)])
    times = np.arange(preset.step_s / 2, decoder.metadata.duration_seconds, preset.step_s)
    times = (times + decoder.metadata.begin_stream_seconds).tolist()
    for start in range(0, len(times), BATCH):
        yield decoder.get_frames_played_at(times[start : start + BATCH]).data


def decord(path: Path, preset: Preset) -> Batches:
    from decord import VideoReader

    threads = 1 if path.suffix == ".webm" else 0  # With more, decord 0.6 stops on VP9 with an error.
    reader = VideoReader(str(path), width=preset.size, height=preset.size, num_threads=threads)
    stride = reader.get_avg_fps() * preset.step_s
    indices = np.arange(stride / 2, len(reader), stride).astype(int).tolist()
    for start in range(0, len(indices), BATCH):
        yield torch.from_numpy(reader.get_batch(indices[start : start + BATCH]).asnumpy())


DECODERS = {"ffmpeg pipe": ffmpeg_pipe, "torchcodec": torchcodec, "decord": decord}


class EagerBackbone:
    def __init__(self, preset: Preset) -> None:
        transformers.logging.disable_progress_bar()
        self._network = transformers.AutoModel.from_pretrained(find_backbone(preset.backbone)).eval()

    @torch.inference_mode()
    def __call__(self, pictures: torch.Tensor) -> torch.Tensor:
        return self._network(((pictures / 255 - MEAN) / STD).permute(0, 3, 1, 2).contiguous()).pooler_output
