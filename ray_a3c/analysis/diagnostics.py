"""What the numbers show about a run that is not learning, and what to try. Each finding is said once."""

import math
from collections import Counter, deque
from collections.abc import Iterator
from statistics import median

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from ray_a3c.config import Config
from ray_a3c.envs.spaces import categories, leaves
from ray_a3c.learner.state import WINDOW
from ray_a3c.learner.status import LearnerStatus
from ray_a3c.messages import Report

PATIENCE_STEPS = 100_000
"""A lack of progress is judged only after this many steps for each 32 envs, or after half of `total_steps`."""
REPORTS_IN_A_ROW = 3
FIRST_EPISODES = 20
WILD_KL = 1.0
"""Even with many actions, healthy runs are at about a tenth of this or less."""


class Diagnostics:
    def __init__(self, action_space: Space, initial_std: float, is_new: bool) -> None:
        """A run that is not `is_new` goes on from a trained policy, and so need not improve."""
        self._collapsed_entropy = 0.0
        for leaf in leaves(action_space, "action"):
            if isinstance(leaf.space, Box):  # a twentieth of the first standard deviation
                self._collapsed_entropy += math.prod(leaf.shape) * math.log(
                    initial_std / 20 * math.sqrt(math.tau * math.e)
                )
            else:
                self._collapsed_entropy += 0.03 * sum(math.log(size) for _, size in categories(leaf.space) or [(0, 2)])
        self._first_returns: list[float] = []
        self._returns: deque[float] = deque(maxlen=WINDOW)
        self._best = -math.inf
        self._is_new = is_new
        self._was_rewarded = False
        self._is_zero_sum = False
        """If so, the return cannot rise, however well the run learns."""
        self._noise_scales: deque[float] = deque(maxlen=10)
        self._streaks: Counter[str] = Counter()
        self._said: set[str] = set()

    def check(self, status: LearnerStatus, config: Config) -> Iterator[str]:
        returns = [row[3] for row in status.episodes]
        self._first_returns += returns[: FIRST_EPISODES - len(self._first_returns)]
        self._returns += returns
        self._was_rewarded |= any(returns)
        for report in status.reports:
            findings = dict(self._findings(report, config))
            self._streaks = Counter({name: self._streaks[name] + 1 for name in findings})
            for name, advice in findings.items():
                if self._streaks[name] >= REPORTS_IN_A_ROW and name not in self._said:
                    self._said.add(name)
                    yield f"at step {report['env_steps']:,}, {advice}"

    def _findings(self, report: Report, config: Config) -> Iterator[tuple[str, str]]:
        envs = config.envs_per_worker * (config.workers or 1)
        overdue = report["env_steps"] >= min(PATIENCE_STEPS * max(envs / 32, 1), config.total_steps / 2)
        yield from self._too_many_workers(report, config)
        if (kl := report["approx_kl"] or 0) > WILD_KL:
            yield "kl", f"each update replaces the policy (approx_kl {kl:.3g}, not about 0.02). Try a lower lr."
        if not report["episodes"]:
            if overdue:
                yield "episodes", "no episode has ended, so there is no return to show. Give the env a time limit."
            return
        by_agent = [value for name, value in report.items() if name.startswith("return/")]
        self._is_zero_sum |= report.get("elo") is not None or (any(by_agent) and not self._was_rewarded)
        if len(self._returns) < FIRST_EPISODES or self._is_zero_sum:
            return
        # One wild episode must not hide a gain.
        low, high = np.quantile([*self._first_returns, *self._returns], [0.03, 0.97], method="nearest")
        early, late = np.clip(self._first_returns, low, high), np.clip(self._returns, low, high)
        first, now = early.mean(), late.mean()
        self._best = max(self._best, now)
        noise = 3 * math.sqrt(early.var() / len(early) + late.var() / len(late))
        if self._best - now > max(noise, (self._best - first) / 2) and self._best > first + noise:
            yield (
                "fallen",
                (
                    f"the return has fallen to {now:.4g} from {self._best:.4g}. The `best` checkpoint keeps the better "
                    "policy. Try a lower lr."
                ),
            )
        if now > first + noise or not self._is_new:
            return
        if overdue and not self._was_rewarded:
            yield (
                "reward",
                "every episode has returned 0. Check that the env pays, or shape its reward.",
            )
        elif report["entropy"] is not None and report["entropy"] < self._collapsed_entropy:
            yield (
                "entropy",
                (
                    f"the entropy has collapsed to {report['entropy']:.3g} with no gain in return, so the policy "
                    "no longer explores. Try a lower lr or a higher entropy_coef."
                ),
            )
        elif (report["action_saturation"] or 0) > 0.9:
            yield (
                "bounds",
                (
                    f"{report['action_saturation']:.0%} of the actions are stuck at their bounds, with no gain "
                    "in return. Try a lower lr or initial_std, and check the action space."
                ),
            )
        elif overdue and report["explained_variance"] is not None and report["explained_variance"] < 0.05:
            yield (
                "critic",
                (
                    f"the critic explains nothing (explained_variance {report['explained_variance']:.2f}) and the "
                    "return has not risen. Check that the observation holds what the reward depends on, or try "
                    "recurrent: lstm."
                ),
            )

    def _too_many_workers(self, report: Report, config: Config) -> Iterator[tuple[str, str]]:
        """Only a batch that has outgrown the preset's is judged: up to there, more workers divide the same work."""
        gradients = config.gradients_per_update or config.workers or 1
        batch = config.envs_per_worker * config.rollout_length * gradients
        if report["gradient_noise_scale"] is not None and batch >= 4 * (config.batch_size or math.inf):
            self._noise_scales.append(report["gradient_noise_scale"])
            if len(self._noise_scales) == self._noise_scales.maxlen and (scale := median(self._noise_scales)) < batch:
                yield (
                    "workers",
                    (
                        f"an update has {batch:,} samples, and the gradient noise scale is about {scale:,.0f}. "
                        "More workers or envs will not make this run learn sooner."
                    ),
                )
