"""The worker: weights in, gradients out. A mode decides the order of its calls."""

import contextlib
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from ray_a3c.algorithm.objective import Objective
from ray_a3c.algorithm.optimizers import Optimizer
from ray_a3c.config import Config
from ray_a3c.envs.adapters.building import build_envs
from ray_a3c.envs.context import EnvContext
from ray_a3c.envs.contract import EnvCallTimer, Envs, EnvsSpec
from ray_a3c.envs.sources.source import EnvSource
from ray_a3c.messages import Commands, Gradient, GradientInfo, Reply, RolloutStats, RunSpec, Versions, WorkerId
from ray_a3c.models.devices import CPU, flushing_denormals, host_view, uses_bfloat16
from ray_a3c.models.flat import FlatWeights
from ray_a3c.models.policy_set import PolicySet, build_model
from ray_a3c.models.saved_policy import PolicyState
from ray_a3c.worker.batches import Batch, PolicyBatch
from ray_a3c.worker.env_calls import EnvCaller
from ray_a3c.worker.sampler import Sampler
from ray_a3c.worker.work_timer import WorkTimer

if TYPE_CHECKING:
    from ray_a3c.worker.multi_agent.sampler import MultiAgentSampler

T = TypeVar("T")
_WORK = {"act": "the model's forward pass", "gradient": "the model's gradient", "update": "the optimiser's step"}


class Link(Protocol):
    """What a runner offers a worker, besides carrying its pushes."""

    def should_stop(self) -> bool:
        """Whether to cut the current rollout short."""

    def ask(self, method: Callable[..., T | None], *arguments: Any) -> Future[T]:
        """Call a method of the learner's mode, and again at each change there until it returns a value."""


def open_envs(
    config: Config, source: EnvSource, run_dir: Path, worker: WorkerId, timer: EnvCallTimer, probe: Envs | None = None
) -> Envs:
    """Build a worker's envs, with seeds of their own. The global generators, which envs often use, are seeded too."""
    seeds = np.random.default_rng([config.seed, *worker, 0])
    for seed_global in (random.seed, np.random.seed, torch.default_generator.manual_seed):
        seed_global(int(seeds.integers(2**32)))
    first = EnvContext(run_dir, "train", worker.index * config.envs_per_worker, worker.index)
    spec = EnvsSpec(first, config.envs_per_worker, seeds, config.max_failures, config.rollout_length, timer)
    return build_envs(source, spec, probe)


