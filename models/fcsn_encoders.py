"""The encoders of Adaptive-H-FCSN: F_v for the video, and M for the history (Rochan et al., section 3.3)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelpick.models.base import Histories, masked_mean

_BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # Width, and the number of convolutions.
_DEEP = 4096
_FIRST_PADDING = 100  # Enough for one step to survive five poolings and conv6.
_CONV6_KERNEL = 7
_DROPOUT = 0.5


def _scaled(width: int, scale: float) -> int:
    return max(1, round(width * scale))


class Encoder(nn.Module):
    """Each layer's output is zeroed past an item's own end, so that padding acts as the item's edge would."""

    def __init__(self, width: int, scale: float) -> None:
        super().__init__()
        self.gain = width**0.5  # Unit vectors have tiny entries, and the weights are drawn for entries near 1.
        self.blocks = nn.ModuleList()
        for block_width, count in _BLOCKS:
            widths = [width] + [_scaled(block_width, scale)] * count
            self.blocks.append(nn.ModuleList(nn.Conv1d(widths[at], widths[-1], 3, padding=1) for at in range(count)))
            width = widths[-1]
        self.skip_width, self.deep_width = _scaled(_BLOCKS[3][0], scale), _scaled(_DEEP, scale)
        # Convolutions, held as the matrices that they are over so few steps.
        self.conv6 = nn.Linear(width * _CONV6_KERNEL, self.deep_width)
        self.conv7 = nn.Linear(self.deep_width, self.deep_width)
        self.dropout = nn.Dropout1d(_DROPOUT)
        for layer in self.modules():
            if isinstance(layer, nn.Conv1d | nn.Linear) and layer.bias is not None:
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(layer.bias)

    def forward(self, vectors: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """(batch, steps, width) to conv7's output and block 4's, both steps before channels, each with its mask."""
        extra = _FIRST_PADDING - 1
        hidden = functional.pad((vectors * (mask[..., None] * self.gain)).transpose(1, 2), (extra, extra))
        lengths, pooled = mask.sum(1, keepdim=True) + 2 * extra, []
        for block in self.blocks:
            real = _mask(lengths, hidden.shape[2])[:, None]
            for convolution in block.children():
                hidden = convolution(hidden).relu_() * real
            hidden, lengths = functional.max_pool1d(hidden, 2, ceil_mode=True), (lengths + 1) // 2
            pooled.append((hidden.transpose(1, 2), _mask(lengths, hidden.shape[2])))
        deep = hidden.unfold(2, _CONV6_KERNEL, 1).transpose(1, 2).flatten(2)
        for layer in (self.conv6, self.conv7):
            deep = self.dropout(layer(deep).relu().transpose(1, 2)).transpose(1, 2)
        return deep, _mask(lengths - _CONV6_KERNEL + 1, deep.shape[1]), *pooled[3]


def _mask(lengths: Tensor, size: int) -> Tensor:
    return torch.arange(size, device=lengths.device) < lengths


def _at_least_one(histories: Histories) -> tuple[Tensor, Tensor]:
    """An empty history is read as one GIF of zeros."""
    short = int(histories.gifs.shape[1] == 0)
    gifs = functional.pad(histories.gifs * histories.mask[..., None], (0, 0, 0, short))
    return gifs, _mask(histories.mask.sum(1, keepdim=True).clamp_min(1), gifs.shape[1])


class ConvolutionHistory(nn.Module):
    def __init__(self, width: int, scale: float) -> None:
        super().__init__()
        self.encoder = Encoder(width, scale)
        self.skip = nn.Linear(width, self.encoder.deep_width)

    def forward(self, histories: Histories) -> Tensor:
        gifs, mask = _at_least_one(histories)
        deep, deep_mask, _, _ = self.encoder(gifs, mask)
        return (masked_mean(deep, deep_mask) + self.skip(masked_mean(gifs, mask) * self.encoder.gain))[:, 0]


class AttentionHistory(nn.Module):
    """One head of self-attention, with a residual, averaged over the history."""

    def __init__(self, width: int, scale: float) -> None:
        super().__init__()
        self.gain = width**0.5
        self.query, self.key = nn.Linear(width, max(1, width // 8)), nn.Linear(width, max(1, width // 8))
        self.value, self.out = nn.Linear(width, width), nn.Linear(width, _scaled(_DEEP, scale))

    def forward(self, histories: Histories) -> Tensor:
        gifs, mask = _at_least_one(histories)
        gifs = gifs * self.gain
        attended = functional.scaled_dot_product_attention(
            self.query(gifs), self.key(gifs), self.value(gifs), mask[:, None]
        )
        return self.out(masked_mean(gifs + attended, mask))[:, 0]
