"""Judging the user's module by what it does: one result for one input, from weights that a checkpoint holds."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor, nn

from ray_a3c.envs.isolation import global_generators
from ray_a3c.envs.spaces import Leaf, leaves
from ray_a3c.errors import ConfigError
from ray_a3c.models.parts.encoders import UserEncoder
from ray_a3c.models.policy_set import Model, build_model, networks_of
from ray_a3c.models.spec import NetworkSpec

ROWS = 4
RANDOM_REPEATS = 30
"""A module that draws random numbers is called so often, in case they seldom change its result."""
_WHY = "so gradients would not be those of the policy that acted"


@torch.no_grad()
def check_users_module(model: Model, spec: NetworkSpec, warm_weights: Mapping[str, np.ndarray] | None) -> None:
    """Refuse a module that cannot be trained or saved rightly."""
    if isinstance(spec.model, str):
        return
    saved = copy.deepcopy(model.state_dict())
    for name, tensor in saved.items():  # workers get only the floats, and build the rest themselves
        if not tensor.is_floating_point() and not np.array_equal((warm_weights or {}).get(name, tensor), tensor):
            raise ConfigError(f"warm_start: the source has other values in '{name}'. Give this run the source's seed.")
    for index, network in enumerate(networks_of(model)):
        encoder = network.encoder
        assert isinstance(encoder, UserEncoder)
        with global_generators(0):
            observed = leaves(network.spaces.observation, "observation")
            inputs = network.prepare([torch.from_numpy(_samples(leaf)) for leaf in observed])
            result = _repeatable_result(encoder, inputs)
            _require_rows_apart(encoder, inputs, result)
            if not (hidden := dict(_unregistered(encoder.module))):
                continue
            twin = build_model(replace(spec, seed=spec.seed + 1))  # it has the same constants, but no other weights
            twin.load_state_dict(saved)
            if any(hidden.values()) or not _is_close(_result(networks_of(twin)[index].encoder, inputs), result):
                raise ConfigError(
                    f"model: it has weights that are not registered{_among(list(hidden))}, so they would be neither "
                    "trained nor saved. Use nn.ModuleDict, nn.ModuleList, nn.Parameter or register_buffer."
                )
    model.load_state_dict(saved)


def _repeatable_result(encoder: UserEncoder, inputs: list[Tensor]) -> Tensor:
    buffers = {name: buffer.clone() for name, buffer in encoder.module.named_buffers()}
    generator = torch.get_rng_state()
    first = _result(encoder, inputs)
    draws = not torch.equal(generator, torch.get_rng_state())
    for _ in range(RANDOM_REPEATS if draws else 2):
        _result(encoder, [part[ROWS // 2 :] for part in inputs])
        if not torch.allclose(_result(encoder, inputs), first, rtol=0, atol=0, equal_nan=True):
            now = dict(encoder.module.named_buffers())
            if changed := [name for name in now if name not in buffers or not torch.equal(now[name], buffers[name])]:
                cause = f"a buffer changes as it is called{_among(changed)}"
            elif draws:
                cause = f"it is random{_among(_layers(encoder, _drops_out))}, as with dropout"
            else:
                cause = "it is random, or keeps state from one call to the next"
            raise ConfigError(
                f"model: it gives two results for one input, {_WHY}: {cause}. Put that part in eval() mode in the "
                "factory, or leave it out. For memory, use the setting recurrent."
            )
    return first


def _require_rows_apart(encoder: UserEncoder, inputs: list[Tensor], result: Tensor) -> None:
    for rows in (slice(ROWS // 2, None), slice(1)):
        if not _is_close(_result(encoder, [part[rows] for part in inputs]), result[rows]):
            layers = _layers(encoder, lambda layer: isinstance(layer, nn.modules.batchnorm._BatchNorm))
            raise ConfigError(
                f"model: its result for an observation depends on the rest of the batch{_among(layers)}, {_WHY}. "
                "In place of BatchNorm use LayerNorm, GroupNorm or eval() mode, and give attention batch_first=True."
            )


def _result(encoder: nn.Module, inputs: list[Tensor]) -> Tensor:
    try:
        result = encoder(inputs)
        return torch.cat(result if isinstance(result, tuple) else [result], dim=1)
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        raise ConfigError(f"model: it fails on a batch of {len(inputs[0])} observation(s): {problem}") from error


def _is_close(found: Tensor, expected: Tensor) -> bool:
    tolerance = 1e-4 * expected.nan_to_num(0, 0, 0).abs().max().item() + 1e-6
    return found.shape == expected.shape and torch.allclose(found, expected, rtol=0, atol=tolerance, equal_nan=True)


def _samples(leaf: Leaf) -> np.ndarray:
    """Observations of the space, [ROWS, ...], which are near 0 where its bounds are far."""
    space = copy.deepcopy(leaf.space)
    if isinstance(space, Box) and leaf.dtype != np.uint8:
        low, high = (np.clip(end, space.low.astype(float), space.high.astype(float)) for end in (-3.0, 3.0))
        values = np.random.uniform(low, np.minimum(np.maximum(high, low + 3), space.high), (ROWS, *leaf.shape))
        return (values if leaf.dtype.kind == "f" else values.round()).astype(leaf.dtype)
    space.seed(0)
    return np.array([space.sample() for _ in range(ROWS)], leaf.dtype)


def _unregistered(module: nn.Module) -> Iterator[tuple[str, bool]]:
    """The attributes that hold arrays which no checkpoint would, and whether any is meant to be trained."""
    known = {id(tensor) for tensor in module.state_dict(keep_vars=True).values()}
    for prefix, layer in module.named_modules():
        for name, value in (vars(layer) | {"forward": type(layer).forward}).items():
            if arrays := [each for each in _arrays(value) if id(each) not in known]:
                yield f"{prefix}.{name}".lstrip("."), any(_is_trainable(each) for each in arrays)


def _is_trainable(array: Tensor | np.ndarray) -> bool:
    return isinstance(array, Tensor) and array.requires_grad and array.is_leaf


def _arrays(value: Any, depth: int = 4) -> Iterator[Tensor | np.ndarray]:
    """What a value holds, in containers, in an object's attributes or in a closure."""
    if isinstance(value, Tensor | np.ndarray):
        yield value
    elif isinstance(value, nn.Module):
        yield from value.parameters()
    elif depth and not isinstance(value, Space | type | ModuleType):
        if isinstance(value, FunctionType):
            value = inspect.getclosurevars(value).nonlocals
        parts = value if isinstance(value, dict | list | tuple) else getattr(value, "__dict__", ())
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from _arrays(part, depth - 1)


def _drops_out(layer: nn.Module) -> bool:
    rate = layer.p if isinstance(layer, nn.modules.dropout._DropoutNd) else getattr(layer, "dropout", 0)
    return layer.training and isinstance(rate, int | float) and rate > 0


def _layers(encoder: UserEncoder, is_suspect: Callable[[nn.Module], bool]) -> list[str]:
    suspects = [(name, layer) for name, layer in encoder.module.named_modules() if is_suspect(layer)]
    return [f"layer '{name}', a {type(layer).__name__}" for name, layer in suspects]


def _among(names: list[str]) -> str:
    return f" ({'; '.join(names[:5])})" if names else ""
