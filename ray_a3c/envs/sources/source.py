"""Resolves the `env` setting to a factory that any process can call. Resolving builds no env."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from ray_a3c.config import Config
from ray_a3c.config.import_paths import NO_PATH, import_user_module, load_callable
from ray_a3c.envs.context import EnvContext, building
from ray_a3c.envs.findings import Findings
from ray_a3c.envs.layers import is_multi_agent, is_vector, lost_statistics
from ray_a3c.envs.sources import atari
from ray_a3c.envs.sources.first_row import FirstRow
from ray_a3c.envs.sources.pettingzoo_ids import find_pettingzoo, pettingzoo_ids
from ray_a3c.envs.vectors import as_gymnasium, is_envpool_code
from ray_a3c.errors import ConfigError, did_you_mean


@dataclass(frozen=True)
class EnvSource:
    """Holds the spec or callable itself, so that an env known only to the user's script reaches workers."""

    maker: EnvSpec | Callable[..., Any]
    kwargs: dict[str, Any]
    wrappers: tuple[Callable[..., Any], ...]
    strict: bool = True
    is_atari: bool = False
    policies: dict[str, list[str]] = field(default_factory=dict)
    central_critic: bool = False

    @property
    def is_vectorised(self) -> bool:
        """Whether an id is built as a vector env. Wrappers take single envs, if the id has them."""
        if not isinstance(self.maker, EnvSpec):
            return False
        if self.is_atari:
            return not self.wrappers and not atari.needs_own_emulator(self.kwargs)
        if self.maker.entry_point is None:
            return True
        return self.maker.vector_entry_point is not None and not self.maker.additional_wrappers and not self.wrappers

    @property
    def takes_count(self) -> bool:
        """Whether what is built depends on the number of rows that is asked for."""
        return self.is_vectorised or "num_envs" in _batch_arguments(self.maker, self.kwargs)

    @property
    def frames_per_step(self) -> int:
        return atari.mean_frame_skip(self.kwargs["frameskip"]) if self.is_atari else 1

    def build(self, context: EnvContext, count: int, findings: Findings) -> Any:
        """Build what training steps: one env, or a vector env, with `count` rows if its size can be chosen."""
        return self._construct(context, count, self.is_vectorised, None, findings)

    def make(self, context: EnvContext, render_mode: str | None = None) -> gym.Env:
        """Build one env for evaluation. If there is only a vector form, that is its first row."""
        vector_only = isinstance(self.maker, EnvSpec) and self.maker.entry_point is None

        def construct(seed: int) -> Any:
            return self._construct(dataclasses.replace(context, seed=seed), 1, vector_only, render_mode, findings)

        findings = Findings(self.strict)
        env = construct(context.seed)
        return FirstRow(env, construct, findings) if is_vector(env) else env

    def _construct(
        self, context: EnvContext, count: int, vectorised: bool, render_mode: str | None, findings: Findings
    ) -> Any:
        kwargs = copy.deepcopy(self.kwargs)
        maker: Any = self.maker
        if isinstance(maker, EnvSpec):
            maker = maker.vector_entry_point if vectorised else maker.entry_point
        if render_mode and not _signature_error(maker, {"render_mode": render_mode}, partial=True):
            kwargs["render_mode"] = render_mode
        env: Any
        with building(context):
            if self.is_atari and vectorised:
                env = atari.make_emulators(self.kwargs, count)
            elif self.is_atari:
                env = atari.make_game(self.kwargs, render_mode)
            elif not isinstance(self.maker, EnvSpec):
                given = {"num_envs": count, "seed": context.seed}
                env = self.maker(**kwargs, **{name: given[name] for name in _batch_arguments(self.maker, kwargs)})
            elif vectorised:
                env = gym.make_vec(self.maker, count, "vector_entry_point", **kwargs)
            else:
                env = gym.make(self.maker, disable_env_checker=True, **kwargs)
            for wrapper in self.wrappers:
                env = _wrapped(env, wrapper)
        try:
            for problem in (*self._lost_wrappers(), *lost_statistics(env)):
                findings.refuse(problem)
            if is_vector(env):
                return as_gymnasium(env, context.seed, findings)
        except ConfigError:
            env.close()
            raise
        for needed in () if vectorised else ("observation_space", "action_space", "reset", "step"):
            if not hasattr(env, needed):
                raise ConfigError(f"the env, a {type(env).__name__}, is no Gymnasium env: it has no {needed}.")
        return env

    def _lost_wrappers(self) -> Iterator[str]:
        for wrapper in getattr(self.maker, "additional_wrappers", ()) if self.is_atari else ():
            yield (
                f"Atari's preprocessing would take the place of the id's own wrapper {wrapper.name}. To keep that, "
                "give a callable that returns gymnasium.make of the id."
            )


