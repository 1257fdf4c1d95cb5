"""Every setting, in one flat class. A field is at once a YAML key, a flag and a Tune parameter."""

import contextlib
import enum
import functools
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
    """Take one pattern in place of a list, and an agent's number in place of its name."""
    patterns = value if isinstance(value, list | tuple) else [value]
    return [str(pattern) if type(pattern) is int else pattern for pattern in patterns]


Real = Annotated[float, BeforeValidator(_number)]
Whole = Annotated[int, BeforeValidator(_whole_number)]
Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$"), BeforeValidator(_path_text)]
Code = Text | Callable[..., Any]
_WORD = BeforeValidator(_word)
_WORD_OR_NONE = BeforeValidator(lambda value: _word(value or "none"))
_Patterns = Annotated[list[Text], BeforeValidator(_patterns)]


class Trait(enum.Enum):
    """A property of a setting. It stands in the field's `Annotated` type, and `settings_with` finds it there."""

    FIXED = enum.auto()
    """It gives a checkpoint its meaning, so a resume cannot change it."""
    LIVE = enum.auto()
    """It can change while the workers run."""
    TEXT = enum.auto()
    """A file's value for it is never read as a number or a truth value."""
    UNCOMPARED = enum.auto()
    """Runs that differ only in such settings form one group in `compare` and `plot`."""
    RESOURCE = enum.auto()
    """It decides what a Tune trial reserves."""
    CLAMPED = enum.auto()
    """PBT's mutations may leave its range, so a trial clamps it, and rounds a count."""
    DERIVED = enum.auto()
    """Unless it is given, it follows from the number of workers."""
    ARGUMENTS = enum.auto()
    """It holds keyword arguments for the user's code."""


FIXED, LIVE, TEXT, UNCOMPARED, RESOURCE, CLAMPED, DERIVED, ARGUMENTS = Trait


