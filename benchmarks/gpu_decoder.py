"""What `gpu.py` asks of a decoder's process. FFmpeg cannot have a GPU's primary context once torch has taken it."""

from collections.abc import Iterator
from pathlib import Path

from reelpick.media.sampler import Sample, nvdec_agrees
from reelpick.media.scan import Sampler
from reelpick.media.timeline import read_timeline


def has_nvdec(path: Path, gpu: int) -> bool:
    return nvdec_agrees(read_timeline(path), gpu)


def samples(path: Path, sampler: Sampler) -> Iterator[Sample]:
    yield from sampler(read_timeline(path))
