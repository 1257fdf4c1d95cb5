"""Every setting, in one flat class. A field is at once a YAML key, a flag and a Tune parameter."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ray_a3c.errors import ConfigError, did_you_mean

THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
"""Is 500.000 five hundred, or half a million? For a count, that is not to be guessed."""


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d[\d.]*([,' \u00a0\u202f][\d.]+)+", value.strip()):
        raise ValueError("should be written with a decimal point and no separators, as in 0.5 or 1e6")
    return value


def _whole_number(value: Any) -> Any:
    """Let 1e7 and "1e7" stand for 10000000."""
    if isinstance(_number(value), str):
        if THOUSANDS.fullmatch(value.strip()):
            raise ValueError("should be written with no separators, as in 1000 or 1e3")
        with contextlib.suppress(InvalidOperation):
            exact = Decimal(value)
            return exact if exact.adjusted() < 30 else value
    return value


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _path_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _patterns(value: Any) -> Any:
    """One pattern needs no list, and agents may be numbered."""
    patterns = value if isinstance(value, list | tuple) else [value]
    return [str(pattern) if type(pattern) is int else pattern for pattern in patterns]


Real = Annotated[float, BeforeValidator(_number)]
Whole = Annotated[int, BeforeValidator(_whole_number)]
Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$"), BeforeValidator(_path_text)]
Code = Text | Callable[..., Any]
_WORD = BeforeValidator(_word)
_NOT_IN_EVERY_RELEASE = {
    *("initial_std", "recipe", "total_envs", "batch_size", "derived", "demonstrations", "callbacks"),
    *("eval_steps", "eval_episodes", "eval_env_kwargs", "eval_metric", "stop_eval", "eval_patience"),
    *("policies", "central_critic", "past_opponents", "opponent", "eval_opponent"),
    *("target_kl", "critic_lambda", "muon_weight_decay"),
}


class Config(BaseModel):
    """The settings of a run. One that is not given takes the preset's value, or else the default here."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        protected_namespaces=(),
        use_attribute_docstrings=True,
    )

    env: Code
    """A Gymnasium or PettingZoo id, `module:Id` or `module:callable`. In Python, also a callable that gives an env."""
    env_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the env."""
    wrappers: list[Code] = Field(default_factory=list)
    """Wrappers by import path, innermost first. Each is called with the env alone."""
    frame_size: Whole = Field(42, ge=20, le=160)
    """The side, in pixels, to which Atari frames are resized."""
    preset: Annotated[Literal["classic", "continuous", "atari", "games", "teams", "paper"] | None, _WORD] = None
    """The set of values that settings not given take. Chosen by the env unless named."""
    recipe: Whole = Field(1, ge=1, le=3)
    """The version of the mechanisms that have no setting of their own, such as how advantages are scaled."""

    model: Code = "auto"
    """The encoder: `auto`, `mlp`, `nature`, `paper`, or `module:factory` for your own."""
    model_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the encoder. The built-in ones take `width`."""
    recurrent: Annotated[Literal["none", "lstm", "gru"], BeforeValidator(lambda value: _word(value or "none"))] = "none"
    """The recurrent layer that follows the encoder."""
    initial_std: Real = Field(1.0, ge=1e-6, le=1e6)
    """The standard deviation that `Box` actions start with, in halves of their range. It is then learned."""
    precision: Annotated[Literal["auto", "float32"], _WORD] = "auto"
    """With `auto`, built-in image networks do their large products in bfloat16 on CPUs that have it."""
    warm_start: Text | None = None
    """A run folder, or one checkpoint file, whose weights and normaliser statistics this run starts from."""
    demonstrations: Text | None = None
    """A Minari dataset, by id or folder, that the policy clones before training starts."""

    policies: dict[str, Annotated[list[Text], BeforeValidator(_patterns)]] = Field(default_factory=dict)
    """For each policy, patterns of the agents that it plays. By default, agents with equal spaces share one."""
    central_critic: bool = False
    """Let each agent's critic see the env's `state()`, or else every agent's observation."""
    past_opponents: Real | None = Field(None, ge=0, le=1)
    """The share of games against earlier policies. By default 0.2 in turn-based games of two with no `opponent`."""
    opponent: Code | None = None
    """A fixed opponent to train against: `random`, a run folder, or `module:function` of `(observation, mask)`."""

    mode: Annotated[Literal["a3c", "a2c", "hogwild", "allreduce"], _WORD] = "a3c"
    """How gradients are shared."""
    workers: Whole | None = Field(None, ge=0, le=100_000)
    """Worker actors. By default one for each CPU that helps, and 1 in a Tune trial. 0 trains in this process."""
    total_envs: Whole | None = Field(None, ge=1, le=10_000_000)
    """The envs of the whole run, which the workers divide. Each worker has at least one."""
    batch_size: Whole | None = Field(None, ge=1, le=10**9)
    """The samples in an update of `a3c`, whatever the number of workers. A round of `a2c` has twice as many."""
    envs_per_worker: Whole = Field(8, ge=1, le=100_000)
    """Envs that each worker steps as one batch. Unless it is given, it follows from `total_envs`."""
    rollout_length: Whole = Field(32, ge=1, le=1_000_000)
    """Steps of each env in one rollout. Unless it is given, it follows from `batch_size`."""
    cpus_per_worker: Real = Field(1.0, ge=0.001)
    """CPUs that Ray reserves for a worker. A fraction lets workers share a core."""
    gpus_per_worker: Real = Field(0.0, ge=0, le=1)
    """The share of a GPU on which each worker acts and computes its gradients."""
    min_workers: Whole | None = Field(None, ge=1)
    """On a cluster, start once this many workers are placed, and grow to `workers`. By default all."""

    gradients_per_update: Whole | None = Field(None, ge=1)
    """Gradients that `a3c` averages into one update. By default it follows from the workers that are alive."""
    max_staleness: Whole | None = Field(None, ge=0)
    """Drop a gradient computed more than this many updates ago. By default none is dropped."""
    sum_on_nodes: bool = True
    """In `a3c` and `a2c`, average a node's gradients before they cross the network to the learner."""
    hogwild_lock: bool = False
    """In `hogwild`, let one worker at a time read or step the shared weights."""
    preempt_fraction: Real | None = Field(0.6, gt=0, le=1)
    """In `allreduce`, a worker cuts its rollout short once this share of all are done. `null`: never."""
    epochs: Whole = Field(1, ge=1)
    """Epochs on each rollout. 1 is the plain actor-critic gradient; more use PPO's clipped ratio."""
    clip_range: Real = Field(0.2, gt=0)
    """How far the probability ratio may move from 1 in the epochs after the first."""

    total_steps: Whole = Field(1_000_000, ge=1)
    """Stop after this many env steps, counted over the whole run."""
    max_seconds: Real | None = Field(None, gt=0)
    """Stop after this many seconds of training, counted for each call."""
    stop_return: Real | None = None
    """Stop when the mean return of a full 100 episodes reaches this."""

    eval_steps: Whole | None = Field(None, ge=1)
    """Evaluate the policy every so many env steps, beside training, on envs and seeds that training does not see."""
    eval_episodes: Whole = Field(10, ge=1)
    """Episodes in each evaluation."""
    eval_env_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the evaluation's env, laid over `env_kwargs`."""
    eval_opponent: Code | None = None
    """The opponent in evaluations. By default `opponent`, and in self-play `random`."""
    eval_metric: Text = "eval/return_mean"
    """The column that picks `best` while `eval_steps` is set. With a leading `-`, lower is better."""
    stop_eval: Real | None = None
    """Stop when `eval_metric` reaches this, with that very policy as `best`."""
    eval_patience: Whole | None = Field(None, ge=1)
    """Stop after this many evaluations in a row with no gain."""
    callbacks: list[Code] = Field(default_factory=list)
    """Callbacks by import path. Each gets every report, and stops the run by returning True."""

    optimizer: Annotated[Literal["adam", "rmsprop", "muon", "sgd"], _WORD] = "muon"
    """`muon` steps hidden matrices with Muon, and the rest with Adam."""
    muon_lr_ratio: Real = Field(5.0, gt=0)
    """Muon's learning rate, as a multiple of `lr`."""
    muon_weight_decay: Real = Field(0.4, ge=0)
    """Each update shrinks Muon's matrices by this times `lr`."""
    optimizer_epsilon: Real = Field(1e-5, gt=0)
    """Adam's epsilon, and RMSProp's, which stands inside the square root."""
    lr: Real = Field(1e-3, ge=0)
    """The learning rate. It scales the step of every parameter."""
    lr_schedule: Annotated[Literal["constant", "linear", "cosine"], _WORD] = "constant"
    """How the learning rate falls with env steps."""
    lr_decay_steps: Whole | None = Field(None, ge=1)
    """The env steps over which it falls. By default `total_steps`."""
    lr_final_fraction: Real = Field(0.0, ge=0, le=1)
    """The fraction of `lr` at which it ends."""
    target_kl: Real | None = Field(None, gt=0)
    """Lower the learning rate, to a tenth at most, while a rollout's last epoch has an `approx_kl` above this."""
    max_grad_norm: Real | None = Field(0.5, gt=0)
    """Scale each update's gradient down to this norm. `null` turns clipping off."""

    gamma: Real = Field(0.99, ge=0, le=1)
    """The discount."""
    gae_lambda: Real = Field(0.95, ge=0, le=1)
    """GAE's lambda. 1 gives n-step returns."""
    critic_lambda: Real | None = Field(None, ge=0, le=1)
    """The lambda of the critic's targets. By default `gae_lambda`, and always so if only that is given."""
    entropy_coef: Real = Field(0.0, ge=0)
    """The weight of the entropy bonus."""
    value_coef: Real = Field(0.5, ge=0)
    """The weight of the value's mean squared error."""
    normalize_observations: bool = True
    """Centre and scale `Box` observations by statistics that are kept in the policy."""
    normalize_rewards: bool = True
    """Divide rewards by the standard deviation of the discounted return."""
    normalize_advantages: bool = False
    """Centre and scale the advantages of each rollout."""
    clip_rewards: bool = False
    """Train on the sign of each reward. Reported returns are always raw."""

    env_timeout: Real = Field(120.0, gt=0)
    """Seconds that one env call may take before its worker is replaced."""
    max_failures: Whole = Field(5, ge=0)
    """Failures in a row, without progress between them, that the run outlives."""
    report_steps: Whole = Field(10_000, ge=1)
    """Env steps between reports."""
    checkpoint_seconds: Real = Field(60.0, gt=0)
    """The most seconds between checkpoints."""

    seed: Whole = Field(0, ge=0, lt=2**63)
    """Seeds the weights, the envs and the actions."""
    device: Annotated[Literal["auto", "cpu", "cuda"], _WORD] = "auto"
    """Where the learner holds the model. `auto` takes a GPU if there is one."""
    address: Text | None = None
    """A Ray cluster to join, such as `auto`. By default the run starts a private Ray."""
    run_dir: Text | None = None
    """The run folder, which must be new or empty. By default a new one under `runs/`."""
    derived: dict[str, int] | None = None
    """A run notes here the values that it worked out itself. While they are unchanged, they count as not given."""

    def __init__(self, /, **settings: Any) -> None:
        for key in settings:
            require_setting(key)
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise _explain(error, settings) from None
        if self.min_workers and self.workers is not None and self.min_workers > max(self.workers, 1):
            raise ConfigError(f"min_workers is {self.min_workers}, above workers.")

    def replace(self, **changes: Any) -> Self:
        """A copy with these settings changed. Those never given still follow the preset."""
        return type(self)(**overridden(given(self), changes))


