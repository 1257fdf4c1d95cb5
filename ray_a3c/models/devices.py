"""Moving between host arrays and a device, and choosing the precision there."""

import contextlib
import sys
import warnings
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ray_a3c.config import Config
from ray_a3c.errors import ConfigError
from ray_a3c.models.policy_set import Model

CPU = torch.device("cpu")
GPU = torch.device("cuda")


def host_view(array: np.ndarray) -> Tensor:
    """Wrap an array as a tensor to copy from, without torch's warning that Ray's arrays are read-only."""
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array)


def host_copy(tensor: Tensor) -> np.ndarray:
    return np.array(tensor.detach().cpu().numpy(), order="C")


def uses_bfloat16(config: Config, network: Model, device: torch.device) -> bool:
    """Whether to compute in bfloat16. That pays only for image networks, on CPUs with instructions for it."""
    return config.precision == "auto" and network.convolves and device == CPU and torch.cpu._is_avx512_bf16_supported()


@contextlib.contextmanager
def flushing_denormals() -> Iterator[None]:
    """Take numbers below about 1e-38 for zero, in this block alone, as an env may depend on them.

    Saturated units and decaying momentum make such numbers, and Intel's CPUs multiply them up to 40 times slower.
    """
    was_flushing = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)


def pick_device(wants_gpu: bool, insists: bool, assigned: bool | None = None) -> tuple[torch.device, str | None]:
    """Choose the device, and return it with a warning if there is a GPU that cannot be used.

    `assigned` is whether Ray, if there is one, gave this process a GPU: one that is merely visible is not ours.
    """
    works, reason = _try_gpu() if wants_gpu and assigned is not False else (False, None)
    if works:
        return GPU, None
    if insists:
        problem = f"torch cannot use it: {reason}" if reason else "torch finds no GPU there"
        raise ConfigError(f"a GPU was asked for, but {problem}. Use --device cpu and --gpus-per-worker 0.")
    if wants_gpu and assigned and not reason:
        reason = "it finds none, as when it is a build for CPUs"
    return CPU, reason and f"the learner runs on the CPU, because torch cannot use the GPU: {reason}."


def _try_gpu() -> tuple[bool, str | None]:
    """Run one operation on the GPU, and return whether that works, or why not.

    `is_available` is not enough: it is true for a GPU that is too old for this torch.
    """
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            if torch.cuda.is_available():
                ones = torch.ones(2, 2, device="cuda")
                (ones @ ones).sum().item()
                return True, None
            reasons = [str(warning.message) for warning in caught or ()]
        except Exception as error:
            reasons = [str(error) or type(error).__name__]
    return False, reasons[0].strip().partition("\n")[0].rstrip(".") if reasons else None