class Config(BaseModel):
    """The settings of a run. One that is not given takes the preset's value, or else its default."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=(), use_attribute_docstrings=True
    )

    env: Annotated[Code, FIXED, TEXT]
    """A Gymnasium or PettingZoo id, `module:Id` or `module:callable`. In Python, also a callable that gives an env."""
    env_kwargs: Annotated[dict[str, Any], FIXED, ARGUMENTS] = Field(default_factory=dict)
    """Keyword arguments for the env."""
    wrappers: Annotated[list[Code], FIXED] = Field(default_factory=list)
    """Wrappers by import path, innermost first. Each is called with the env alone."""
    strict_env: Annotated[bool, UNCOMPARED] = True
    """Refuse an env that seems to break a convention, as with a mask under another name. With false, only warn."""
    frame_size: Annotated[Whole, FIXED] = Field(42, ge=20, le=160)
    """The side, in pixels, to which Atari frames are resized."""
    preset: Annotated[Literal["classic", "continuous", "atari", "games", "teams", "paper"] | None, _WORD, FIXED] = None
    """The set of values that settings not given take. Chosen by the env unless named."""

    model: Annotated[Code, FIXED, TEXT] = "auto"
    """The encoder: `auto`, `mlp`, `nature`, `paper`, or `module:factory` for your own."""
    model_kwargs: Annotated[dict[str, Any], FIXED, ARGUMENTS] = Field(default_factory=dict)
    """Keyword arguments for the encoder. The built-in ones take `width`."""
    recurrent: Annotated[Literal["none", "lstm", "gru"], _WORD_OR_NONE, FIXED] = "none"
    """The recurrent layer that follows the encoder."""
    initial_std: Annotated[Real, FIXED] = Field(1.0, ge=1e-6, le=1e6)
    """The standard deviation that `Box` actions start with, in halves of their range. It is then learned."""
    precision: Annotated[Literal["auto", "float32"], _WORD] = "auto"
    """With `auto`, built-in image networks do their large products in bfloat16 on CPUs that have it."""
    warm_start: Annotated[Text | None, FIXED, TEXT] = None
    """A run folder, or one checkpoint file, whose policy this run starts from, with its network's settings."""
    demonstrations: Annotated[Text | None, FIXED, TEXT] = None
    """A Minari dataset, by id or folder, that the policy clones before training starts."""

    policies: Annotated[dict[str, _Patterns], FIXED] = Field(default_factory=dict)
    """For each policy, patterns of the agents that it plays. By default, agents with equal spaces share one."""
    central_critic: Annotated[bool, FIXED] = False
    """Let each agent's critic see the env's `state()`, or else every agent's observation."""
    past_opponents: Real | None = Field(None, ge=0, le=1)
    """The share of games against earlier policies. By default 0.2 in turn-based games of two with no `opponent`."""
    opponent: Annotated[Code | None, TEXT] = None
    """A fixed opponent to train against: `random`, a run folder, or `module:function` of `(observation, mask)`."""

    trust_code: Annotated[bool, UNCOMPARED] = False
    """Import the code that an opponent's run names, or a lone file that is the `warm_start`."""

    mode: Annotated[Literal["a3c", "a2c", "hogwild", "allreduce"], _WORD, RESOURCE] = "a3c"
    """How gradients are shared."""
    workers: Annotated[Whole | None, RESOURCE] = Field(None, ge=0, le=100_000)
    """Worker actors. By default as many as speed the run up, and 1 in a Tune trial. 0 trains in this process."""
    total_envs: Whole | None = Field(32, ge=1, le=10_000_000)
    """The envs of the whole run, which the workers divide. Each worker has at least one."""
    batch_size: Whole | None = Field(1024, ge=1, le=10**9)
    """The samples in an update of `a3c`, until the noise scale asks for more. A round of `a2c` has twice as many."""
    envs_per_worker: Annotated[Whole, CLAMPED, DERIVED] = Field(8, ge=1, le=100_000)
    """Envs that each worker steps as one batch. Unless it is given, it follows from `total_envs`."""
    rollout_length: Annotated[Whole, LIVE, CLAMPED, DERIVED] = Field(32, ge=1, le=1_000_000)
    """Steps of each env in one rollout. Unless it is given, it follows from `batch_size`."""
    cpus_per_worker: Annotated[Real, RESOURCE] = Field(1.0, ge=0.001)
    """CPUs that Ray reserves for a worker. A fraction lets workers share a core."""
    gpus_per_worker: Annotated[Real, RESOURCE] = Field(0.0, ge=0, le=1)
    """The share of a GPU on which each worker acts and computes its gradients."""
    min_workers: Whole | None = Field(None, ge=1)
    """On a cluster, start once this many workers are placed, and grow to `workers`. By default all."""

    gradients_per_update: Annotated[Whole | None, LIVE, CLAMPED, DERIVED] = Field(None, ge=1)
    """Gradients that `a3c` averages into one update. By default it follows from the workers and the batch."""
    max_staleness: Annotated[Whole | None, LIVE] = Field(None, ge=0)
    """Drop a gradient computed more than this many updates ago. By default none is dropped."""
    sum_on_nodes: bool = True
    """In `a3c` and `a2c`, average a node's gradients before they cross the network to the learner."""
    hogwild_lock: bool = False
    """In `hogwild`, let one worker at a time read or step the shared weights."""
    preempt_fraction: Annotated[Real | None, LIVE, CLAMPED] = Field(0.6, gt=0, le=1)
    """In `allreduce`, a worker stops acting for this round once this share of all are done. `null`: never."""
    epochs: Annotated[Whole, LIVE, CLAMPED] = Field(4, ge=1)
    """The gradients that each sample is in, on average. 1 is the plain actor-critic gradient; more use a window."""
    clip_range: Annotated[Real, LIVE] = Field(0.2, gt=0)
    """How far PPO's loss lets an action's probability move from the one that it had when it was taken."""

    total_steps: Annotated[Whole, LIVE] = Field(1_000_000, ge=1)
    """Stop after this many env steps, counted over the whole run."""
    max_seconds: Annotated[Real | None, LIVE, UNCOMPARED] = Field(None, gt=0)
    """Stop after this many seconds of training, counted for each call."""
    stop_return: Annotated[Real | None, LIVE, UNCOMPARED] = None
    """Stop when the mean return of 100 episodes reaches this, and the policy has proven it."""

    eval_steps: Whole | None = Field(None, ge=1)
    """Evaluate the policy every so many env steps, beside training, on envs and seeds that training does not see."""
    eval_episodes: Whole = Field(10, ge=1)
    """Episodes in each evaluation."""
    eval_env_kwargs: Annotated[dict[str, Any], ARGUMENTS] = Field(default_factory=dict)
    """Keyword arguments for the evaluation's env, laid over `env_kwargs`."""
    eval_opponent: Annotated[Code | None, TEXT] = None
    """The opponent in evaluations. By default `opponent`, and in self-play `random`."""
    eval_metric: Annotated[Text, TEXT] = "eval/return_mean"
    """The column that picks `best` while `eval_steps` is set. With a leading `-`, lower is better."""
    stop_eval: Annotated[Real | None, LIVE, UNCOMPARED] = None
    """Stop when `eval_metric` reaches this, with that very policy as `best`."""
    eval_patience: Annotated[Whole | None, LIVE] = Field(None, ge=1)
    """Stop after this many evaluations in a row with no gain."""
    callbacks: list[Code] = Field(default_factory=list)
    """Callbacks by import path. Each gets every report, and stops the run by returning True."""

    optimizer: Annotated[Literal["adam", "rmsprop", "muon", "sgd"], _WORD, FIXED] = "muon"
    """`muon` steps hidden matrices with Muon, and the rest with Adam."""
    muon_lr_ratio: Annotated[Real, LIVE] = Field(5.0, gt=0)
    """Muon's learning rate, as a multiple of `lr`."""
    muon_weight_decay: Annotated[Real, LIVE] = Field(0.05, ge=0)
    """Each update shrinks Muon's matrices by this times `lr`."""
    optimizer_epsilon: Annotated[Real, LIVE] = Field(1e-5, gt=0)
    """Adam's epsilon, and RMSProp's, which stands inside the square root."""
    lr: Annotated[Real, LIVE] = Field(1e-3, ge=0)
    """The learning rate. It scales the step of every parameter."""
    lr_schedule: Annotated[Literal["auto", "constant", "linear", "cosine"], _WORD, LIVE] = "auto"
    """How `lr` falls with env steps. `auto`: with their root, or linearly if either of the next two is given."""
    lr_decay_steps: Annotated[Whole | None, LIVE] = Field(None, ge=1)
    """The env steps over which a linear or cosine schedule falls. By default `total_steps`."""
    lr_final_fraction: Annotated[Real, LIVE, CLAMPED] = Field(0.0, ge=0, le=1)
    """The fraction of `lr` at which such a schedule ends."""
    target_kl: Annotated[Real | None, LIVE] = Field(None, gt=0)
    """Lower the learning rate, to a tenth at most, while `approx_kl` is above this."""
    max_grad_norm: Annotated[Real | None, LIVE] = Field(0.5, gt=0)
    """Scale each update's gradient down to this norm. `null` turns clipping off."""

    gamma: Annotated[Real, LIVE, CLAMPED] = Field(0.99, ge=0, le=1)
    """The discount."""
    gae_lambda: Annotated[Real, LIVE, CLAMPED] = Field(0.95, ge=0, le=1)
    """GAE's lambda. 1 gives n-step returns."""
    critic_lambda: Annotated[Real | None, LIVE, CLAMPED] = Field(None, ge=0, le=1)
    """The lambda of the critic's targets. By default `gae_lambda`, and always so if only that is given."""
    entropy_coef: Annotated[Real, LIVE] = Field(0.0, ge=0)
    """The weight of the entropy bonus."""
    value_coef: Annotated[Real, LIVE] = Field(0.5, ge=0)
    """The weight of the value's mean squared error."""
    normalize_observations: Annotated[bool, FIXED] = True
    """Centre and scale `Box` observations by statistics that are kept in the policy."""
    normalize_rewards: Annotated[bool, FIXED] = True
    """Divide rewards by the standard deviation of the discounted return."""
    normalize_advantages: Annotated[bool, LIVE] = True
    """Centre and scale the advantages by their mean and standard deviation over about one batch."""
    clip_rewards: Annotated[bool, FIXED] = False
    """Train on the sign of each reward. Reported returns are always raw."""

    env_timeout: Real = Field(120.0, gt=0)
    """Seconds that one env call may take before its worker is replaced."""
    max_failures: Whole = Field(5, ge=0)
    """Failures in a row, without progress between them, that the run outlives."""
    report_steps: Annotated[Whole, LIVE, UNCOMPARED] = Field(10_000, ge=1)
    """Env steps between reports."""
    checkpoint_seconds: Annotated[Real, LIVE, UNCOMPARED] = Field(60.0, gt=0)
    """The most seconds between checkpoints."""

    seed: Annotated[Whole, FIXED, UNCOMPARED] = Field(0, ge=0, lt=2**63)
    """Seeds the weights, the envs and the actions."""
    device: Annotated[Literal["auto", "cpu", "cuda"], _WORD, RESOURCE] = "auto"
    """Where the learner holds the model. `auto` takes a GPU if there is one."""
    address: Annotated[Text | None, TEXT, UNCOMPARED] = None
    """A Ray cluster to join, such as `auto`. By default the run starts a private Ray."""
    run_dir: Annotated[Text | None, TEXT, UNCOMPARED] = None
    """The run folder, which must be new or empty. By default a new one under `runs/`."""
    derived: Annotated[dict[str, int] | None, UNCOMPARED] = None
    """Written by the run: the values that it derived from `workers`. Unless edited, they are derived again."""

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
        """Return a copy with these settings changed. Those that were never given still follow the preset."""
        return type(self)(**overridden(given(self), changes))


