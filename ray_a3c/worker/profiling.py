"""How many workers an env can use before the learner's time on their pushes outweighs the work that they share."""

import math
import pickle
import time
import timeit
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from ray_a3c.envs.contract import Envs
from ray_a3c.messages import Commands, RunSpec, WorkerId
from ray_a3c.worker.worker import Worker

SAMPLES = 256
MAX_SECONDS = 0.3
# Estimates of what the learner spends on receiving a gradient and answering it. The fixed part is counted in round
# trips of the gradient's metadata through pickle, so that it follows the CPU's speed, as the work does.
PUSH_ROUND_TRIPS = 6
PUSH_SECONDS_PER_BYTE = 2e-10


class _Deadline:
    def __init__(self) -> None:
        self.time = math.inf

    def should_stop(self) -> bool:
        return time.monotonic() > self.time

    def ask(self, *arguments: Any) -> Future[Any]:
        raise TypeError("a trial rollout has no learner to ask")


def useful_workers(spec: RunSpec, envs: Envs) -> int:
    """Time a short rollout and its gradient, and return the best number of workers, rounded up to a power of 2.

    With W workers, a rollout of every env takes `work / W + W * pushes`, which is least at the root of their ratio.
    """
    config = spec.config
    link = _Deadline()
    length = math.ceil(SAMPLES / envs.spec.count)
    trial = config.replace(rollout_length=length, normalize_observations=False, normalize_rewards=False)
    worker = Worker(
        replace(spec, config=trial, network=replace(spec.network, config=trial)), WorkerId(0, 0), envs, link, Commands()
    )
    link.time = time.monotonic() + MAX_SECONDS
    worker.act()
    played = worker.gradient().infos[0].rollout  # the first one is slow, as torch warms up
    metadata = worker.gradient().without_values()
    seconds = played.seconds["env"] + config.epochs * _least_seconds(worker.gradient, 2)
    samples = 2 * (config.batch_size or config.envs_per_worker * config.rollout_length)
    samples *= envs.spaces.agents.per_step if envs.spaces.agents else 1
    work = seconds / max(played.steps, 1) * samples
    round_trip = _least_seconds(lambda: pickle.loads(pickle.dumps(metadata)), 10)
    pushes = config.epochs * (PUSH_ROUND_TRIPS * round_trip + PUSH_SECONDS_PER_BYTE * worker.weights.values.nbytes)
    return 2 ** math.ceil(math.log2(max(work / pushes, 1)) / 2)


def _least_seconds(call: Callable[[], object], repeats: int) -> float:
    """Time the quickest of several calls, in CPU time, as other workers may still be starting on the same cores."""
    return min(timeit.repeat(call, timer=time.thread_time, repeat=repeats, number=1))
