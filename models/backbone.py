"""A pretrained image network, set up to run as fast as this machine allows."""

import json
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from reelpick.models.backbone_files import is_plain_dinov2, is_timm
from reelpick.models.dense import Dense, uses_onednn
from reelpick.models.device import check_device
from reelpick.models.dinov2 import Dinov2
from reelpick.schemas.errors import BackboneError, ReelpickError


def choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise ReelpickError(f"unknown device {name!r}: use cpu, cuda or cuda:N") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ReelpickError(f"device {name!r} was asked for, but CUDA sees {torch.cuda.device_count()} GPUs")
    return device


def gpu_share(processes: int, taken: float = 0.0) -> float:
    """The part of a GPU that each can have, for all to fit on this machine's beside what others have `taken`."""
    count = torch.cuda.device_count()
    whole = count - math.ceil(taken)
    return (
        math.floor(1e4 * (1 / math.ceil(processes / whole) if whole > 0 else max(count - taken, 0) / processes)) / 1e4
    )


def has_bf16(device: torch.device) -> bool:
    if device.type != "cpu":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


class Backbone:
    """uint8 pixels (batch, *shape, 3) to unit vectors (batch, width). Safe to share between threads."""

    def __init__(
        self, name: str, load: Callable[[], nn.Module], shape: tuple[int, ...], device: torch.device, width: int | None
    ) -> None:
        """Where the `width` is known, the weights are loaded only once they are needed."""
        self.device = device
        self.dtype = torch.bfloat16 if has_bf16(device) else torch.float16 if device.type == "cuda" else torch.float32
        self._name, self._load, self._shape, self._lock = name, load, shape, threading.Lock()
        self._network: nn.Module | None = None
        self.width = width or self(torch.zeros(1, *shape, 3, dtype=torch.uint8)).shape[1]

    def load(self) -> nn.Module:
        with self._lock, self._explaining():
            if self._network is None:
                network = self._load().eval().requires_grad_(False).to(self.device, self.dtype)
                for layer in network.modules():
                    if isinstance(layer, Dense) and uses_onednn(self.device):
                        layer.pack()
                self._network = network
            return self._network

    def __call__(self, pictures: Tensor) -> Tensor:
        network = self.load()
        with torch.inference_mode(), self._explaining():
            return nn.functional.normalize(network(pictures.to(self.device)).float(), dim=1).cpu()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, ValueError, RuntimeError, SafetensorError) as error:
            check_device(self.device)
            cause = str(error).partition("\n")[0]
            raise BackboneError(f"{self._name}: cannot run this backbone at {self._shape[-1]} px: {cause}") from error


def known_width(folder: Path) -> int | None:
    """Of a DINOv2 whose files look whole."""
    with suppress(OSError, ValueError, KeyError, SafetensorError), safe_open(folder / "model.safetensors", "pt"):
        config = json.loads((folder / "config.json").read_bytes())
        return int(config["hidden_size"]) if config["architectures"] == ["Dinov2Model"] else None
    return None


def load_image_model(folder: Path, size: int) -> nn.Module:
    config = json.loads((folder / "config.json").read_bytes())
    if is_plain_dinov2(folder, config):
        return Dinov2(config, load_file(folder / "model.safetensors"), size)
    try:
        from reelpick.models.other_backbones import TimmBackbone, TransformersBackbone

        return TimmBackbone(folder, size) if is_timm(config) else TransformersBackbone(folder)
    except ImportError as error:
        raise ReelpickError(f"{folder}: backbones other than DINOv2 need the `backbones` extra") from error