def given(config: Config) -> dict[str, Any]:
    """The settings that were named, and not left to the preset or the defaults."""
    return {key: value for key, value in config if key in config.model_fields_set}


@functools.cache
def settings_with(trait: Trait) -> tuple[str, ...]:
    return tuple(key for key, field in Config.model_fields.items() if trait in field.metadata)


def overridden(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `changes` over `settings`. A changed setting counts as given, even if a run had derived the same value."""
    result = dict(settings)
    if result.get("derived"):
        result["derived"] = {key: value for key, value in result["derived"].items() if key not in changes}
    return result | dict(changes)


_ELSEWHERE = {
    "rollout_length": "n_steps num_steps rollout_steps rollout_fragment_length horizon_length unroll_length t_max",
    "total_steps": "n_timesteps total_timesteps num_timesteps timesteps steps max_steps train_for_env_steps",
    "total_envs": "n_envs num_envs num_actors",
    "envs_per_worker": "num_envs_per_worker num_envs_per_env_runner",
    "workers": "n_workers num_workers num_env_runners num_rollout_workers num_processes",
    "epochs": "n_epochs num_epochs update_epochs num_sgd_iter mini_epochs",
    "batch_size": "train_batch_size minibatch_size",
    "lr": "learning_rate",
    "gamma": "discount discount_factor",
    "gae_lambda": "lambda lambda_ lam",
    "entropy_coef": "ent_coef",
    "value_coef": "vf_coef vf_loss_coeff",
    "clip_range": "clip_coef clip_param",
    "max_grad_norm": "grad_clip",
    "env": "env_id env_name",
    "env_kwargs": "env_config",
    "wrappers": "env_wrapper",
    "model_kwargs": "policy_kwargs",
    "model": "policy",
    "eval_steps": "eval_freq",
}
"""What other libraries call these settings. The nearest spelling among ours is often an unrelated one."""


def require_setting(key: str) -> None:
    if key not in Config.model_fields:
        meant = next((ours for ours, others in _ELSEWHERE.items() if key.lower() in others.split()), key)
        raise ConfigError(f"unknown setting '{key}'.{did_you_mean(meant, Config.model_fields, cutoff=0.75)}")


def _explain(error: ValidationError, settings: Mapping[str, Any]) -> ConfigError:
    first = error.errors()[0]
    key = str(first["loc"][0])
    if first["type"] == "missing":
        return ConfigError("no env is named. Give one, such as CartPole-v1.")
    problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ").split(", unable to")[0]
    if not problem.startswith("should"):
        problem = f"is not valid ({problem})"
    return ConfigError(f"{key} {problem}, not {repr(settings[key])[:100]}.")