class Worker:
    def __init__(
        self,
        spec: RunSpec,
        worker_id: WorkerId,
        envs: Envs,
        link: Link,
        commands: Commands,
        device: torch.device = CPU,
        timer: WorkTimer | None = None,
    ) -> None:
        self.objective = Objective(spec.config)
        self.id = worker_id
        self.link = link
        self.sent = 0
        self.timer = timer or WorkTimer()
        with self.timer.timing("building the model"):
            self.network = build_model(spec.network)
        self.weights = FlatWeights(self.network, device)
        self._envs = envs
        self._bfloat16 = uses_bfloat16(spec.config, self.network, device)
        self._sampler = self._make_sampler(spec, device)
        self._warnings_sent = 0
        self._version = -1
        self._commands = Commands(version=-1)
        self._new_settings: dict[str, Any] = {}
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._pushed_at: float | None = None
        self._env_caller = EnvCaller(envs, self._answer_call)
        self.obey(commands)
        envs.reset()

    @property
    def config(self) -> Config:
        return self.objective.config

    @property
    def versions(self) -> Versions:
        return Versions(self._version, self._commands.version)

    @property
    def needs_warm_up(self) -> bool:
        """Whether a normaliser has no statistics yet."""
        return self._sampler.needs_warm_up(self.config)

    def load(self, reply: Reply) -> None:
        """Take up a reply. The weights apply at once, and the statistics from the next rollout on."""
        if self._pushed_at is not None:
            self._seconds["wait"] += time.perf_counter() - self._pushed_at
        if reply.weights is not None:
            self.weights.values.copy_(host_view(reply.weights))
        self._version = reply.version
        self._sampler.load(reply)
        if reply.commands:
            self.obey(reply.commands)

    def obey(self, commands: Commands) -> None:
        """Make new calls to the envs at once. New settings apply from the next rollout on."""
        if commands.version > self._commands.version:
            self._commands = commands
            self._new_settings = commands.settings
            self._env_caller.catch_up(commands.calls)

    def collect(self, preempted: Callable[[int], bool] = lambda steps: False) -> Batch:
        """Collect one rollout with the current weights. `preempted`, given its steps so far, may cut it short."""

        def cut_short(steps: int) -> bool:
            self.timer.lap()
            return self.link.should_stop() or preempted(steps)

        with self.timed("act"):
            if self._new_settings:
                self.objective = Objective(self.config.model_copy(update=self._new_settings))
                self._new_settings = {}
            batch = self._sampler.sample(self.objective, cut_short)
            self._seconds["env"] += batch.env_seconds
            self._seconds["act"] -= batch.env_seconds
            return batch

    def warm_up(self) -> RolloutStats:
        return self._stamped(self.collect().stats)

    def gradient(self, batch: Batch, epoch: int) -> Gradient:
        """Compute the gradient of the loss at the current weights. In epoch 0 those must be the weights that acted."""
        with self.timed("gradient"), torch.enable_grad(), flushing_denormals():
            results = [self._loss(each, epoch) for each in batch.policies.values()]
            flat, touched = self.weights.gradient([loss for loss, _ in results])
            metrics = _mean_by_name([own for _, own in results])
            metrics["gradient_norm"] = torch.linalg.vector_norm(flat).item()
        self.sent += 1
        stats = self._stamped(_with_advantage_statistics(batch) if epoch == 0 else RolloutStats(self.id))
        info = GradientInfo(self.sent, self._version, batch.samples, stats, metrics, epoch + 1 == self.config.epochs)
        return Gradient(flat.cpu().numpy(), np.array(touched), (info,))

    def warn(self, warning: str) -> None:
        """Have the driver log this, once."""
        self._envs.warn(warning)

    def make_optimizer(self) -> Optimizer:
        """Build an optimiser over this worker's weights, for modes whose workers make the updates."""
        return Optimizer(self.config, self.weights.slices, self.weights.values, self._bfloat16)

    @contextlib.contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        with self.timer.timing(_WORK[phase]):
            yield
        self._seconds[phase] += time.perf_counter() - started

    def _loss(self, batch: PolicyBatch, epoch: int) -> tuple[Tensor, dict[str, float]]:
        predictions = batch.predict(self._bfloat16)
        if epoch == 0:
            values = batch.values_and_next(predictions)
            batch.targets = self.objective.targets(batch.experience, predictions.log_probs, *values)
        loss, metrics = self.objective.loss(predictions, batch.targets)
        return loss, metrics | batch.metrics

    def _answer_call(self, number: int, error: Exception | None) -> None:
        self.link.ask(lambda mode, *answer: mode.learner.commands.answer(*answer), self.id, number, error)

    def _make_sampler(self, spec: RunSpec, device: torch.device) -> "Sampler | MultiAgentSampler":
        if not isinstance(self.network, PolicySet):
            return Sampler(self._envs, self.network, self.id, spec.config.seed, device)
        from ray_a3c.worker.multi_agent.matchmaking import Matchmaker
        from ray_a3c.worker.multi_agent.sampler import MultiAgentSampler

        matchmaker = Matchmaker(spec, self.id, self._fetch_past_policy)
        return MultiAgentSampler(self._envs, self.network, self.id, spec.config.seed, device, matchmaker)

    def _fetch_past_policy(self, number: int) -> PolicyState | None:
        # A link asks again for as long as the answer is None, so the answer is a list.
        return self.link.ask(lambda mode, number: [mode.learner.past_policy(number)], number).result()[0]

    def _stamped(self, stats: RolloutStats) -> RolloutStats:
        """Add the faults, warnings and time since the last push, and begin to time the wait for the reply."""
        faults, self._envs.faults = self._envs.faults, []
        warnings = self._envs.warnings[self._warnings_sent :]
        self._warnings_sent += len(warnings)
        stamped = replace(stats, faults=faults, warnings=warnings, seconds=dict(self._seconds))
        self._seconds.clear()
        self._pushed_at = time.perf_counter()
        return stamped


def _with_advantage_statistics(batch: Batch) -> RolloutStats:
    statistics = list(batch.stats.statistics)
    for policy, each in batch.policies.items():
        statistics[policy] += each.targets.measured
    return replace(batch.stats, statistics=tuple(statistics))


def _mean_by_name(rows: list[dict[str, float]]) -> dict[str, float]:
    if len(rows) == 1:
        return rows[0]
    return {name: fmean(row[name] for row in rows if name in row) for each in rows for name in each}
