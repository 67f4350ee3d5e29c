"""Any image model that timm or transformers can load, behind the interface of `Dinov2`."""

import inspect
import json
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn


class _Normalise(nn.Module):
    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.tensor(mean) * 255)
        self.std = nn.Parameter(torch.tensor(std) * 255)

    def forward(self, pictures: Tensor) -> Tensor:
        return ((pictures - self.mean) / self.std).permute(0, 3, 1, 2)


class TimmBackbone(nn.Module):
    def __init__(self, folder: Path, size: int) -> None:
        import timm

        super().__init__()
        config = json.loads((folder / "config.json").read_bytes())["pretrained_cfg"]
        sized = {"img_size": size} if config.get("fixed_input_size") else {}
        self.normalise = _Normalise(config["mean"], config["std"])
        self.network = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0, **sized)

    def forward(self, pictures: Tensor) -> Tensor:
        return self.network(self.normalise(pictures))


class TransformersBackbone(nn.Module):
    def __init__(self, folder: Path) -> None:
        import transformers

        super().__init__()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        pixels = json.loads((folder / "preprocessor_config.json").read_bytes())
        self.normalise = _Normalise(pixels["image_mean"], pixels["image_std"])
        network, loading = transformers.AutoModel.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
        self.network = getattr(network, "vision_model", network)
        # A classifier's checkpoint has no weights for the pooler, which is then random.
        self.pooled = not any("pooler" in name for name in loading["missing_keys"])
        resizes = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizes else {}

    def forward(self, pictures: Tensor) -> Tensor:
        output = self.network(pixel_values=self.normalise(pictures), **self.options)
        pooled = getattr(output, "pooler_output", None) if self.pooled else None
        return output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)
