"""What the numbers show about a run that is not learning, and what to try. Each finding is said once."""

import math
from collections import Counter, deque
from collections.abc import Iterator
from statistics import median

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from ray_a3c.config import Config
from ray_a3c.envs.spaces import Leaf, categories, leaves
from ray_a3c.learner.state import WINDOW
from ray_a3c.learner.status import LearnerStatus
from ray_a3c.messages import Report

PATIENCE_STEPS = 100_000
"""A lack of progress is judged only after this many steps for each 32 envs, or after half of `total_steps`."""
REPORTS_IN_A_ROW = 3
FIRST_EPISODES = 20
WILD_KL = 1.0
"""Even with many actions, healthy runs are at about a tenth of this or less."""
ADVICE = {
    "kl": "each update replaces the policy (approx_kl {:.3g}, not about 0.02). Try a lower lr.",
    "episodes": "no episode has ended in the {:,} steps of each env, so there is no return to show. If episodes are "
    "longer, train on or lower total_envs. If they never end, they need a time limit.",
    "long": "no episode has ended, so there is no return to show: each env has taken {:,} of up to {:,} steps. "
    "Train on, or lower total_envs.",
    "fallen": "the return has fallen to {:.4g} from {:.4g}. The `best` checkpoint keeps the better policy. "
    "Try a lower lr.",
    "reward": "every episode has returned 0. Check that the env pays, or shape its reward.",
    "entropy": "the entropy has collapsed to {:.3g} with no gain in return, so the policy no longer explores. "
    "Try a lower lr or a higher entropy_coef.",
    "bounds": "{:.0%} of the actions are stuck at their bounds, with no gain in return. "
    "Try a lower lr or initial_std, and check the action space.",
    "critic": "the critic explains nothing (explained_variance {:.2f}) and the return has not risen. "
    "Check that the observation holds what the reward depends on, or try recurrent: lstm.",
    "workers": "an update has {:,} samples, and the gradient noise scale is about {:,.0f}. "
    "More workers or envs will not make this run learn sooner.",
}
Findings = Iterator[tuple[str, tuple[float, ...]]]
"""Each is a key of `ADVICE`, and the numbers for its text."""


class Diagnostics:
    def __init__(self, action_space: Space, initial_std: float, is_new: bool, time_limit: int | None = None) -> None:
        """A run that is not `is_new` goes on from a trained policy, and so need not improve."""
        self._collapsed_entropy = sum(_collapsed_entropy(leaf, initial_std) for leaf in leaves(action_space, "action"))
        self._first_returns: list[float] = []
        self._returns: deque[float] = deque(maxlen=WINDOW)
        self._best = -math.inf
        self._is_new = is_new
        self._time_limit = time_limit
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
            for name, numbers in findings.items():
                if self._streaks[name] >= REPORTS_IN_A_ROW and name not in self._said:
                    self._said.add(name)
                    yield f"at step {report['env_steps']:,}, {ADVICE[name].format(*numbers)}"

    def _findings(self, report: Report, config: Config) -> Findings:
        envs = config.envs_per_worker * (config.workers or 1)
        overdue = report["env_steps"] >= min(PATIENCE_STEPS * max(envs / 32, 1), config.total_steps / 2)
        yield from self._too_many_workers(report, config)
        if (kl := report["approx_kl"] or 0) > WILD_KL:
            yield "kl", (kl,)
        if not report["episodes"]:
            if overdue:
                taken = report["env_steps"] // envs
                yield ("long", (taken, self._time_limit)) if self._time_limit else ("episodes", (taken,))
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
            yield "fallen", (now, self._best)
        if now > first + noise or not self._is_new:
            return
        if overdue and not self._was_rewarded:
            yield "reward", ()
        elif report["entropy"] is not None and report["entropy"] < self._collapsed_entropy:
            yield "entropy", (report["entropy"],)
        elif (report["action_saturation"] or 0) > 0.9:
            yield "bounds", (report["action_saturation"],)
        elif overdue and report["explained_variance"] is not None and report["explained_variance"] < 0.05:
            yield "critic", (report["explained_variance"],)

    def _too_many_workers(self, report: Report, config: Config) -> Findings:
        """Find a batch that has outgrown both the preset's and the gradient noise scale."""
        gradients = config.gradients_per_update or config.workers or 1
        batch = config.envs_per_worker * config.rollout_length * gradients
        if report["gradient_noise_scale"] is not None and batch >= 4 * (config.batch_size or math.inf):
            self._noise_scales.append(report["gradient_noise_scale"])
            if len(self._noise_scales) == self._noise_scales.maxlen and (scale := median(self._noise_scales)) < batch:
                yield "workers", (batch, scale)


def _collapsed_entropy(leaf: Leaf, initial_std: float) -> float:
    """The entropy at a twentieth of the first standard deviation, or 3% of that of a uniform choice."""
    if isinstance(leaf.space, Box):
        return math.prod(leaf.shape) * math.log(initial_std / 20 * math.sqrt(math.tau * math.e))
    return 0.03 * sum(math.log(size) for _, size in categories(leaf.space) or [(0, 2)])
