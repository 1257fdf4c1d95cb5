"""Whether a policy plays much worse when it takes its most likely actions than when it samples them."""

from collections.abc import Callable
from statistics import fmean

from ray_a3c.errors import ConfigError
from ray_a3c.inference.results import Evaluation
from ray_a3c.runs.scores import format_return

EPISODES = (5, 100)
"""The fewest and the most. Between those, each way of playing gets about `STEPS`."""
STEPS = 5000
MAX_EPISODE_STEPS = 27_000
LOST_SHARE = 0.25
"""Greedy play may lose so much of what the policy has gained over random play."""
LOST_DEVIATIONS = 2.0
"""Where it has gained nothing, greedy play may lose so many standard deviations of an episode's return."""


def require_good_greedy_play(evaluate: Callable[..., Evaluation]) -> None:
    """`evaluate` takes the episodes, `max_steps`, and `greedy` or `policy`."""
    try:
        sampled = evaluate(EPISODES[0], max_steps=MAX_EPISODE_STEPS)
        if (episodes := min(int(STEPS / max(fmean(sampled.lengths), 1)), EPISODES[1])) > EPISODES[0]:
            sampled = evaluate(episodes, max_steps=MAX_EPISODE_STEPS)
        episodes = len(sampled.returns)
        limit = min(MAX_EPISODE_STEPS, max(1000, 10 * max(sampled.lengths)))  # greedy play may be stuck in a loop
        greedy = evaluate(episodes, max_steps=limit, greedy=True)
        loss = sampled.difference(greedy)
        if loss.low <= 0:
            return
        gain = sampled.difference(evaluate(episodes, max_steps=limit, policy="random"))
    except Exception as error:
        raise ConfigError(
            "export plays the env, to check that greedy actions score about as well as sampled ones, and cannot: "
            f"{str(error).rstrip('.')}. Mend that, or choose without the check: {_CHOICES}"
        ) from error
    if loss.mean > (LOST_SHARE * gain.mean if gain.low > 0 else LOST_DEVIATIONS * sampled.return_std):
        raise ConfigError(
            f"greedy play scores {format_return(greedy.return_mean)}, where sampling, as in training and evaluate, "
            f"scores {format_return(sampled.return_mean)}. Choose: {_CHOICES}"
        )


_CHOICES = "greedy=False, or --sample, writes a policy that samples, and greedy=True, or --greedy, the greedy one."
