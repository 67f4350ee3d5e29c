"""Whether a GPU works. After a fatal error, every later CUDA call of the same process fails too."""

from pathlib import Path

import torch

from reelpick.schemas.errors import DeviceLostError

# Linux makes the first when NVIDIA's driver is loaded, and shows it in every container. WSL has the second.
_SIGNS_OF_A_GPU = (Path("/proc/driver/nvidia"), Path("/dev/dxg"))


def check_device(device: torch.device | str) -> None:
    """Run the smallest computation on a GPU, and raise `DeviceLostError` if it cannot. Lack of memory may pass."""
    if torch.device(device).type != "cuda":
        return
    try:
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError) as error:  # A torch that was built without CUDA asserts.
        cause = str(error).strip().partition("\n")[0]
        if not (isinstance(error, torch.OutOfMemoryError) or "out of memory" in cause):
            raise DeviceLostError(f"the GPU cannot be used: {cause}") from error


def has_nvidia_driver() -> bool:
    """Whether this machine has a GPU's driver at all, even one that torch cannot use."""
    return any(path.exists() for path in _SIGNS_OF_A_GPU)
