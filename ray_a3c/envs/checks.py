"""Reading what an env returned, and saying exactly what is wrong when it breaks Gymnasium's API."""

import zlib
from collections.abc import Iterator, Mapping
from operator import length_hint
from typing import Any

import numpy as np
from gymnasium import Env, Space
from gymnasium.spaces import Dict, Tuple

from ray_a3c.envs.findings import Findings
from ray_a3c.envs.spaces import Leaf, categories, leaves
from ray_a3c.errors import ConfigError

MAX_INFO_NUMBERS = 64
MAX_INFO_NAME = 1000
MAX_INFO_DEPTH = 8
LARGEST_FLOAT = float(np.finfo(np.float32).max)
_FLAG = (bool, np.bool_)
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


def step_env(env: Env, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
    """Step the env, and return the reward and the flags as plain Python values."""
    try:
        observation, reward, terminated, truncated, info = env.step(action)
    except ValueError as error:  # raised on this line, or on the same line of a wrapper
        if "(expected 5, got 4)" in str(error):
            raise ConfigError(
                "the env's step returned 4 values, not (observation, reward, terminated, truncated, info). " + _OLD_API
            ) from error
        raise
    return observation, *read_outcome(reward, terminated, truncated, info)


def read_outcome(reward: Any, terminated: Any, truncated: Any, info: Any) -> tuple[float, bool, bool, Any]:
    if not isinstance(reward, float):
        reward = float(reward if isinstance(reward, int) else read_rewards(reward, 1)[0])
    if not isinstance(terminated, _FLAG):
        terminated = read_flags(terminated, 1, "terminated")[0]
    if not isinstance(truncated, _FLAG):
        truncated = read_flags(truncated, 1, "truncated")[0]
    if not isinstance(info, dict | Mapping):
        raise BadOutput(f"info is a {type(info).__name__}, not a dict")
    return reward, bool(terminated), bool(truncated), info


def as_array(value: Any) -> np.ndarray:
    """Convert to numpy, also from a tensor that needs a gradient, lies on a GPU, or has a dtype that numpy lacks."""
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    return np.asarray(value)


def read_rewards(value: Any, count: int) -> np.ndarray:
    """Read rewards as floats, [count]. The array may be the env's own."""
    rewards = _one_each(value, count, "reward")
    return rewards if rewards.dtype.char in "fd" else rewards.astype(np.float64)


def read_flags(value: Any, count: int, name: str) -> np.ndarray:
    """Read flags into a new boolean array, [count]."""
    return _one_each(False if value is None else value, count, name).astype(bool)


def _one_each(value: Any, count: int, name: str) -> np.ndarray:
    array = _numbers(value, name)
    if array.shape == (count,):
        return array
    if array.size != count and array.ndim:
        raise BadOutput(f"{name} has shape {array.shape}, but must be one value for each of {count} env(s)")
    return np.resize(array, count)


def _numbers(value: Any, name: str) -> np.ndarray:
    try:
        array = as_array(value)
        if array.dtype.kind in "biuf":
            return array
        if array.dtype == object:  # such as Decimal, or an integer beyond 64 bits
            return np.array([float(item) for item in array.flat]).reshape(array.shape)
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadOutput(f"{name} must hold real numbers, not {repr(value)[:100]}")


def lost_readings(space: Space, observation: Any) -> Iterator[str]:
    """The problem with each part of an observation that its space would drop, or round beyond recognition."""
    yield from _undeclared_parts(space, observation)
    for leaf in leaves(space, "observation"):
        if leaf.dtype == np.float32:
            exact = _numbers(leaf.pick(observation), leaf.name).astype(float)
            if (rounded := (np.abs(exact - exact.astype(np.float32)) > 0.5) & (np.abs(exact) < 1e19)).any():
                yield (
                    f"{leaf.name} holds {exact[rounded][0]:,.0f}, whose last digits float32 cannot hold. Give its "
                    "space the dtype float64, or subtract an offset."
                )


def _undeclared_parts(space: Space, observation: Any, name: str = "observation") -> Iterator[str]:
    if isinstance(space, Dict | Tuple) and isinstance(observation, Mapping | tuple | list):
        declared: Any = space.spaces if isinstance(space, Dict) else dict(enumerate(space.spaces))
        for key, part in observation.items() if isinstance(observation, Mapping) else enumerate(observation):
            if key in declared:
                yield from _undeclared_parts(declared[key], part, f"{name}[{key!r}]")
            else:
                yield (
                    f"{name}[{key!r}] is not in the env's observation space, so the policy would not see it. "
                    "Declare it, or drop it."
                )


class ObservationReader:
    """Copies observations into one array for each leaf, [B, ...], and checks them."""

    def __init__(self, space: Space, root: str = "observation", findings: Findings | None = None) -> None:
        """`findings` hear of a part that the space lacks, which may appear at any step."""
        self._space, self._findings = space, findings
        self._parts = len(space) if findings and isinstance(space, Dict | Tuple) else 0
        self.leaves = leaves(space, root)
        self._layout = [(leaf, leaf.shape, leaf.dtype) for leaf in self.leaves]
        self._ranges = [np.array(categories(leaf.space)).T for leaf in self.leaves]
        self._can_be_wrong = any(leaf.dtype.kind == "f" or categories(leaf.space) for leaf in self.leaves)

    def empty(self, count: int) -> list[np.ndarray]:
        return [np.zeros((count, *shape), dtype) for _, shape, dtype in self._layout]

    def write(self, batch: list[np.ndarray], row: int, observation: Any) -> None:
        for (leaf, shape, dtype), array in zip(self._layout, batch, strict=True):
            array[row] = self._pick(leaf, observation, shape, dtype)
        self._count_parts(observation)

    def read_batch(self, observations: Any, count: int) -> list[np.ndarray]:
        batch = [self._pick(leaf, observations, (count, *shape), dtype).copy() for leaf, shape, dtype in self._layout]
        self._count_parts(observations)
        return batch

    def read_one(self, observation: Any) -> list[np.ndarray]:
        """Read and check one observation, as a batch of one."""
        batch = [self._pick(leaf, observation, shape, dtype)[None].copy() for leaf, shape, dtype in self._layout]
        self._count_parts(observation)
        for problem in self.problems(batch).values() if self._can_be_wrong else ():
            raise problem
        return batch

    def problems(self, batch: list[np.ndarray]) -> dict[int, BadOutput]:
        """The rows that hold a value that is not finite, or a category that does not exist."""
        found = {}
        for leaf, ranges, array in zip(self.leaves, self._ranges, batch, strict=True):
            if array.dtype.kind == "f":
                good, problem = np.abs(array) <= LARGEST_FLOAT, "is not finite, or too large for float32"
            elif ranges.size:
                offsets = array.reshape(len(array), -1) - ranges[0]
                good, problem = (offsets >= 0) & (offsets < ranges[1]), "is outside its space"
            else:
                continue
            if not good.all():
                for row in np.flatnonzero(~good.reshape(len(array), -1).all(axis=1)):
                    found[int(row)] = BadOutput(f"{leaf.name} {problem}")
        return found

    def _count_parts(self, observation: Any) -> None:
        if self._findings and self._parts and length_hint(observation) > self._parts:
            for problem in _undeclared_parts(self._space, observation):
                self._findings.refuse(problem)

    @staticmethod
    def _pick(leaf: Leaf, observation: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        try:
            value = leaf.pick(observation)
        except (KeyError, IndexError, TypeError):
            raise BadOutput(f"{leaf.name} is missing") from None
        if type(value) is not np.ndarray or value.dtype != dtype:
            value = _cast(_numbers(value, leaf.name), dtype, leaf.name)
        if value.shape != shape:
            raise BadOutput(f"{leaf.name} has shape {value.shape}, but its space says {shape}")
        return value


@np.errstate(all="ignore")
def _cast(value: np.ndarray, dtype: np.dtype, name: str) -> np.ndarray:
    """Cast to `dtype`, and refuse to change an integer. A float that overflows becomes infinite."""
    cast = value.astype(dtype, copy=False)
    if dtype.kind != "f" and cast is not value and (changed := cast != value).any():
        raise BadOutput(
            f"{name} holds {value[changed][0]}, which its space's dtype, {dtype}, cannot hold. "
            "Give the space a dtype that can, such as float32"
        )
    return cast


def info_numbers(info: Mapping[Any, Any], limit: int | None = MAX_INFO_NUMBERS) -> dict[str, float]:
    """The finite numbers and truth values of an `info`, outer ones first. A nested one is named `outer/inner`."""
    numbers: dict[str, float] = {}
    level = [("", info)]
    for _ in range(MAX_INFO_DEPTH):
        entries = [(f"{prefix}{key}", value) for prefix, mapping in level for key, value in mapping.items()]
        level = [(f"{name}/", value) for name, value in entries if isinstance(value, Mapping)]
        for name, value in entries:
            if getattr(value, "shape", None) in ((), (1,)) and hasattr(value, "item"):
                value = value.item()
            if isinstance(value, int | float) and -1e300 < value < 1e300:
                numbers.setdefault(writable(name), float(value))
        if not level:
            break
    return dict(list(numbers.items())[:limit])


def writable(name: str) -> str:
    """A name that every file format can hold. A checksum keeps long names apart."""
    encoded = name.encode(errors="backslashreplace").replace(b"\0", b"\\0")
    name = encoded.decode()
    return name if len(name) <= MAX_INFO_NAME else f"{name[: MAX_INFO_NAME - 9]}~{zlib.crc32(encoded):08x}"
