"""Moving between host arrays and a device, and choosing the precision there."""

import warnings

import numpy as np
import torch
from torch import Tensor

from ray_a3c.config import Config
from ray_a3c.errors import ConfigError
from ray_a3c.models.network import Network

CPU = torch.device("cpu")


def host_view(array: np.ndarray) -> Tensor:
    """A tensor to copy from. Arrays that come through Ray are read-only, which torch warns of."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array)


def host_copy(tensor: Tensor) -> np.ndarray:
    return np.array(tensor.detach().cpu().numpy(), order="C")


def uses_bfloat16(config: Config, network: Network, device: torch.device) -> bool:
    """It pays only for large matrices, and a CPU without the instructions is many times slower in it."""
    return config.precision == "auto" and network.convolves and device == CPU and torch.cpu._is_avx512_bf16_supported()


def pick_device(wants_gpu: bool, insists: bool, assigned: bool = True) -> torch.device:
    """`assigned` is whether Ray gave this process a GPU: one that is merely visible is not ours."""
    if wants_gpu and assigned and torch.cuda.is_available():
        return torch.device("cuda")
    if insists:
        raise ConfigError(
            "a GPU was asked for, but torch finds no GPU there. Use --device cpu and --gpus-per-worker 0."
        )
    return CPU
