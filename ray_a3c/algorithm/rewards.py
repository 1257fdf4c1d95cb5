"""From the env's rewards to those that are trained on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ray_a3c.algorithm import recipe
from ray_a3c.config import Config
from ray_a3c.models.moments import Moments, Statistics, merged
from ray_a3c.models.value_units import (
    CENTRED_RETURN,
    FIRST_REWARDS,
    RETURN,
    TERMINATED,
    ValueUnits,
    discounted_steps,
    horizon,
    reward_offset,
    reward_scale,
)
from ray_a3c.worker.rollouts import Rollout


class TrainingRewards(NamedTuple):
    """Arrays are [T, B]."""

    rewards: np.ndarray
    spent: np.ndarray | None = None
    """Targets for `Network.spent_head`, where rewards are centred and episodes terminate."""


class RewardScaler:
    def __init__(self, envs: int, warn: Callable[[str], None], may_centre: bool = False) -> None:
        self._returns = np.zeros(envs)
        self._lengths = np.zeros(envs)
        self._warn = warn
        self._may_centre = may_centre

    def scale(self, rollout: Rollout, known: Statistics, config: Config) -> tuple[TrainingRewards, Statistics]:
        """The rewards to train on, and what this rollout adds to the statistics."""
        rewards, valid, gamma = rollout.rewards, rollout.valid, config.gamma
        if config.clip_rewards:
            rewards = np.sign(rewards)
        if not config.normalize_rewards or not valid.any():
            return TrainingRewards(rewards), {}
        if config.recipe > 1:
            rewards = self._without_glitches(rewards, known)
        returns, lengths = self._so_far(rewards, rollout, gamma)
        new = {RETURN: Moments.of(returns[valid])}
        # The offset is settled by the first rewards that differ. A critic that was cloned keeps its units.
        unsettled = not known[FIRST_REWARDS].varies if FIRST_REWARDS in known else RETURN not in known
        if self._may_centre and unsettled:
            new[FIRST_REWARDS] = Moments.of(rewards[valid])
        spent = None
        if offset := reward_offset(merged(known, new)):
            new[CENTRED_RETURN] = Moments.of((returns - offset * discounted_steps(lengths, gamma))[valid])
            if TERMINATED in known and (steps := horizon(known, gamma)):
                left = discounted_steps(np.maximum(steps - lengths + 1, 0), gamma)
                spent = 1 - np.asarray(left) / discounted_steps(steps, gamma)
        # With this rollout counted, the first reward of a sparse task is not divided by nearly zero.
        return TrainingRewards((rewards - offset) / ValueUnits.of(merged(known, new), gamma).scale, spent), new

    def _so_far(self, rewards: np.ndarray, rollout: Rollout, gamma: float) -> tuple[np.ndarray, np.ndarray]:
        """After each step, its episode's discounted sum of past rewards, and its length."""
        returns, lengths = np.empty_like(rewards), np.empty_like(rewards)
        discounts = np.where(rollout.valid, gamma, 1.0)
        for time, continues in enumerate(~rollout.restarted):
            returns[time] = discounts[time] * self._returns + rewards[time]
            lengths[time] = self._lengths + rollout.valid[time]
            self._returns, self._lengths = returns[time] * continues, lengths[time] * continues
        return returns, lengths

    def _without_glitches(self, rewards: np.ndarray, known: Statistics) -> np.ndarray:
        """One huge reward would shrink all others to nothing, for good."""
        sizes = np.abs(rewards)
        returns = known.get(RETURN)
        usual = reward_scale(returns) if returns and (returns.mean or returns.variance) else 0.0
        if sizes.max() <= recipe.WILD_REWARD * usual:
            return rewards
        usual = max(usual, float(np.quantile(sizes, 0.95, method="nearest")))
        wild = sizes > recipe.WILD_REWARD * usual
        if not usual or not wild.any():
            return rewards
        self._warn(
            f"a reward over {recipe.WILD_REWARD:,.0f} times the usual size was clipped for training. Reported returns "
            "keep it. If such rewards are meant, scale them down, or scale the others up."
        )
        return np.where(wild, 10 * usual * np.sign(rewards), rewards)
