"""Optimisers over flat buffers, and their learning rate.

`torch.optim` would not do: all state here is flat, so that it can be shared, sent and saved in one piece;
RMSProp has the paper's form; Muon takes convolutions, and bfloat16 only where that is fast; and building none of these
imports `torch._dynamo`, which takes a second.
"""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from ray_a3c.config import Config
from ray_a3c.models.devices import flushing_denormals, host_view
from ray_a3c.models.flat import ParameterSlice

ADAM_BETAS = (0.9, 0.999)
RMSPROP_DECAY = 0.99
MUON_MOMENTUM = 0.8
MUON_MIN_INPUTS = 4
"""A layer with fewer takes the steps of one with so many. With one, each would move a weight by a tenth of its size."""
ROOT_STEPS = 100_000
"""The default schedule is constant for these, and then falls with the root of the steps."""
CLONE_RAMP_UPDATES = 1000
"""A cloned policy's learning rate rises over these, while its critic learns which changes do harm."""
KL_GAIN = 0.05
"""A batch whose KL is k times the target divides the learning rate by k to this power."""
MAX_KL_SHORTFALL = 300
"""A KL further below the target, such as 0, counts as only this many times smaller."""
MIN_LR_SCALE = 0.1
_CRITIC = ("critic_encoder.", "value_head.", "elapsed_head.")


def learning_rate(config: Config, env_steps: int) -> float:
    if config.lr_schedule == "auto" and not (config.lr_decay_steps or config.lr_final_fraction):
        return config.lr * math.sqrt(ROOT_STEPS / max(env_steps, ROOT_STEPS))
    progress = min(1.0, env_steps / (config.lr_decay_steps or config.total_steps))
    left = {"constant": 1.0, "cosine": (1 + math.cos(math.pi * progress)) / 2}.get(config.lr_schedule, 1 - progress)
    return config.lr * (config.lr_final_fraction + (1 - config.lr_final_fraction) * left)


def scale_for_kl(scale: float, kl: float, target: float, share: float) -> float:
    """The learning rate's next scale, after `share` of the gradients on one batch has had this KL."""
    shortfall = target / max(kl, target / MAX_KL_SHORTFALL)
    return min(1.0, max(MIN_LR_SCALE, scale * math.pow(shortfall, KL_GAIN * share)))