def resolve_env(config: Config) -> EnvSource:
    wrappers = tuple(load_callable(wrapper, "wrappers") for wrapper in config.wrappers)
    for wrapper in wrappers:
        if problem := _signature_error(wrapper, {}, None):
            raise ConfigError(
                f"wrappers: {_name(wrapper)} is called with the env alone, but is {problem}. Give a function of the "
                "env that passes the others."
            )
    maker = config.env if callable(config.env) else _find(config.env)
    if not isinstance(maker, EnvSpec):
        _check_kwargs(maker, {**dict.fromkeys(_batch_arguments(maker, config.env_kwargs)), **config.env_kwargs})
    elif atari.is_atari(maker, config.env_kwargs):
        options = atari.emulator_options(maker, config.env_kwargs, config.frame_size)
        return EnvSource(maker, options, wrappers, config.strict_env, is_atari=True)
    else:
        maker = dataclasses.replace(
            maker, entry_point=_load(maker.entry_point), vector_entry_point=_load(maker.vector_entry_point)
        )
        if callable(maker.entry_point):
            own = {key: value for key, value in config.env_kwargs.items() if key != "max_episode_steps"}
            _check_kwargs(maker.entry_point, {**maker.kwargs, **own})
    return EnvSource(
        maker, config.env_kwargs, wrappers, config.strict_env, False, config.policies, config.central_critic
    )


def takes_argument(env: str | Callable[..., Any], name: str) -> bool:
    maker = env if callable(env) else _find(env)
    if isinstance(maker, EnvSpec):
        return name == "max_episode_steps" or not _signature_error(_load(maker.entry_point), {name: 0}, partial=True)
    return not _signature_error(maker, {name: 0}, partial=True)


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
    if maker := find_pettingzoo(env_id):
        return maker
    if games := atari.atari_ids_like(env_id):
        raise ConfigError(f"unknown env '{env_id}'. Use {' or '.join(games)}.")
    hint = did_you_mean(env_id, [*gym.registry, *pettingzoo_ids(env_id)])
    hint = hint or " For an env of your own, write module:Id or module:callable."
    raise ConfigError(f"unknown env '{env_id}'.{hint}")


def _load(entry_point: Any) -> Any:
    return None if entry_point is None else load_callable(entry_point, "env")


def _check_kwargs(maker: Callable[..., Any], kwargs: dict[str, Any]) -> None:
    if problem := _signature_error(maker, kwargs):
        raise ConfigError(f"env_kwargs do not fit {_name(maker)}: {problem}.")


def _name(maker: Callable[..., Any]) -> str:
    return getattr(getattr(maker, "func", maker), "__name__", "the env")


def _signature_error(maker: Any, kwargs: dict[str, Any], *arguments: Any, partial: bool = False) -> str | None:
    if not callable(maker):
        return None
    try:
        signature = inspect.signature(maker)
        (signature.bind_partial if partial else signature.bind)(*arguments, **kwargs)
    except TypeError as error:
        return str(error)
    except ValueError:
        pass  # compiled code need not have a signature
    return None


def _batch_arguments(maker: Any, kwargs: dict[str, Any]) -> list[str]:
    """Which of `num_envs` and `seed` a callable for vector envs takes, and the user has not given."""
    if isinstance(maker, EnvSpec) or (inspect.isclass(maker) and issubclass(maker, gym.Env)):
        return []
    names: Any = ("num_envs", "seed")  # EnvPool's own functions take them as **kwargs
    if not is_envpool_code(getattr(maker, "func", maker)):
        try:
            names = inspect.signature(maker).parameters
        except ValueError:
            return []
    given = {**getattr(maker, "keywords", {}), **kwargs}
    return [name for name in ("num_envs", "seed") if "num_envs" in names and name in names and name not in given]


def _wrapped(env: Any, wrapper: Callable[..., Any]) -> Any:
    if is_vector(env) and inspect.isclass(wrapper) and issubclass(wrapper, gym.Wrapper):
        raise ConfigError(
            f"wrappers: {wrapper.__name__} wraps one env, but this is a vector env. Use a wrapper from "
            "gymnasium.wrappers.vector, or wrap each env inside the callable."
        )
    if is_multi_agent(env) and inspect.isclass(wrapper) and issubclass(wrapper, gym.Wrapper):
        raise ConfigError(f"wrappers: {wrapper.__name__} wraps a Gymnasium env, but this is a PettingZoo env.")
    return wrapper(env)
