"""Playing a snapshot of a run's policy on its held-out env."""

import math
import time
import traceback
from collections.abc import Callable
from statistics import fmean
from typing import Any, TypeVar

from ray_a3c.envs.checks import MAX_INFO_NUMBERS, step_env, writable
from ray_a3c.envs.context import EnvContext
from ray_a3c.envs.contract import EnvCallTimer
from ray_a3c.envs.findings import Findings
from ray_a3c.envs.isolation import Isolation, global_generators
from ray_a3c.envs.layers import time_limit
from ray_a3c.envs.spaces import space_change
from ray_a3c.errors import ConfigError
from ray_a3c.inference.episodes import CAPPED_STEPS, ENDLESS_STEPS
from ray_a3c.inference.evaluation import env_spaces, player_class
from ray_a3c.inference.results import Evaluation
from ray_a3c.learner.status import Snapshot
from ray_a3c.messages import Report, RunSpec
from ray_a3c.models.saved_policy import AnyPolicy, SavedPolicy

T = TypeVar("T")
Outcome = Report | str
"""The columns of an evaluation, or why it failed."""
COLUMNS = ("eval/env_steps", "eval/return_mean", "eval/length_mean")
SEED_OFFSET = 1_000_000
"""`best` is picked on other episodes than those that `evaluate` plays by default, which therefore score it fairly."""
ENDLESS_RATIO = 10


class Evaluator:
    """Plays each snapshot at once, in this process. The subclass for Ray plays beside training."""

    def __init__(self, spec: RunSpec, interrupted: Callable[[], bool]) -> None:
        self._spec = spec
        self.interrupted = interrupted

    def start(self, snapshot: Snapshot) -> None:
        self._outcome = play_snapshot(self._spec, snapshot, EnvCallTimer(), self.interrupted)

    def outcome(self, wait: float) -> Outcome | None:
        """The result, or None if the evaluation has not ended within `wait` seconds."""
        return self._outcome

    def close(self) -> None:
        """Give up what is being played. `start` works again afterwards."""


def play_snapshot(spec: RunSpec, snapshot: Snapshot, timer: EnvCallTimer, interrupted: Callable[[], bool]) -> Outcome:
    """Evaluate a snapshot on a new env from `spec.source`. Every snapshot plays the same episodes."""
    config, spaces = spec.config, spec.network.spaces
    seed = config.seed + SEED_OFFSET
    most_steps = CAPPED_STEPS if snapshot.after_failure else ENDLESS_STEPS
    watch = _Watch(timer, interrupted, snapshot.report["length_mean"], most_steps, config.env_timeout)
    policy = SavedPolicy(spec.network, snapshot.policy)
    try:
        policy.policy(spaces.agents.names[0] if spaces.agents else None)  # before any time limit for calls applies
        with global_generators(seed):
            env = watch.run(spec.source.make, EnvContext(spec.run_dir, "evaluate", seed=seed % 2**30))
            try:
                if change := space_change(spaces, env_spaces(env, config.policies), False):
                    return f"{change} in training. See eval_env_kwargs."
                opponent = _opponent(spec, snapshot.report)
                watch.usual_steps = max(watch.usual_steps, time_limit(env) or 0)
                findings = Findings(config.strict_env)
                player = player_class(spaces)(
                    env, spaces, policy, opponent, watch, findings, math.inf, on_step=watch.on_step
                )
                result = player.evaluate(config.eval_episodes, seed)
            finally:
                watch.run(env.close)
    except ConfigError as error:
        return str(error)
    except Exception as error:
        return f"{type(error).__name__}: {error}\n{traceback.format_exc().rstrip()}"
    finally:
        timer.end()
    return _columns(result, snapshot.policy.env_steps)


def _opponent(spec: RunSpec, report: Report) -> AnyPolicy | None:
    """The run's opponent, or in zero-sum self-play a random one, as a policy always scores 0 against itself."""
    agents = spec.network.spaces.agents
    is_zero_sum = report.get("elo") is not None or (agents is not None and agents.is_duel and not report["return_mean"])
    return "random" if spec.opponent is None and is_zero_sum else spec.opponent


def _columns(result: Evaluation, env_steps: int) -> Report:
    columns = dict(zip(COLUMNS, (env_steps, result.return_mean, fmean(result.lengths)), strict=True))
    for name, values in list(result.infos.items())[:MAX_INFO_NUMBERS]:
        columns[f"eval/info/{name}"] = fmean(value for value in values if value is not None)
    columns |= {f"eval/return/{writable(agent)}": value for agent, value in result.agent_returns.items()}
    for name, games in (("eval/win_rate", result.wins), ("eval/loss_rate", result.losses)):
        if games is not None:
            columns[name] = games / len(result.returns)
    return columns


class _Watch(Isolation):
    """Times each call to the env, and gives up on an episode that seems endless."""

    def __init__(
        self, timer: EnvCallTimer, interrupted: Callable[[], bool], length: float | None, steps: int, seconds: float
    ) -> None:
        super().__init__()
        self._timer = timer
        self._interrupted = interrupted
        self.usual_steps = ENDLESS_RATIO * (length or 0)
        self._steps = steps
        self._seconds = seconds
        self._length = 0
        self._began = 0.0

    def run(self, function: Callable[..., T], *args: Any) -> T:
        self._timer.begin("the env's step" if function is step_env else "a call to the env", 0)
        result = super().run(function, *args)
        self._timer.begin("the model's forward pass", 0)
        return result

    def on_step(self, length: int) -> None:
        if self._interrupted():
            raise ConfigError("it was interrupted")
        if length <= self._length or not self._length:
            self._began = time.monotonic()
        self._length = length
        seconds = time.monotonic() - self._began
        if length > self.usual_steps and (length > self._steps or seconds > self._seconds):
            raise ConfigError(
                f"an episode had not ended after {length:,} steps and {seconds:.0f} s, and the env states no "
                "time limit beyond that. If it has one, raise env_timeout. If not, give it one, as with "
                "max_episode_steps in eval_env_kwargs."
            )