def orthogonalize(matrices: Tensor, bfloat16: bool = False) -> Tensor:
    """Muon's five Newton-Schulz steps (Jordan et al. 2024), which bring the singular values of [N, R, C] near 1.

    Each step multiplies by a polynomial in the Gram matrix. Those polynomials commute, so for a wide matrix
    several steps can be worked out on the small Gram matrix alone: all five in float32, and three in bfloat16.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT, bfloat16).mT
    result = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-12)
    result = result.bfloat16() if bfloat16 else result
    is_wide = matrices.shape[2] > 1.5 * matrices.shape[1]
    for steps in (1,) * 5 if not is_wide else (3, 2) if bfloat16 else (5,):
        gram, product = result.bmm(result.mT), None
        for remaining in reversed(range(steps)):
            polynomial = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
            polynomial.diagonal(dim1=1, dim2=2).add_(3.4445)
            product = polynomial if product is None else polynomial.bmm(product)
            if remaining:
                gram = polynomial.bmm(gram).bmm(polynomial)
        assert product is not None
        result = product.bmm(result)
    return result.to(matrices.dtype)


class Optimizer:
    """Steps `weights` in place. A parameter that a gradient did not touch keeps its value and its state."""

    def __init__(
        self, config: Config, slices: Sequence[ParameterSlice], weights: Tensor, bfloat16: bool = False
    ) -> None:
        self.config = config
        self._bfloat16 = bfloat16
        self.slices = slices
        self.weights = weights
        self.momentum = torch.zeros_like(weights)
        self.squares = torch.zeros_like(weights)
        self.steps = np.zeros(len(slices), np.int64)

    def pack(self) -> np.ndarray:
        """The weights and all state, as one new array of bytes."""
        parts = [self.steps, *(flat.cpu().numpy() for flat in (self.weights, self.momentum, self.squares))]
        return np.concatenate([part.view(np.uint8) for part in parts])

    def unpack(self, packed: np.ndarray) -> None:
        self.steps[:], *flats = self._views(packed)
        for own, flat in zip((self.weights, self.momentum, self.squares), flats, strict=True):
            own.copy_(flat)

    def share(self, packed: np.ndarray) -> None:
        """Use the weights and state in `packed` from now on, without a copy, so that processes can share them."""
        self.steps, self.weights, self.momentum, self.squares = self._views(packed)

    def _views(self, packed: np.ndarray) -> tuple[np.ndarray, Tensor, Tensor, Tensor]:
        weights, momentum, squares = host_view(packed[self.steps.nbytes :].view(np.float32)).view(3, -1)
        return packed[: self.steps.nbytes].view(np.int64), weights, momentum, squares

    @torch.inference_mode()
    @flushing_denormals()
    def step(self, gradient: Tensor, touched: np.ndarray, lr: float) -> None:
        """Apply a gradient, which is clipped in place."""
        if (limit := self.config.max_grad_norm) is not None:
            gradient *= (limit / (torch.linalg.vector_norm(gradient) + 1e-6)).clamp(max=1)
        self.steps += touched
        if self.config.demonstrations is not None and (share := self.steps.max() / CLONE_RAMP_UPDATES) < 1:
            of_critic = np.array([each.name.startswith(_CRITIC) for each in self.slices])
            self._apply(gradient, touched & ~of_critic, lr * float(share))
            touched = touched & of_critic
        self._apply(gradient, touched, lr)

    def _apply(self, gradient: Tensor, touched: np.ndarray, lr: float) -> None:
        spans, matrices = self._groups(touched)
        for span, step in spans:
            match self.config.optimizer:
                case "sgd":
                    self.weights[span].sub_(gradient[span], alpha=lr)
                case "rmsprop":
                    self._rmsprop(span, gradient[span], lr)
                case _:
                    self._adam(span, gradient[span], lr, step)
        for group in matrices:
            self._muon(group, gradient, lr)

    def _groups(self, touched: np.ndarray) -> tuple[list[tuple[slice, int]], list[list[ParameterSlice]]]:
        """Parameters that one call can step, since the cost of a small tensor is all overhead.

        A group is either neighbours with equal step counts, or Muon's matrices of one shape.
        """
        spans: list[tuple[slice, int]] = []
        matrices: dict[tuple[int, ...], list[ParameterSlice]] = {}
        for parameter, step in compress(zip(self.slices, self.steps.tolist(), strict=True), touched):
            if self.config.optimizer == "muon" and parameter.is_hidden_matrix:
                matrices.setdefault(parameter.shape, []).append(parameter)
            elif spans and spans[-1][0].stop == parameter.span.start and spans[-1][1] == step:
                spans[-1] = slice(spans[-1][0].start, parameter.span.stop), step
            else:
                spans.append((parameter.span, step))
        return spans, list(matrices.values())

    def _rmsprop(self, span: slice, gradient: Tensor, lr: float) -> None:
        squares = self.squares[span].mul_(RMSPROP_DECAY).addcmul_(gradient, gradient, value=1 - RMSPROP_DECAY)
        self.weights[span].addcdiv_(gradient, (squares + self.config.optimizer_epsilon).sqrt_(), value=-lr)

    def _adam(self, span: slice, gradient: Tensor, lr: float, step: int) -> None:
        first, second = ADAM_BETAS
        momentum = self.momentum[span].lerp_(gradient, 1 - first)
        squares = self.squares[span].mul_(second).addcmul_(gradient, gradient, value=1 - second)
        correction = math.sqrt(1 - second**step)
        denominator = squares.sqrt().add_(self.config.optimizer_epsilon * correction)
        self.weights[span].addcdiv_(momentum, denominator, value=-lr * correction / (1 - first**step))

    def _muon(self, slices: list[ParameterSlice], gradient: Tensor, lr: float) -> None:
        rows, columns = slices[0].shape[0], math.prod(slices[0].shape[1:])
        nesterov = gradient.new_empty(len(slices), rows * columns)
        for index, parameter in enumerate(slices):
            own = gradient[parameter.span]
            momentum = self.momentum[parameter.span].lerp_(own, 1 - MUON_MOMENTUM)
            torch.lerp(own, momentum, MUON_MOMENTUM, out=nesterov[index])
        directions = orthogonalize(nesterov.view(-1, rows, columns), self._bfloat16).flatten(1)
        muon_lr = lr * self.config.muon_lr_ratio * math.sqrt(max(1, rows / max(columns, MUON_MIN_INPUTS)))
        kept = 1 - lr * self.config.muon_weight_decay
        for index, parameter in enumerate(slices):
            self.weights[parameter.span].mul_(kept).sub_(directions[index], alpha=muon_lr)
