"""DINOv2 (Oquab et al., 2023) for inference at one size, read straight from its Hugging Face weights.

It gives the class token that `transformers` gives, with less work. Pixel normalisation, position
interpolation and layer scales are folded into the weights, and the last layer computes that one token.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelpick.models.dense import Dense

_PIXEL_MEAN = torch.tensor([0.485, 0.456, 0.406]) * 255
_PIXEL_STD = torch.tensor([0.229, 0.224, 0.225]) * 255


def _norm(weights: dict[str, Tensor], name: str, eps: float) -> nn.LayerNorm:
    norm = nn.LayerNorm(len(weights[f"{name}.weight"]), eps)
    norm.load_state_dict({"weight": weights[f"{name}.weight"], "bias": weights[f"{name}.bias"]})
    return norm


class Block(nn.Module):
    def __init__(self, weights: dict[str, Tensor], name: str, heads: int, eps: float) -> None:
        super().__init__()

        def scaled(layer: str, scale_name: str) -> Dense:
            scale = weights[f"{name}.{scale_name}.lambda1"]
            return Dense(weights[f"{name}.{layer}.weight"] * scale[:, None], weights[f"{name}.{layer}.bias"] * scale)

        parts = [f"{name}.attention.attention.{part}" for part in ("query", "key", "value")]
        self.heads = heads
        self.norm1 = _norm(weights, f"{name}.norm1", eps)
        self.qkv = Dense(*(torch.cat([weights[f"{p}.{kind}"] for p in parts]) for kind in ("weight", "bias")))
        self.project = scaled("attention.output.dense", "layer_scale1")
        self.norm2 = _norm(weights, f"{name}.norm2", eps)
        self.expand = Dense(weights[f"{name}.mlp.fc1.weight"], weights[f"{name}.mlp.fc1.bias"], gelu=True)
        self.contract = scaled("mlp.fc2", "layer_scale2")

    def forward(self, tokens: Tensor, keep: int | None) -> Tensor:
        """(batch, tokens, width) to the same, or to the first `keep` tokens."""
        query, key, value = self.qkv(self.norm1(tokens)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query = query[:, :, :keep]
        if tokens.is_cpu:  # At a few hundred tokens, the fused kernel takes three times as long.
            # The softmax ignores what all keys share. Left in, it would use up most of bf16's precision.
            key = key - key.mean(2, keepdim=True)
            attended = (query @ key.transpose(2, 3)).mul_(key.shape[3] ** -0.5).softmax(3) @ value
        else:
            attended = functional.scaled_dot_product_attention(query, key, value)
        tokens = self.project(attended.transpose(1, 2).flatten(2)).add_(tokens[:, :keep])
        return self.contract(self.expand(self.norm2(tokens))).add_(tokens)


class Dinov2(nn.Module):
    def __init__(self, config: dict[str, Any], weights: dict[str, Tensor], size: int) -> None:
        super().__init__()
        weights = {name: weight.float() for name, weight in weights.items()}
        self.patch, eps = config["patch_size"], config["layer_norm_eps"]
        kernel = weights["embeddings.patch_embeddings.projection.weight"].permute(0, 2, 3, 1) / _PIXEL_STD
        bias = weights["embeddings.patch_embeddings.projection.bias"]
        # Pixels come in centred on 128, which bf16 holds exactly.
        self.embed = Dense(kernel.flatten(1), bias + (kernel * (128 - _PIXEL_MEAN)).sum((1, 2, 3)))

        positions = weights["embeddings.position_embeddings"]
        side = round((positions.shape[1] - 1) ** 0.5)
        grid = positions[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        grid = functional.interpolate(grid, size=size // self.patch, mode="bicubic")
        self.positions = nn.Parameter(grid.flatten(2).transpose(1, 2).contiguous())
        self.class_token = nn.Parameter(weights["embeddings.cls_token"] + positions[:, :1])
        self.blocks = nn.ModuleList(
            Block(weights, f"encoder.layer.{index}", config["num_attention_heads"], eps)
            for index in range(config["num_hidden_layers"])
        )
        self.norm = _norm(weights, "layernorm", eps)

    def forward(self, pictures: Tensor) -> Tensor:
        """uint8 (batch, size, size, 3) to (batch, width)."""
        patches = pictures.unfold(1, self.patch, self.patch).unfold(2, self.patch, self.patch)
        patches = patches.permute(0, 1, 2, 4, 5, 3).flatten(3).flatten(1, 2)
        tokens = self.embed(patches.to(self.positions.dtype) - 128) + self.positions
        tokens = torch.cat([self.class_token.expand(len(tokens), -1, -1), tokens], 1)
        for block in self.blocks:
            tokens = block(tokens, 1 if block is self.blocks[-1] else None)
        return self.norm(tokens[:, 0])
