"""The worker: weights in, gradients out. A mode decides the order of its calls."""

import contextlib
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
import torch

from ray_a3c.algorithm import recipe
from ray_a3c.algorithm.optimizers import Optimizer
from ray_a3c.config import Config
from ray_a3c.envs.adapters.building import build_envs
from ray_a3c.envs.context import EnvContext
from ray_a3c.envs.contract import EnvCallTimer, Envs, EnvsSpec
from ray_a3c.envs.sources.source import EnvSource
from ray_a3c.messages import (
    CallAnswer,
    Checkpoint,
    Commands,
    Gradient,
    GradientInfo,
    Reply,
    RolloutStats,
    RunSpec,
    Versions,
    WorkerId,
)
from ray_a3c.models.devices import CPU, flushing_denormals, host_view, uses_bfloat16
from ray_a3c.models.flat import FlatWeights
from ray_a3c.models.policy_set import PolicySet, build_model
from ray_a3c.worker.batches import Batch
from ray_a3c.worker.env_calls import EnvCaller
from ray_a3c.worker.sampler import Sampler
from ray_a3c.worker.work_timer import WorkTimer

if TYPE_CHECKING:
    from ray_a3c.worker.multi_agent.sampler import MultiAgentSampler, PolicyBatches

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
    """A worker's envs, with seeds of their own. The global generators, which envs often use, are seeded too."""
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
        device: torch.device = CPU,
        timer: WorkTimer | None = None,
    ) -> None:
        self.config = spec.config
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
        self._version = self._acting_version = -1
        self._commands = Commands()
        self._new_settings: dict[str, Any] = {}
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._pushed_at: float | None = None
        self.env_caller = EnvCaller(envs, self._answer_call)
        self.env_caller.catch_up(spec.calls)
        envs.reset()

    @property
    def versions(self) -> Versions:
        return Versions(self._version, self._commands.version)

    @property
    def needs_warm_up(self) -> bool:
        """Whether a normaliser has no statistics yet."""
        return self._sampler.needs_warm_up(self.config)

    def load(self, reply: Reply) -> None:
        """Take the weights, and call the envs, at once. Statistics and settings take effect with the next rollout."""
        if self._pushed_at is not None:
            self._seconds["wait"] += time.perf_counter() - self._pushed_at
        if reply.weights is not None:
            self.weights.values.copy_(host_view(reply.weights))
        self._version = reply.version
        self._sampler.load(reply)
        if reply.commands and reply.commands.version > self._commands.version:
            self._commands = reply.commands
            self._new_settings = reply.commands.settings
            self.env_caller.catch_up(reply.commands.calls)

    def collect(self, preempted: Callable[[int], bool] = lambda steps: False) -> "Batch | PolicyBatches":
        """One rollout with the current weights. `preempted`, given its steps so far, may cut it short."""

        def cut_short(steps: int) -> bool:
            self.timer.lap()
            return self.link.should_stop() or preempted(steps)

        with self.timed("act"):
            if self._new_settings:
                self.config = self.config.model_copy(update=self._new_settings)
                self._new_settings = {}
            self._acting_version = self._version
            batch = self._sampler.sample(self.config, cut_short)
            batch.stats.faults, self._envs.faults = self._envs.faults, []
            self._seconds["env"] += batch.env_seconds
            self._seconds["act"] -= batch.env_seconds
            return batch

    def warm_up(self) -> RolloutStats:
        return self._stamped(self.collect().stats)

    def gradient(self, batch: "Batch | PolicyBatches", epoch: int) -> Gradient:
        """The gradient of the loss at the current weights. In epoch 0 those must be the weights that acted."""
        with self.timed("gradient"), torch.enable_grad(), flushing_denormals():
            loss, metrics = batch.loss(epoch, self.config, self._bfloat16, self._moves_clip(epoch))
            flat, touched = self.weights.gradient(loss)
            metrics["gradient_norm"] = torch.linalg.vector_norm(flat).item()
        self.sent += 1
        samples = batch.samples
        stats = self._stamped(batch.stats if epoch == 0 else RolloutStats(self.id))
        info = GradientInfo(self.sent, self._version, samples, stats, metrics, epoch + 1 == self.config.epochs)
        return Gradient(flat.cpu().numpy(), np.array(touched) & (samples > 0), (info,))

    def warn(self, warning: str) -> None:
        """Have the driver log this, once."""
        self._envs.warn(warning)

    def make_optimizer(self) -> Optimizer:
        """For modes whose workers make the updates."""
        return Optimizer(self.config, self.weights.slices, self.weights.values, self._bfloat16)

    @contextlib.contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        with self.timer.timing(_WORK[phase]):
            yield
        self._seconds[phase] += time.perf_counter() - started

    def _moves_clip(self, epoch: int) -> bool:
        """One update since the rollout is its own. The last epoch never moves the clip, or none would be clipped."""
        overtaken = self._version > self._acting_version + 1
        return overtaken and epoch == 1 and self.config.epochs > 2 and self.config.recipe > 2 and recipe.MOVE_CLIP

    def _answer_call(self, answer: CallAnswer) -> None:
        self.link.ask(lambda mode, *arguments: mode.learner.call_answers.add(*arguments), self.id, answer)

    def _make_sampler(self, spec: RunSpec, device: torch.device) -> "Sampler | MultiAgentSampler":
        if not isinstance(self.network, PolicySet):
            return Sampler(self._envs, self.network, self.id, spec.config.seed, device)
        from ray_a3c.worker.multi_agent.matchmaking import Matchmaker
        from ray_a3c.worker.multi_agent.sampler import MultiAgentSampler

        matchmaker = Matchmaker(spec, self.id, self._fetch_past_policy)
        return MultiAgentSampler(self._envs, self.network, self.id, spec.config.seed, device, matchmaker)

    def _fetch_past_policy(self, number: int) -> Checkpoint:
        return self.link.ask(lambda mode, number: mode.learner.past_policy(number), number).result()

    def _stamped(self, stats: RolloutStats) -> RolloutStats:
        """Add the time spent since the last push, and begin to wait for the reply."""
        stats.seconds = dict(self._seconds)
        self._seconds.clear()
        stats.warnings = self._envs.warnings[self._warnings_sent :]
        self._warnings_sent += len(stats.warnings)
        self._pushed_at = time.perf_counter()
        return stats
