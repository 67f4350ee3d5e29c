"""Matrix products that x86 CPUs can run through oneDNN."""

import platform
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

_USUAL_ROWS = 512
_BLOCK = 32
_IS_X86 = platform.machine() in ("x86_64", "AMD64")


def uses_onednn(device: torch.device) -> bool:
    return _IS_X86 and device.type == "cpu"


def as_columns(vectors: Tensor) -> Tensor:
    """(1, count, width) to (1, width, count), in whole blocks, since oneDNN compiles a kernel for each shape."""
    return functional.pad(vectors.mT, (0, -vectors.shape[1] % _BLOCK)).contiguous()


def multiply_each(rows: Tensor, columns: Sequence[Tensor]) -> Tensor:
    """Each of `rows` (batch, few, width) times its own `columns`, padded to (batch, few, the most of those)."""
    if not uses_onednn(rows.device):
        return rows @ pad_sequence([each[0].T for each in columns], batch_first=True).mT
    # On a CPU, copying them into one batch would take longer than the products do.
    products = [
        torch.ops.mkldnn._linear_pointwise.default(own, each[0].T, None, "none", [], "").T
        for own, each in zip(rows, columns, strict=True)
    ]
    return pad_sequence(products, batch_first=True).mT.contiguous()


class Dense(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor, *, gelu: bool = False) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight.contiguous()), nn.Parameter(bias)
        self._gelu = gelu
        self._packed: Tensor | None = None

    def pack(self) -> None:
        """Lay the weights out for oneDNN, which fuses the activation and on AMD halves the time of fp32."""
        self._packed = torch.ops.mkldnn._reorder_linear_weight(self.weight, _USUAL_ROWS)

    def forward(self, inputs: Tensor) -> Tensor:
        if self._packed is not None:
            activation = "gelu" if self._gelu else "none"
            return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self.bias, activation, [], "none")
        outputs = functional.linear(inputs, self.weight, self.bias)
        return functional.gelu(outputs) if self._gelu else outputs
