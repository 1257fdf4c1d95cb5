"""When a run ends."""

from collections.abc import Collection
from statistics import fmean

from ray_a3c.config import Config
from ray_a3c.learner.state import WINDOW, TrainingState
from ray_a3c.learner.trial import Trial
from ray_a3c.messages import RolloutStats, WorkerId

RECENT_EPISODES = 20
"""These decide whether the weights are held, and whether they are let go before their trial is complete."""
PATIENCE_EPISODES = 400
"""A trial fails once it has taken the steps of so many usual episodes, of four for each env, and of the run before."""


class StopRule:
    """Says why a run stops, and makes sure that the saved weights are the ones that reached `stop_return`.

    The mean return lags behind the weights, and may owe much to exploration noise. So when `stop_return` comes within
    reach, the policy is held still, and the run stops only if it reaches that in a trial too. If it does not, training
    goes on, for at least as many steps as the trial took.
    """

    def __init__(self, state: TrainingState, first_second: float) -> None:
        """`max_seconds` is counted from `first_second` on the run's clock."""
        self.reason: str | None = None
        self.nonfinite_in_a_row = 0
        self._state = state
        self._first_second = first_second
        self._trial: Trial | None = None
        self._held_at = self._next_hold = self._deadline = state.env_steps

    def check(self, config: Config) -> str | None:
        """The reason to stop, if there is one. It stays until `reason` is cleared."""
        self.reason = self.reason or self._find_reason(config)
        return self.reason

    def reconsider(self) -> None:
        """Judge `stop_return` again, as the episodes that were in flight may have pulled the mean back down."""
        if self.reason == "stop_return":
            self.reason = None

    def out_of_time(self, config: Config) -> bool:
        return config.max_seconds is not None and self._state.clock.seconds - self._first_second >= config.max_seconds

    def add(self, rollout: RolloutStats, config: Config, workers: Collection[WorkerId]) -> bool:
        """Judge a rollout that the run's state has counted. Returns whether that has begun or ended a hold."""
        state, before = self._state, self._state.held_since
        if rollout.episodes and self._trial and rollout.trial == before and state.proven_return is None:
            self._trial.add(rollout)
            state.proven_return = self._trial.mean(workers)
        if rollout.episodes or before is not None:
            self.hold_or_release_weights(config)
        return state.held_since != before

    def hold_or_release_weights(self, config: Config) -> None:
        state, target = self._state, config.stop_return
        if target is None or len(state.window) < WINDOW - RECENT_EPISODES:
            self._release()
            return
        returns = [episode.return_ for episode in state.window]
        recent = returns[-RECENT_EPISODES:]
        if state.held_since is None:
            if min(fmean(recent), fmean((returns + recent)[-WINDOW:])) < target or state.env_steps < self._next_hold:
                return
            state.held_since = state.episodes
        if self._trial is None:
            self._begin_trial(config)
        has_failed = state.env_steps > self._deadline if state.proven_return is None else state.proven_return < target
        if has_failed or fmean(returns[-max(state.episodes - state.held_since, RECENT_EPISODES) :]) < target:
            self._release()

    def _begin_trial(self, config: Config) -> None:
        steps = self._held_at = self._state.env_steps
        length = fmean(episode.length for episode in self._state.window)
        envs = config.envs_per_worker * (config.workers or 1)
        self._trial = Trial(steps, length)
        usual = max(PATIENCE_EPISODES * length, 4 * envs * (length + config.rollout_length))
        self._deadline = steps + max(steps, round(usual))

    def _release(self) -> None:
        state = self._state
        if state.held_since is not None:
            self._next_hold = 2 * state.env_steps - self._held_at
        state.held_since = state.proven_return = self._trial = None

    def _find_reason(self, config: Config) -> str | None:
        state = self._state
        # One bad rollout spoils each of its epochs, and one bad update spoils every worker's next gradient.
        if self.nonfinite_in_a_row > config.max_failures * config.epochs * (config.workers or 1):
            return "nonfinite"
        if config.stop_return is not None and self._has_reached(config.stop_return):
            return "stop_return"
        if state.env_steps >= config.total_steps:
            return "total_steps"
        return "max_seconds" if self.out_of_time(config) else None

    def _has_reached(self, target: float) -> bool:
        state = self._state
        if state.proven_return is None or len(state.window) < WINDOW:
            return False
        return min(state.proven_return, state.return_mean or 0.0) >= target
