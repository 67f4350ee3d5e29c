"""C3D (Tran et al., 2015), the features of both papers, from weights that the user supplies."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from reelpick.schemas.errors import InputError

FRAMES, SIZE = 16, 112
_BGR_MEAN = (90.0, 98.0, 102.0)  # Of Sports-1M.
# Each block's convolutions, then its pooling's kernel and padding.
_BLOCKS = (
    (("conv1",), (1, 2, 2), 0),
    (("conv2",), 2, 0),
    (("conv3a", "conv3b"), 2, 0),
    (("conv4a", "conv4b"), 2, 0),
    (("conv5a", "conv5b"), 2, (0, 1, 1)),
)


class C3d(nn.Module):
    """uint8 clips (batch, 16, 112, 112, 3) to conv5's 8192 values or fc7's 4096."""

    def __init__(self, path: Path, layer: str) -> None:
        super().__init__()
        self._dense = ("fc6", "fc7") if layer == "fc7" else ()
        names = [name for block, _, _ in _BLOCKS for name in block] + list(self._dense)
        try:
            stored = load_file(path)
            self.weights = nn.ParameterDict({name: stored[f"{name}.weight"] for name in names})
            self.biases = nn.ParameterDict({name: stored[f"{name}.bias"] for name in names})
        except (OSError, SafetensorError) as error:
            raise InputError(path, "not a safetensors file") from error
        except KeyError as error:
            raise InputError(path, f"C3D's weights must include {error}") from error

    def forward(self, clips: Tensor) -> Tensor:
        hidden = clips.flip(4).to(self.weights["conv1"].dtype)
        hidden = (hidden - hidden.new_tensor(_BGR_MEAN)).permute(0, 4, 1, 2, 3)
        for names, kernel, padding in _BLOCKS:
            for name in names:
                hidden = functional.conv3d(hidden, self.weights[name], self.biases[name], padding=1).relu_()
            hidden = functional.max_pool3d(hidden, kernel, padding=padding)
        hidden = hidden.flatten(1)
        for name in self._dense:
            hidden = functional.linear(hidden, self.weights[name], self.biases[name]).relu_()
        return hidden
