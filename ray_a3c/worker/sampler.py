"""From a worker's envs to its windows, and to the statistics that it adds to the run's."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch

from ray_a3c.algorithm.exploration import correlation_time, is_informative
from ray_a3c.algorithm.objective import EpisodeSums, Experience, Objective
from ray_a3c.algorithm.rollout import Rollout
from ray_a3c.config import Config
from ray_a3c.envs.contract import Envs
from ray_a3c.messages import Pace
from ray_a3c.models.network import Network
from ray_a3c.models.statistics import Moments, Statistics
from ray_a3c.worker.collector import Played
from ray_a3c.worker.window import Window


class Collecting(Protocol):
    """Acts for one agent or for several. `end` gives a rollout for each policy."""

    def begin(self, length: int, correlation_time: float) -> None: ...

    def play(self, goes_on: Callable[[], bool], played: Played) -> None: ...

    def end(self) -> list[Rollout]: ...


class PolicyData:
    """One policy's window and statistics."""

    def __init__(self, network: Network, random: np.random.Generator) -> None:
        self.network = network
        self.window = Window(random)
        self.known = Statistics()
        """The run's statistics, with those that have yet to be pushed."""
        self.unsent: Statistics | None = None
        self._episode_sums = EpisodeSums(np.zeros(1), np.zeros(1))

    def lacks_statistics(self, config: Config) -> bool:
        known = self.known
        leaves = self.network.leaves_to_measure(known)
        return (config.normalize_rewards and not known.returns) or not known.observations.keys() >= set(leaves)

    def measure(self, rollout: Rollout, objective: Objective, episode_lengths: list[int]) -> Experience:
        """Take the statistics of a rollout that has a valid step."""
        known, rewards = self.known, rollout.rewards[rollout.valid]
        events = Statistics(
            episode_lengths=Moments.of(np.array(episode_lengths)) if episode_lengths else None,
            informative_reward_rate=self._informative_rate(rollout, objective.config),
            termination_seen=bool(rollout.terminated.any()),
            reward_variation_seen=known.reward_variation_seen or Moments.of(rewards).varies,
        )
        may_centre = self.network.elapsed_head is not None
        experience, measured = objective.experience(rollout, known + events, self._episode_sums, may_centre)
        self._episode_sums = measured.episode_sums
        # With this rollout counted, the first reward of a sparse task is not divided by nearly zero.
        self.count(events + measured.statistics + self.network.measure(rollout.observations, rollout.valid, known))
        return experience

    def _informative_rate(self, rollout: Rollout, config: Config) -> Moments | None:
        distribution = self.network.distribution
        if not (correlation_time(config, self.known) and distribution.gaussian.any()):
            return None
        device = self.network.value_head.weight.device
        raw_actions = [torch.from_numpy(part[rollout.valid]).to(device) for part in rollout.raw_actions]
        actions = distribution.box_actions(raw_actions).cpu().numpy()
        return Moments.of(is_informative(rollout.rewards[rollout.valid], actions))

    def count(self, measured: Statistics) -> None:
        self.known += measured
        self.unsent = measured if self.unsent is None else self.unsent + measured

    def take_unsent(self) -> Statistics | None:
        unsent, self.unsent = self.unsent, None
        return unsent


class Sampler:
    """Plays the steps that earn the next gradient, and puts each rollout into the windows when it is complete."""

    def __init__(self, envs: Envs, collector: Collecting, networks: list[Network], random: np.random.Generator) -> None:
        self.policies = [PolicyData(network, random) for network in networks]
        self.masked = False
        self.trial: int | None = None
        """The trial of held weights in which the latest rollout began."""
        self._envs = envs
        self._collector = collector
        self._left = 0
        """The steps that the current rollout still has to take."""
        self._credit = 0.0
        self._episode_lengths: list[int] = []

    def needs_warm_up(self, config: Config) -> bool:
        """Whether no policy is ready to learn. An agent that rarely moves must not hold up the others."""
        return all(policy.lacks_statistics(config) for policy in self.policies)

    def rollouts_drawn(self, pace: Pace) -> int:
        """A gradient's size: the pace's, or less while the windows hold less."""
        return min(pace.rollouts, max(policy.window.rollouts for policy in self.policies))

    def play(self, objective: Objective, pace: Pace, cut_short: Callable[[float], bool]) -> Played:
        """Take a share of a rollout's steps, such that a sample is in `epochs` gradients on average.

        With one epoch, or while there is nothing to learn from, that is a whole rollout. `cut_short` is given the
        share of the steps that is done.
        """
        config = objective.config
        rollouts = self.rollouts_drawn(pace)
        whole = config.epochs == 1 or not rollouts
        if whole:
            wanted = self._left or config.rollout_length
        else:
            self._credit += config.rollout_length * rollouts / config.epochs
            wanted, self._credit = int(self._credit), self._credit % 1
        played, taken, is_cut = Played(), 0, False

        def goes_on() -> bool:
            nonlocal taken, is_cut
            taken += 1
            self._left -= 1
            is_cut = cut_short(taken / wanted)
            return taken < wanted and self._left > 0 and not is_cut

        while taken < wanted and not is_cut:
            if not self._left:
                self._begin_rollout(config, pace)
            earlier = len(played.episodes)
            self._collector.play(goes_on, played)
            self._episode_lengths += [episode.length for _, episode in played.episodes[earlier:]]
            if whole or not self._left:
                self._end_rollout(objective, pace)
        return played

    def _begin_rollout(self, config: Config, pace: Pace) -> None:
        for policy in self.policies:
            policy.network.set_statistics(policy.known)
        known = self.policies[0].known
        self._left = config.rollout_length
        self.trial = pace.trial
        # Correlated noise harms locomotion, even in one rollout, so it waits until rewards are known to be sparse.
        may_correlate = known.informative_reward_rate and self.trial is None
        self._collector.begin(self._left, correlation_time(config, known) if may_correlate else 0.0)

    def _end_rollout(self, objective: Objective, pace: Pace) -> None:
        lengths = self._episode_lengths if self._envs.spaces.agents is None else []
        self._left, self._episode_lengths = 0, []
        warming_up = self.needs_warm_up(objective.config)
        for policy, rollout in zip(self.policies, self._collector.end(), strict=True):
            is_ready = not policy.lacks_statistics(objective.config)
            experience = policy.measure(rollout, objective, lengths) if rollout.valid.any() else None
            self.masked |= rollout.masks is not None
            if not warming_up:
                policy.window.add(experience if is_ready else None, pace.window)
