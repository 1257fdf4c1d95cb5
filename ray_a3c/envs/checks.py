"""Reading what an env returned, and saying exactly what is wrong when it breaks Gymnasium's API."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Env, Space

from ray_a3c.envs.spaces import Leaf, categories, leaves
from ray_a3c.errors import ConfigError

MAX_INFO_NUMBERS = 64
_OLD_API = "That is the old Gym API. Update the env to Gymnasium's, or wrap it with the shimmy package."


class BadOutput(ValueError):
    """An env gave a value that cannot be trained on."""


def reset_env(env: Env, seed: int | None) -> tuple[Any, dict[str, Any]]:
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if "unexpected keyword argument 'seed'" in str(error) or "argument 'options'" in str(error):
            raise ConfigError(f"the env's reset must take seed and options. {_OLD_API}") from error
        raise
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise ConfigError(f"the env's reset must return (observation, info). {_OLD_API}")
    return result


def step_env(env: Env, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
    try:
        observation, reward, terminated, truncated, info = env.step(action)
    except ValueError as error:  # raised on this line, or on the same line of a wrapper
        if "(expected 5, got 4)" in str(error):
            raise ConfigError(
                "the env's step returned 4 values, not (observation, reward, terminated, truncated, info). " + _OLD_API
            ) from error
        raise
    return observation, reward, terminated, truncated, info


class ObservationReader:
    """Copies observations into one array for each leaf, [B, ...], and checks them."""

    def __init__(self, space: Space) -> None:
        self.leaves = leaves(space, "observation")
        self._shapes = [leaf.shape for leaf in self.leaves]
        self._dtypes = [leaf.dtype for leaf in self.leaves]
        self._ranges = [np.array(categories(leaf.space)).T for leaf in self.leaves]

    def empty(self, count: int) -> list[np.ndarray]:
        return [np.zeros((count, *shape), dtype) for shape, dtype in zip(self._shapes, self._dtypes, strict=True)]

    def write(self, batch: list[np.ndarray], row: int, observation: Any) -> None:
        for leaf, shape, array in zip(self.leaves, self._shapes, batch, strict=True):
            array[row] = self._pick(leaf, observation, shape)

    def read_batch(self, observations: Any, count: int) -> list[np.ndarray]:
        return [
            np.array(self._pick(leaf, observations, (count, *shape)), dtype, order="C")
            for leaf, shape, dtype in zip(self.leaves, self._shapes, self._dtypes, strict=True)
        ]

    def read_one(self, observation: Any) -> list[np.ndarray]:
        """A checked batch of one."""
        batch = self.empty(1)
        self.write(batch, 0, observation)
        for problem in self.problems(batch).values():
            raise problem
        return batch

    def problems(self, batch: list[np.ndarray]) -> dict[int, BadOutput]:
        """The rows that hold a value that is not finite, or a category that does not exist."""
        found = {}
        for leaf, ranges, array in zip(self.leaves, self._ranges, batch, strict=True):
            if array.dtype.kind == "f":
                good, problem = np.isfinite(array), "is not finite"
            elif ranges.size:
                offsets = array.reshape(len(array), -1) - ranges[0]
                good, problem = (offsets >= 0) & (offsets < ranges[1]), "is outside its space"
            else:
                continue
            if not good.all():
                for row in np.flatnonzero(~good.reshape(len(array), -1).all(axis=1)):
                    found[int(row)] = BadOutput(f"{leaf.name} {problem}")
        return found

    @staticmethod
    def _pick(leaf: Leaf, observation: Any, shape: tuple[int, ...]) -> np.ndarray:
        try:
            value = np.asarray(leaf.pick(observation))
        except (KeyError, IndexError, TypeError):
            raise BadOutput(f"{leaf.name} is missing") from None
        if value.shape != shape:
            raise BadOutput(f"{leaf.name} has shape {value.shape}, but its space says {shape}")
        return value


class MaskReader:
    """Turns an action mask into one flat boolean array over every discrete choice, in leaf order."""

    def __init__(self, space: Space) -> None:
        self._leaves = [leaf for leaf in leaves(space, "action") if categories(leaf.space)]
        sizes = [size for leaf in self._leaves for _, size in categories(leaf.space)]
        self._starts = np.cumsum([0, *sizes])[:-1]
        self.size = sum(sizes)

    def read(self, mask: Any) -> np.ndarray:
        if not self.size:
            raise BadOutput("an action_mask needs Discrete or MultiDiscrete actions")
        nested = isinstance(mask, Mapping) or (isinstance(mask, tuple) and np.ndim(mask[0]) != 0)
        parts = [self._of_leaf(leaf, mask) for leaf in self._leaves] if nested else mask
        flat = _flatten(parts) != 0
        if flat.size != self.size:
            raise BadOutput(f"action_mask has {flat.size} entries, but the actions have {self.size} choices")
        if not np.logical_or.reduceat(flat, self._starts).all():
            raise BadOutput("action_mask allows no action, yet the episode goes on")
        return flat

    @staticmethod
    def _of_leaf(leaf: Leaf, mask: Any) -> Any:
        try:
            part = leaf.pick(mask)
        except (KeyError, IndexError, TypeError):
            part = None
        return np.ones(sum(size for _, size in categories(leaf.space))) if part is None else part


def _flatten(value: Any) -> np.ndarray:
    if isinstance(value, list | tuple) and value:
        return np.concatenate([_flatten(part) for part in value])
    return np.ravel(value)


def info_numbers(info: Mapping[Any, Any]) -> dict[str, float]:
    """The finite numbers and truth values at the top level of an `info`."""
    numbers = {
        str(key): float(value)
        for key, value in info.items()
        if isinstance(value, int | float | np.integer | np.floating | np.bool_) and -1e300 < value < 1e300
    }
    return dict(list(numbers.items())[:MAX_INFO_NUMBERS])
