"""From the `env` setting to a recipe that any process can build envs from. Resolving builds none."""

import copy
import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from ray_a3c.config import Config
from ray_a3c.envs import atari
from ray_a3c.envs.context import EnvContext, building
from ray_a3c.errors import ConfigError, did_you_mean
from ray_a3c.import_paths import NO_PATH, import_user_module, load_callable


@dataclass(frozen=True)
class EnvSource:
    """Holds the spec or callable itself, so that an env known only to the user's script reaches workers."""

    maker: EnvSpec | Callable[..., Any]
    kwargs: dict[str, Any]
    wrappers: tuple[Callable[..., Any], ...]
    is_atari: bool = False

    @property
    def is_vectorised(self) -> bool:
        """Whether one call can step a whole batch. Wrappers need single envs."""
        if self.wrappers or not isinstance(self.maker, EnvSpec):
            return False
        return self.is_atari or (self.maker.vector_entry_point is not None and not self.maker.additional_wrappers)

    @property
    def frames_per_step(self) -> int:
        return self.kwargs["frameskip"] if self.is_atari else 1

    def make(self, context: EnvContext, render_mode: str | None = None) -> gym.Env:
        kwargs = copy.deepcopy(self.kwargs)
        maker = self.maker.entry_point if isinstance(self.maker, EnvSpec) else self.maker
        if render_mode and not _misfit(maker, {"render_mode": render_mode}, partly=True):
            kwargs["render_mode"] = render_mode
        with building(context):
            env: gym.Env
            if self.is_atari:
                env = atari.AtariGame(self.kwargs, render_mode)
            elif isinstance(self.maker, EnvSpec):
                env = gym.make(self.maker, disable_env_checker=True, **kwargs)
            else:
                env = self.maker(**kwargs)
            for wrapper in self.wrappers:
                env = wrapper(env)
        for needed in ("observation_space", "action_space", "reset", "step"):
            if not hasattr(env, needed):
                raise ConfigError(f"the env, a {type(env).__name__}, is no Gymnasium env: it has no {needed}.")
        return env

    def make_vector(self, context: EnvContext, count: int) -> gym.vector.VectorEnv:
        if self.is_atari:
            return atari.make_emulators(self.kwargs, count)
        assert isinstance(self.maker, EnvSpec)
        with building(context):
            return gym.make_vec(self.maker, count, "vector_entry_point", **copy.deepcopy(self.kwargs))


def resolve_env(config: Config) -> EnvSource:
    wrappers = tuple(load_callable(wrapper, "wrappers") for wrapper in config.wrappers)
    maker = config.env if callable(config.env) else _find(config.env)
    if not isinstance(maker, EnvSpec):
        _check_kwargs(maker, config.env_kwargs)
    elif atari.is_atari(maker):
        options = atari.emulator_options(maker, config.env_kwargs, config.frame_size)
        return EnvSource(maker, options, wrappers, is_atari=True)
    else:
        maker = dataclasses.replace(
            maker, entry_point=_load(maker.entry_point), vector_entry_point=_load(maker.vector_entry_point)
        )
        if callable(maker.entry_point):
            own = {key: value for key, value in config.env_kwargs.items() if key != "max_episode_steps"}
            _check_kwargs(maker.entry_point, {**maker.kwargs, **own})
    return EnvSource(maker, config.env_kwargs, wrappers)


def _find(name: str) -> EnvSpec | Callable[..., Any]:
    if name.startswith(NO_PATH):
        return load_callable(name, "env")
    module, _, env_id = name.strip().rpartition(":")
    if module:
        import_user_module(module, "env")
    if env_id in gym.registry:
        return gym.registry[env_id]
    if module and all(part.isidentifier() for part in env_id.split(".")):
        return load_callable(name, "env")
    if games := atari.atari_ids_like(env_id):
        raise ConfigError(f"unknown env '{env_id}'. Use {' or '.join(games)}.")
    hint = did_you_mean(env_id, gym.registry) or " For an env of your own, write module:Id or module:callable."
    raise ConfigError(f"unknown env '{env_id}'.{hint}")


def _load(entry_point: Any) -> Any:
    return None if entry_point is None else load_callable(entry_point, "env")


def _check_kwargs(maker: Callable[..., Any], kwargs: dict[str, Any]) -> None:
    if problem := _misfit(maker, kwargs):
        raise ConfigError(f"env_kwargs do not fit {getattr(maker, '__name__', 'the env')}: {problem}.")


def _misfit(maker: Any, kwargs: dict[str, Any], partly: bool = False) -> str | None:
    if not callable(maker):
        return None
    try:
        signature = inspect.signature(maker)
        (signature.bind_partial if partly else signature.bind)(**kwargs)
    except TypeError as error:
        return str(error)
    except ValueError:
        pass  # compiled code need not have a signature
    return None
