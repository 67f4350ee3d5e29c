"""A backbone and videos that need no download, for checks in which only agreement and speed matter."""

import json
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file


def make_backbone(folder: Path, width: int, layers: int) -> Path:
    """DINOv2's shape, with seeded random weights."""
    torch.manual_seed(0)
    tensors = {
        "embeddings.cls_token": torch.randn(1, 1, width),
        "embeddings.position_embeddings": torch.randn(1, 257, width) / 4,
    }
    shapes = {"embeddings.patch_embeddings.projection": (width, 3, 14, 14), "layernorm": (width,)}
    for layer in (f"encoder.layer.{number}" for number in range(layers)):
        attention = ("attention.query", "attention.key", "attention.value", "output.dense")
        shapes |= {f"{layer}.attention.{name}": (width, width) for name in attention}
        shapes |= {f"{layer}.mlp.fc1": (4 * width, width), f"{layer}.mlp.fc2": (width, 4 * width)}
        shapes |= {f"{layer}.norm{number}": (width,) for number in (1, 2)}
        tensors |= {f"{layer}.layer_scale{number}.lambda1": torch.full((width,), 0.5) for number in (1, 2)}
    for name, shape in shapes.items():
        weight = torch.randn(shape) / np.prod(shape[1:]) ** 0.5 if shape[1:] else torch.ones(shape)
        tensors |= {f"{name}.weight": weight, f"{name}.bias": torch.zeros(shape[0])}
    config = {"architectures": ["Dinov2Model"], "patch_size": 14, "layer_norm_eps": 1e-6}
    config |= {"num_attention_heads": width // 64, "num_hidden_layers": layers}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "model.safetensors")
    return folder


def make_video(path: Path, seed: int, seconds: int, size: tuple[int, int]) -> Path:
    """H.264 of drifting colours, with a new scene every two seconds."""
    random = np.random.default_rng(seed)
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libx264", 25, {"preset": "superfast", "g": "50"})
        stream.cctx.width, stream.cctx.height = size
        for number in range(25 * seconds):
            if number % 50 == 0:
                blots = (random.integers(128, size=3) + random.integers(128, size=(18, 32, 3))).astype(np.uint8)
                scene = np.asarray(Image.fromarray(blots).resize(size))
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(scene, 4 * number, 1), "rgb24")))
        output.mux(stream.encode(None))
    return path
