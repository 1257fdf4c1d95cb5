"""Looking through an env's wrappers: for a method, a time limit, a shared instance, or running statistics."""

import contextlib
import copy
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Env, ObservationWrapper, RewardWrapper, Space
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from ray_a3c.errors import ConfigError

_STATISTICS = re.compile(r"(\b|_)rms\b|running_?(mean|std|var|stat)|welford|mean\b.*count\b|count\b.*mean\b", re.I)
_NORMALISES = re.compile(r"norm|scal|standardi|whiten|(\b|_)rms\b|RunningMeanStd", re.I)
_LOST_STATISTICS = (
    "the wrapper {} keeps running statistics of {} inside each env. They are in no checkpoint, so a resumed, "
    "evaluated or deployed policy gets other values than it trained on{}. Remove it, and use {}."
)
_LOST_OBSERVATIONS = _LOST_STATISTICS.format("{}", "observations", "", "normalize_observations")
_LOST_REWARDS = _LOST_STATISTICS.format("{}", "rewards", ", and no reported return is raw", "normalize_rewards")


def is_stable_baselines(env: Any) -> bool:
    return hasattr(env, "step_wait") and hasattr(env, "env_method")


def is_vector(env: Any) -> bool:
    return isinstance(env, VectorEnv) or is_stable_baselines(env)


def is_multi_agent(env: Any) -> bool:
    pettingzoo = sys.modules.get("pettingzoo")  # a single-agent run must not import it
    return pettingzoo is not None and isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv)


def layers(env: Any) -> Iterator[Any]:
    """The env and each one that it wraps, outermost first."""
    seen = set()
    while hasattr(env, "step") and id(env) not in seen:
        seen.add(id(env))
        yield env
        attributes = getattr(env, "__dict__", {})
        env = attributes.get("env", attributes.get("venv", attributes.get("aec_env")))


def members(env: Any) -> list[Any]:
    """The single envs that a vector env steps in this process, as `SyncVectorEnv` does."""
    for layer in filter(is_vector, layers(env)):
        inner = getattr(layer, "__dict__", {}).get("envs")
        if isinstance(inner, list | tuple) and all(isinstance(member, Env) for member in inner):
            return list(inner)
    return []


def find_method(env: Any, name: str) -> Callable[..., Any] | None:
    """The outermost method of that name. If a vector env's members have it, a function that lists their results."""
    for layer in layers(env):
        if callable(method := getattr(layer, name, None)):
            return method
    methods = [find_method(member, name) for member in members(env)]
    if methods and all(methods):
        return lambda *args: [method(*copy.deepcopy(args)) for method in methods if method]
    if (vector := _vector_whose_members_have(env, name)) is None:
        return None
    return partial(vector.call if isinstance(vector, AsyncVectorEnv) else vector.env_method, name)


def member_attribute(env: Any, name: str) -> Any:
    """That of a vector env's first member, which may be in another process, or None."""
    vector = _vector_whose_members_have(env, name)
    return None if vector is None else vector.get_attr(name)[0]


def _vector_whose_members_have(env: Any, name: str) -> Any:
    """The outermost layer that can ask its members for that attribute, or None."""
    for layer in layers(env):
        if isinstance(layer, AsyncVectorEnv) and all(layer.call("has_wrapper_attr", name)):
            return layer
        if is_stable_baselines(layer) and hasattr(layer, "has_attr") and layer.has_attr(name):
            return layer
    return None


def time_limit(env: Any) -> int | None:
    """The steps after which the env, or a wrapper, says that it ends an episode."""
    limits = [limit] if (limit := member_attribute(env, "_max_episode_steps")) else []
    for layer in (layer for single in (env, *members(env)[:1]) for layer in layers(single)):
        own = getattr(layer, "__dict__", {})
        agents = len(own.get("possible_agents") or [None])
        found = (own.get(name) for name in ("_max_episode_steps", "max_episode_steps", "max_steps", "max_cycles"))
        limits += [int(limit) * agents for limit in found if isinstance(limit, int | np.integer) and limit > 0]
    return min(limits, default=None)


def seed_spaces(env: Any, seed: int) -> None:
    """Seed the spaces of every layer. An env may draw from them, and no `reset` seeds them."""
    spaces: dict[int, Any] = {}
    for layer in (layer for single in (env, *members(env)) for layer in layers(single)):
        for name in ("observation_space", "action_space", "single_observation_space", "single_action_space"):
            found = getattr(layer, name, None)
            with contextlib.suppress(AttributeError, KeyError, TypeError):  # the game's own checks say what is wrong
                own = list(map(found, layer.possible_agents)) if callable(found) and is_multi_agent(layer) else [found]
                spaces |= {id(space): space for space in own if isinstance(space, Space)}
    seeds = np.random.default_rng([seed, 1]).integers(2**31, size=len(spaces))
    for space, space_seed in zip(spaces.values(), seeds.tolist(), strict=True):
        space.seed(space_seed)


def require_distinct(envs: list[Any]) -> None:
    singles = [single for env in envs for single in members(env) or [env]]
    seen = set()
    for layer in (layer for single in singles for layer in layers(single)):
        if id(layer) in seen:
            raise ConfigError(
                f"several envs are the same {type(layer).__name__} object, or wrap it, so their episodes would mix. "
                "The env callable must build a new instance at each call."
            )
        seen.add(id(layer))


def lost_statistics(env: Any) -> Iterator[str]:
    """The problem with each wrapper that normalises by running statistics, known by their attributes' names."""
    for single in (env, *members(env)[:1]):
        for wrapper in list(layers(single))[:-1]:
            name = type(wrapper).__name__
            attributes = vars(wrapper)
            words = " ".join(f"{key} {type(value).__name__}" for key, value in attributes.items())
            frozen = attributes.get("_update_running_mean") is False or attributes.get("training") is False
            transforms = isinstance(wrapper, ObservationWrapper | RewardWrapper) or _NORMALISES.search(
                f"{name} {words}"
            )
            if frozen or not (transforms and _STATISTICS.search(words)):
                continue
            of_rewards = bool(re.search("reward|return", name, re.I))
            if attributes.get("norm_obs", not of_rewards):  # Stable-Baselines3's VecNormalize says which it does
                yield _LOST_OBSERVATIONS.format(name)
            if attributes.get("norm_reward", of_rewards):
                yield _LOST_REWARDS.format(name)
    if not members(env) and member_attribute(env, "update_running_mean"):  # Gymnasium's own, in other processes
        if member_attribute(env, "obs_rms"):
            yield _LOST_OBSERVATIONS.format("NormalizeObservation")
        if member_attribute(env, "return_rms"):
            yield _LOST_REWARDS.format("NormalizeReward")