def given(config: Config) -> dict[str, Any]:
    """The settings that were named, and not left to the preset or the defaults."""
    return {key: value for key, value in config if key in config.model_fields_set}


def is_complete(settings: Mapping[str, Any]) -> bool:
    """Whether these are the settings that some release saved for a run. No preset may add to those."""
    return Config.model_fields.keys() - settings.keys() <= _NOT_IN_EVERY_RELEASE


def default_gradients_per_update(workers: int) -> int:
    """The other workers push once each during a rollout, so this holds staleness at 4 or less."""
    return max(1, math.ceil((workers - 1) / 4))


def overridden(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A setting that is changed counts as given, even if a run had derived the same value."""
    result = dict(settings)
    if result.get("derived"):
        result["derived"] = {key: value for key, value in result["derived"].items() if key not in changes}
    elif is_complete(settings) and settings.get("derived") is None:  # the run is older than that key
        workers = settings["workers"]
        was_default = settings["gradients_per_update"] == default_gradients_per_update(workers or 0)
        if was_default and changes.get("workers", workers) != workers:
            result["gradients_per_update"] = None
    return result | dict(changes)


def require_setting(key: str) -> None:
    if key not in Config.model_fields:
        raise ConfigError(f"unknown setting '{key}'.{did_you_mean(key, Config.model_fields)}")


def _explain(error: ValidationError, settings: Mapping[str, Any]) -> ConfigError:
    first = error.errors()[0]
    key = str(first["loc"][0])
    if first["type"] == "missing":
        return ConfigError("no env is named. Give one, such as CartPole-v1.")
    problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ").split(", unable to")[0]
    if not problem.startswith("should"):
        problem = f"is not valid ({problem})"
    return ConfigError(f"{key} {problem}, not {repr(settings[key])[:100]}.")
