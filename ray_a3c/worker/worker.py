"""The worker: weights in, gradients out. A mode decides the order of its calls."""

import contextlib
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
import torch

from ray_a3c.algorithm.objective import Objective
from ray_a3c.algorithm.optimizers import Optimizer
from ray_a3c.config import Config
from ray_a3c.envs.adapters.building import build_envs
from ray_a3c.envs.context import EnvContext
from ray_a3c.envs.contract import EnvCallTimer, Envs, EnvsSpec
from ray_a3c.envs.sources.source import EnvSource
from ray_a3c.messages import Commands, Gradient, GradientInfo, Pace, Reply, RolloutStats, RunSpec, Versions, WorkerId
from ray_a3c.models.devices import CPU, flushing_denormals, host_view, uses_bfloat16
from ray_a3c.models.flat import FlatWeights
from ray_a3c.models.policy_set import PolicySet, build_model, networks_of
from ray_a3c.models.saved_policy import PolicyState
from ray_a3c.models.statistics import Statistics
from ray_a3c.worker.batches import Batch
from ray_a3c.worker.collector import Collector, Played
from ray_a3c.worker.env_calls import EnvCaller
from ray_a3c.worker.sampler import Collecting, Sampler
from ray_a3c.worker.work_timer import WorkTimer

if TYPE_CHECKING:
    from ray_a3c.worker.multi_agent.matchmaking import Matchmaker

NOISE_INTERVAL = 16
"""One gradient in so many takes a second pass through the network, to measure its noise."""
T = TypeVar("T")
_WORK = {"act": "the model's forward pass", "gradient": "the model's gradient", "update": "the optimiser's step"}


class Link(Protocol):
    """What a runner offers a worker, besides carrying its pushes."""

    def should_stop(self) -> bool:
        """Whether to stop acting at once."""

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
        envs.require_spaces(spec.network.spaces)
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
        self._matchmaker: Matchmaker | None = None
        acting, drawing = (np.random.default_rng([spec.config.seed, *worker_id, stream]) for stream in (1, 2))
        self._sampler = Sampler(envs, self._make_collector(spec, acting, device), networks_of(self.network), drawing)
        self._pace = Pace()
        self._played = Played()
        self._warnings_sent = 0
        self._version = -1
        self._commands = Commands(version=-1)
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
        """Take up a reply. The weights apply at once, and the normalisers' statistics from the next rollout on."""
        if self._pushed_at is not None:
            self._seconds["wait"] += time.perf_counter() - self._pushed_at
        if reply.weights is not None:
            self.weights.values.copy_(host_view(reply.weights))
        self._version = reply.version
        self._pace = reply.pace
        for policy, statistics in zip(self._sampler.policies, reply.statistics, strict=True):
            policy.known = statistics
        if self._matchmaker:
            self._matchmaker.set_pool(reply.opponents or {})
        if reply.commands:
            self.obey(reply.commands)

    def obey(self, commands: Commands) -> None:
        """Take up new settings, and make new calls to the envs."""
        if commands.version > self._commands.version:
            self._commands = commands
            self.objective = Objective(self.config.model_copy(update=commands.settings))
            self._env_caller.catch_up(commands.calls)

    def act(self, preempted: Callable[[float], bool] = lambda share: False) -> None:
        """Take the steps that come before the next gradient. `preempted`, given the share done, may cut them short."""

        def cut_short(share: float) -> bool:
            self.timer.lap()
            return self.link.should_stop() or preempted(share)

        with self.timed("act"):
            self._played = self._sampler.play(self.objective, self._pace, cut_short)
            self._seconds["env"] += self._played.env_seconds
            self._seconds["act"] -= self._played.env_seconds

    def warm_up(self) -> RolloutStats:
        self.act()
        return self._news()

    def draw(self) -> list[Batch]:
        """Draw from the windows. A policy with nothing to learn from has no batch, and its weights are not touched."""
        batches = []
        for policy in self._sampler.policies:
            if experience := policy.window.draw(self._pace.rollouts):
                batches.append(Batch(experience, policy.network, self.objective, policy.known, self._bfloat16))
                if measured := batches[-1].targets.measured:
                    policy.count(Statistics(advantages=measured))
        return batches

    def gradient(self) -> Gradient:
        """The gradient of the policies' losses at the current weights."""
        with self.timed("gradient"), torch.enable_grad(), flushing_denormals():
            batches = self.draw()
            results = [self.objective.loss(batch.predictions, batch.targets) for batch in batches]
            metrics = _mean_by_name([own | batch.metrics for (_, own), batch in zip(results, batches, strict=True)])
            flat, touched = self.weights.gradient([loss for loss, _ in results])
            metrics["gradient_norm"] = torch.linalg.vector_norm(flat).item()
            noise = self._noise(batches) if (self.sent + self.id.index) % NOISE_INTERVAL == 0 else None
        self.sent += 1
        samples = sum(batch.samples for batch in batches)
        rollouts = self._sampler.rollouts_drawn(self._pace)
        info = GradientInfo(self.sent, self._version, samples, self._news(), metrics, rollouts, noise)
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

    def _noise(self, batches: list[Batch]) -> float | None:
        """The squared norm of the gradient's noise. With half of the samples negated, the signal cancels."""
        losses = [self.objective.loss(*batch.with_half_negated())[0] for batch in batches]
        flat, _ = self.weights.gradient(losses)
        return torch.dot(flat, flat).item() if losses else None

    def _answer_call(self, number: int, error: Exception | None) -> None:
        self.link.ask(lambda mode, *answer: mode.learner.commands.answer(*answer), self.id, number, error)

    def _make_collector(self, spec: RunSpec, random: np.random.Generator, device: torch.device) -> Collecting:
        if not isinstance(self.network, PolicySet):
            return Collector(self._envs, self.network, random, device)
        from ray_a3c.worker.multi_agent.collector import MultiAgentCollector
        from ray_a3c.worker.multi_agent.matchmaking import Matchmaker

        self._matchmaker = Matchmaker(spec, self.id, self._fetch_past_policy)
        return MultiAgentCollector(self._envs, self.network, random, device, self._matchmaker)

    def _fetch_past_policy(self, number: int) -> PolicyState | None:
        # A link asks again for as long as the answer is None, so the answer is a list.
        return self.link.ask(lambda mode, number: [mode.learner.past_policy(number)], number).result()[0]

    def _news(self) -> RolloutStats:
        """All that has happened since the last push. The wait for the reply is timed from here."""
        played, self._played = self._played, Played()
        faults, self._envs.faults = self._envs.faults, []
        warnings = self._envs.warnings[self._warnings_sent :]
        self._warnings_sent += len(warnings)
        seconds, self._seconds = dict(self._seconds), defaultdict(float)
        measured = tuple(policy.take_unsent() for policy in self._sampler.policies)
        self._pushed_at = time.perf_counter()
        own = self._sampler.masked, seconds, warnings, self._sampler.trial, self._envs.spec.count
        return RolloutStats(self.id, played.steps, played.episodes, measured, faults, *own)


def _mean_by_name(rows: list[dict[str, float]]) -> dict[str, float]:
    if len(rows) == 1:
        return rows[0]
    return {name: fmean(row[name] for row in rows if name in row) for each in rows for name in each}
