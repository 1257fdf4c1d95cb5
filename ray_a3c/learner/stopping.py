"""When a run ends."""

from statistics import fmean

from ray_a3c.config import Config
from ray_a3c.learner.state import WINDOW, TrainingState

TRIAL_EPISODES = 20


class StopRule:
    """Says why a run stops, and makes sure that the saved weights are the ones that reached `stop_return`.

    The mean return lags behind the weights. So when `stop_return` comes within reach, the weights are held still,
    and the run stops only if the episodes that end from then on reach it too. If they do not, training goes on.
    """

    def __init__(self, state: TrainingState, first_second: float) -> None:
        """`max_seconds` is counted from `first_second` on the run's clock."""
        self.reason: str | None = None
        self.nonfinite_in_a_row = 0
        self._state = state
        self._first_second = first_second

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

    def hold_or_release_weights(self, config: Config) -> None:
        state, target = self._state, config.stop_return
        if target is None or len(state.window) < WINDOW - TRIAL_EPISODES:
            state.held_since = None
            return
        returns = [episode.return_ for episode in state.window]
        recent = returns[-TRIAL_EPISODES:]
        if state.held_since is None:
            if min(fmean(recent), fmean((returns + recent)[-WINDOW:])) >= target:
                state.held_since = state.episodes
        elif fmean(returns[-max(state.episodes - state.held_since, TRIAL_EPISODES) :]) < target:
            state.held_since = None

    def _find_reason(self, config: Config) -> str | None:
        state = self._state
        # One bad rollout spoils each of its epochs, and one bad update spoils every worker's next gradient.
        if self.nonfinite_in_a_row > config.max_failures * config.epochs * (config.workers or 1):
            return "nonfinite"
        if config.stop_return is not None and self._has_reached(config.stop_return, config):
            return "stop_return"
        if state.env_steps >= config.total_steps:
            return "total_steps"
        return "max_seconds" if self.out_of_time(config) else None

    def _has_reached(self, target: float, config: Config) -> bool:
        state = self._state
        # The first episodes to end had begun with earlier weights, so as many must end as there are envs.
        trial = max(TRIAL_EPISODES, min(config.envs_per_worker * (config.workers or 1), WINDOW))
        proven = state.held_since is not None and state.episodes - state.held_since >= trial
        return proven and len(state.window) == WINDOW and (state.return_mean or 0.0) >= target
