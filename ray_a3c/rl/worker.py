"""A worker: weights in, a gradient out."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from ray_a3c.config import Config
from ray_a3c.envs.adapters import build_envs
from ray_a3c.envs.context import EnvContext
from ray_a3c.envs.contract import CallWatch, Envs, Site
from ray_a3c.envs.source import EnvSource
from ray_a3c.models.flat import FlatWeights
from ray_a3c.models.network import Network
from ray_a3c.rl.batches import Batch
from ray_a3c.rl.devices import CPU, host_view, uses_bfloat16
from ray_a3c.rl.messages import Experience, Gradient, Push, Receipt, Reply, Sender, Setup
from ray_a3c.rl.optimizers import Optimizer
from ray_a3c.rl.rewards import RETURN, RewardScaler
from ray_a3c.rl.rollouts import Collector


def open_envs(
    config: Config,
    source: EnvSource,
    run_dir: Path,
    sender: Sender,
    watch: CallWatch,
    probe: Envs | None = None,
) -> Envs:
    """A worker's envs, with seeds of their own. The global generators, which envs often use, get some too."""
    seeds = np.random.default_rng([config.seed, *sender, 0])
    for seed_global in (random.seed, np.random.seed, torch.default_generator.manual_seed):
        seed_global(int(seeds.integers(2**32)))
    first = EnvContext(run_dir, "train", sender.worker * config.envs_per_worker, sender.worker)
    site = Site(first, config.envs_per_worker, seeds, config.max_failures, config.rollout_length, watch)
    return build_envs(source, site, probe)


class Worker:
    def __init__(self, setup: Setup, sender: Sender, envs: Envs, device: torch.device = CPU) -> None:
        self.sender = sender
        self.sent = 0
        self.cut_short: Callable[[int], bool] = lambda steps: False
        self.network = Network.build(setup.blueprint)
        self.weights = FlatWeights(self.network, device)
        self.config, self._envs, self._device = setup.config, envs, device
        self._bfloat16 = uses_bfloat16(setup.config, self.network, device)
        actions = np.random.default_rng([setup.config.seed, *sender, 1])
        self._collector = Collector(envs, self.network, actions, device)
        self._rewards = RewardScaler(setup.config)
        self._batch: Batch | None = None
        self._idle_since: float | None = None
        self._update_seconds = 0.0
        envs.reset()

    def work(self, reply: Reply) -> Push:
        """Take the learner's answer, and make the next push: from a new rollout, or one more pass."""
        started = time.perf_counter()
        experience = Experience(self.sender)
        waited = started - (self._idle_since or started) - self._update_seconds
        experience.seconds, self._update_seconds = {"update": self._update_seconds, "wait": waited}, 0.0
        if reply.weights is not None:
            self.weights.values.copy_(host_view(reply.weights))
        batch = self._batch or self._collect(reply, experience)
        push = experience if batch is None else self._gradient(batch, reply, experience)
        self._idle_since = time.perf_counter()
        return push

    def make_optimizer(self, shared: np.ndarray | None = None) -> Optimizer:
        """For modes in which workers make the updates: of their own weights, or of those in `shared`."""
        optimizer = Optimizer(self.config, self.weights.slots, self.weights.values, self._bfloat16)
        if shared is not None:
            optimizer.work_in(shared)
        return optimizer

    @contextlib.contextmanager
    def updating(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._update_seconds += time.perf_counter() - started

    def _collect(self, reply: Reply, experience: Experience) -> Batch | None:
        """A new batch, or None if this rollout only warms up the normalisers."""
        started, network, known = time.perf_counter(), self.network, reply.statistics
        network.set_statistics(known)
        rollout = self._collector.collect(self.config.rollout_length, self.cut_short)
        rewards, experience.moments = self._rewards.scale(rollout, known)
        experience.steps, experience.episodes = int(rollout.valid.sum()), rollout.episodes
        experience.faults, self._envs.faults = self._envs.faults, []
        experience.masked = rollout.masks is not None
        if experience.steps:
            experience.moments |= network.measure(rollout.observations, rollout.valid, known)
        needed = [*network.wanted_statistics(known), *([RETURN] if self._rewards.normalise else [])]
        warm = all(name in known for name in needed)
        batch = Batch(rollout, rewards, network, self._device, self._bfloat16) if warm else None
        experience.seconds["env"] = rollout.env_seconds
        experience.seconds["act"] = time.perf_counter() - started - rollout.env_seconds
        return batch

    def _gradient(self, batch: Batch, reply: Reply, experience: Experience) -> Gradient:
        started = time.perf_counter()
        with torch.enable_grad():
            loss, metrics = batch.loss(self.config)
            values, touched = self.weights.gradient(loss)
        metrics["gradient_norm"] = torch.linalg.vector_norm(values).item()
        self._batch = batch if batch.passes < self.config.epochs else None
        self.sent += 1
        experience.seconds["gradient"] = time.perf_counter() - started
        receipt = Receipt(self.sent, reply.version, batch.samples, experience, metrics, self._batch is None)
        return Gradient(values.cpu().numpy(), np.array(touched) & (batch.samples > 0), (receipt,))
