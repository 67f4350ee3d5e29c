"""Matrix products that x86 CPUs can run through oneDNN."""

import platform

import torch
from torch import Tensor, nn
from torch.nn import functional

_USUAL_ROWS = 512
_BLOCK = 32
_IS_X86 = platform.machine() in ("x86_64", "AMD64")


def uses_onednn(device: torch.device) -> bool:
    return _IS_X86 and device.type == "cpu"


def multiply(few: Tensor, many: Tensor, out: Tensor) -> None:
    """`few @ many.T`. oneDNN compiles a kernel for each shape, so it is given only whole blocks of rows."""
    whole = len(many) // _BLOCK * _BLOCK if uses_onednn(many.device) else 0
    if whole:
        out[:, :whole] = torch.ops.mkldnn._linear_pointwise(many[:whole], few, None, "none", [], "").T
    torch.mm(few, many[whole:].T, out=out[:, whole:])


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
