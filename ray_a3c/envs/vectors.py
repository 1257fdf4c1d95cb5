"""Vector envs of other libraries as Gymnasium's, and reading one row of what a vector env gives."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from ray_a3c.envs.checks import BadOutput, read_flags
from ray_a3c.envs.findings import Findings
from ray_a3c.envs.layers import is_stable_baselines, layers
from ray_a3c.errors import ConfigError


class StableBaselinesVector(VectorEnv):
    """A Stable-Baselines3 `VecEnv`. Its `info` stays a list with a dict for each row."""

    def __init__(self, venv: Any) -> None:
        self.venv = venv
        self.num_envs = venv.num_envs
        self.metadata = {**getattr(venv, "metadata", {}), "autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = venv.observation_space
        self.single_action_space = venv.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self.venv.seed(seed)
        return self.venv.reset(), self._reset_infos()

    def step(self, actions: Any) -> Any:
        if isinstance(actions, dict | tuple):
            actions = [row_of(actions, row) for row in range(self.num_envs)]
        observations, rewards, dones, infos = self.venv.step(actions)
        ended = read_flags(dones, self.num_envs, "done")
        truncated = np.zeros(self.num_envs, bool)
        infos = list(infos)
        for row in np.flatnonzero(ended):
            final = dict(infos[row])
            truncated[row] = final.pop("TimeLimit.truncated", False)
            final_observation = final.pop("terminal_observation", None)
            infos[row] = {**self._reset_infos()[row], "final_obs": final_observation, "final_info": final}
        return observations, rewards, ended & ~truncated, truncated, infos

    def render(self) -> Any:
        return self.venv.get_images()

    def close_extras(self, **kwargs: Any) -> None:
        self.venv.close()

    def _reset_infos(self) -> list[dict[str, Any]]:
        *_, innermost = layers(self.venv)
        return list(getattr(innermost, "reset_infos", [{}] * self.num_envs))


class EnvPoolVector(VectorWrapper):
    """Keeps seeds from an EnvPool's `reset`. It takes its seed only when it is built, and would warn."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.autoreset_mode = AutoresetMode.NEXT_STEP

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self.env.reset(options=options)


def is_envpool_code(function_or_class: Any) -> bool:
    return any(
        str(getattr(owner, "__module__", "")).partition(".")[0] == "envpool"
        for owner in getattr(function_or_class, "__mro__", [function_or_class])
    )


def as_gymnasium(vector: Any, seed: int, findings: Findings) -> VectorEnv:
    if is_stable_baselines(vector):
        return StableBaselinesVector(vector)
    *_, innermost = layers(vector)
    if getattr(innermost, "metadata", None) is VectorEnv.metadata:  # what it wrote there must not reach other envs
        innermost.metadata = dict(VectorEnv.metadata)
        VectorEnv.metadata.clear()
    if not is_envpool_code(type(innermost)):
        return vector
    if innermost.is_async:
        raise ConfigError("EnvPool must step all its envs at once. Leave batch_size out.")
    if innermost.config["seed"] != seed:
        findings.refuse(
            "this EnvPool has one seed in every worker and every evaluation, so they would all play the same episodes. "
            "Build it with seed=env_context().seed."
        )
    return EnvPoolVector(vector)


def autoreset_mode(vector: VectorEnv, findings: Findings) -> AutoresetMode:
    """The env's autoreset mode. An attribute beats the metadata, which `SyncVectorEnv` may share with other envs."""
    for layer in layers(vector):
        if (mode := vars(layer).get("autoreset_mode")) is not None:
            return AutoresetMode(mode)
    if "autoreset_mode" not in vector.metadata:
        findings.refuse(
            "the vector env does not say when it resets a row, and a wrong guess would lose each episode's first step. "
            "Set its metadata['autoreset_mode'] to gymnasium.vector.AutoresetMode.SAME_STEP if the step that ends an "
            "episode gives the next one's first observation, and to NEXT_STEP if the step after does."
        )
    return AutoresetMode(vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def row_of(batch: Any, row: int) -> Any:
    """One row of a batched observation or action."""
    if isinstance(batch, Mapping):
        return {key: row_of(part, row) for key, part in batch.items()}
    return tuple(row_of(part, row) for part in batch) if isinstance(batch, tuple) else batch[row]


def info_of(info: Any, row: int, count: int) -> dict[str, Any]:
    """One env's part of a list of infos, or of a merged one, in which `_key` says which envs gave `key`."""
    if not isinstance(info, Mapping):
        return info[row] or {}
    own: dict[str, Any] = {}
    for key, value in info.items():
        if str(key).startswith("_") or (f"_{key}" in info and not info[f"_{key}"][row]):
            continue
        if isinstance(value, Mapping):
            own[key] = row_of(value, row) if key == "final_obs" else info_of(value, row, count)
        elif isinstance(value, tuple) and value and all(_has_rows(part, count) for part in value):
            own[key] = row_of(value, row)
        else:
            own[key] = value[row] if _has_rows(value, count) else value
    return own


def masks_by_row(method: Callable[[], Any] | None, count: int) -> list[Any]:
    masks = None if method is None else method()
    if masks is None:
        return [None] * count
    if isinstance(masks, Mapping):
        return [row_of(masks, row) for row in range(count)]
    if len(masks) != count:
        raise BadOutput(f"action_masks() gave {len(masks)} masks for {count} envs")
    return list(masks)


def _has_rows(value: Any, count: int) -> bool:
    return (isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0) and len(value) == count
