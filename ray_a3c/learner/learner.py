"""The learner: gradients in, weights out. A mode decides when it updates."""

import math
from typing import Any

import numpy as np
import torch

from ray_a3c.algorithm import recipe
from ray_a3c.algorithm.optimizers import Optimizer, learning_rate, scale_for_kl
from ray_a3c.config.batch import derive
from ray_a3c.imitation.cloning import clone
from ray_a3c.learner.averaging import GradientMean
from ray_a3c.learner.ledger import Ledger
from ray_a3c.learner.pool import OpponentPool
from ray_a3c.learner.reporter import Reporter
from ray_a3c.learner.state import TrainingState
from ray_a3c.learner.stopping import StopRule
from ray_a3c.messages import (
    Checkpoint,
    Commands,
    EnvCall,
    Gradient,
    GradientInfo,
    Push,
    Reply,
    RolloutStats,
    RunSpec,
    WorkerId,
)
from ray_a3c.models.devices import CPU, host_copy, host_view, uses_bfloat16
from ray_a3c.models.flat import FlatWeights
from ray_a3c.models.policy_arrays import load_policy_arrays, policy_arrays
from ray_a3c.models.policy_set import build_model, networks_of
from ray_a3c.worker.env_calls import CallAnswers


class Learner:
    """Holds the model and the optimiser on `device`. Only host arrays come in and go out."""

    def __init__(self, spec: RunSpec, checkpoint: Checkpoint | None = None, device: torch.device = CPU) -> None:
        """`checkpoint` is a learner to continue, or a policy alone to start from."""
        self.config = spec.config
        self.commands = Commands(calls=spec.calls)
        self.call_answers = CallAnswers()
        self.workers: set[WorkerId] = set()
        self.agents = spec.network.spaces.agents
        self.network = build_model(spec.network)
        for network in networks_of(self.network):
            if spec.config.recipe > 1 and recipe.ZERO_VALUE_HEAD and not network.convolves:
                network.value_head.weight.data.zero_()
        self.weights = FlatWeights(self.network, device)
        bfloat16 = uses_bfloat16(spec.config, self.network, device)
        self.optimizer = Optimizer(spec.config, self.weights.slices, self.weights.values, bfloat16)
        self._mean = GradientMean(len(self.weights.values), len(self.weights.slices), device)
        self._parts: list[GradientInfo] = []
        self._published: np.ndarray | None = None

        record = checkpoint.record if checkpoint else {}
        self.state = TrainingState.from_json(record["books"]) if record else TrainingState()
        self.ledger = Ledger.from_json(record["books"]["ledger"]) if record else Ledger()
        self.pool = OpponentPool(checkpoint)
        self.stop_rule = StopRule(self.state, record.get("first_second", self.state.clock.seconds))
        if self.state.held_since is not None:  # the target may have changed
            self.stop_rule.hold_or_release_weights(self.config)
        self.reporter = Reporter(self, record.get("best_rank"))
        if checkpoint is not None:
            self.state.statistics = load_policy_arrays(self.network, checkpoint)
            if record:
                self._load_optimizer(checkpoint)
        elif spec.config.demonstrations is not None:
            self.state.statistics = clone(networks_of(self.network)[0], spec)

    @property
    def lr(self) -> float:
        if self.state.held_since is not None:
            return 0.0
        scale = 1.0 if self.config.target_kl is None else self.state.lr_scale
        return scale * learning_rate(self.config, self.state.scheduled_steps)

    @property
    def pending(self) -> int:
        return self.ledger["pending"]

    @property
    def gradients_per_update(self) -> int:
        return self.config.gradients_per_update or 1

    @property
    def stop_reason(self) -> str | None:
        return self.stop_rule.check(self.config)

    def admit(self, push: Push) -> Gradient | None:
        """Count a push. Returns its gradient if that is to be applied: finite, fresh and not a duplicate."""
        if isinstance(push, RolloutStats):
            self._count(push)
            return None
        bound = math.inf if self.config.max_staleness is None else self.config.max_staleness
        column, infos = self.ledger.enter(push, oldest_version=self.state.version - bound)
        for info in infos:
            self.reporter.metrics.add(info)
            self._count(info.rollout)
            self.stop_rule.nonfinite_in_a_row = self.stop_rule.nonfinite_in_a_row + 1 if column == "nonfinite" else 0
            if column == "pending" and info.last_epoch and info.samples:
                self._follow_kl(info)
        return push if column == "pending" else None

    def accumulate(self, gradient: Gradient) -> None:
        self._mean.add(gradient)
        self._parts += gradient.infos

    def update(self) -> None:
        """Step the optimiser with the mean of the pending gradients, if there are any."""
        if self.pending:
            if sum(part.samples for part in self._parts) == self._mean.samples:  # a checkpoint keeps no parts
                self.reporter.metrics.noise_scale.add(self._parts, self._mean.values)
            self._parts = []
            self.optimizer.step(self._mean.values, self._mean.touched, self.lr)
            self._mean.clear()
            self.commit()
            self.grow_pool()

    def grow_pool(self) -> None:
        """The weights must be current, which they are only at reports in modes whose workers make the updates."""
        if self.config.past_opponents:
            self.pool.add_if_due(self.state.version, self.policy_checkpoint)

    def past_policy(self, number: int) -> Checkpoint:
        policy = self.pool.policy(number)
        self.reporter.metrics.learner_bytes += sum(array.nbytes for array in policy.arrays.values())
        return policy

    def commit(self) -> float:
        """Count the pending gradients as one update, which workers may make themselves. Returns its learning rate."""
        lr = self.lr
        self.ledger.apply_pending()
        self.state.version += 1
        self.state.scheduled_steps = self.state.env_steps
        self._published = None
        return lr

    def reply(self, with_weights: bool = True) -> Reply:
        if with_weights and self._published is None:
            self._published = host_copy(self.weights.values)
        weights = self._published if with_weights else None
        opponents = self.pool.chances if self.config.past_opponents else None
        stop = self.stop_reason is not None
        return Reply(self.state.version, weights, self.state.statistics, stop, self.commands, opponents=opponents)

    def change(self, settings: dict[str, Any]) -> None:
        """Change settings here, and with the next replies in every worker. Derived ones follow the workers alive."""
        config = self.config.model_copy(update=settings)
        if not self.stop_reason:
            settings = settings | derive(config, config.derived or (), len(self.workers))
        if changes := {name: value for name, value in settings.items() if value != getattr(self.config, name)}:
            self.commands = Commands(self.commands.version + 1, self.commands.settings | changes, self.commands.calls)
            self.config = self.optimizer.config = self.config.model_copy(update=changes)

    def call_envs(self, calls: tuple[EnvCall, ...]) -> None:
        self.commands = Commands(self.commands.version + 1, self.commands.settings, calls)

    def add_worker(self, previous: WorkerId) -> WorkerId:
        """A restarted worker gets a new id, and with it new seeds."""
        worker = self.ledger.next_id(previous)
        self.workers.add(worker)
        self.change({})
        return worker

    def remove_worker(self, worker: WorkerId, sent: int, replaced: bool = False) -> None:
        self.workers.remove(worker)
        self.change({})
        self.ledger.note_sent(worker, sent)
        self.state.worker_restarts += replaced

    def policy_checkpoint(self) -> Checkpoint:
        state = self.state
        record = {"env_steps": state.env_steps, "return_mean": state.return_mean, "masked": state.masked}
        return Checkpoint(policy_arrays(self.network, state.statistics), record)

    def checkpoint(self) -> Checkpoint:
        policy = self.policy_checkpoint()
        slices = self.weights.slices
        arrays = {
            f"{group}/{parameter.name}": host_copy(parameter.view(flat))
            for group, flat in self._optimizer_buffers().items()
            for parameter in slices
        }
        names = [parameter.name for parameter in slices]
        record: dict[str, Any] = {
            "books": self.state.to_json() | {"ledger": self.ledger.to_json()},
            "optimizer_steps": dict(zip(names, self.optimizer.steps.tolist(), strict=True)),
            "pending_touched": [names[index] for index in self._mean.touched.nonzero()[0]],
            "pending_samples": self._mean.samples,
            "best_rank": self.reporter.best_rank,
            "device": self.weights.values.device.type,
        }
        pool = self.pool.checkpoint()
        return Checkpoint(policy.arrays | arrays | pool.arrays, record | policy.record | pool.record)

    def _count(self, rollout: RolloutStats) -> None:
        self.reporter.add(rollout)
        self.state.add(rollout)
        if self.config.past_opponents:
            for number, result in (episode.rated for _, episode in rollout.episodes if episode.rated):
                self.pool.rate(number, result)
        if rollout.episodes:
            self.stop_rule.hold_or_release_weights(self.config)

    def _follow_kl(self, info: GradientInfo) -> None:
        target, state = self.config.target_kl, self.state
        if target is not None and state.held_since is None:  # weights that are held say nothing about the step size
            share = 1 / self.gradients_per_update
            state.lr_scale = scale_for_kl(state.lr_scale, info.metrics["approx_kl"], target, share)

    def _optimizer_buffers(self) -> dict[str, torch.Tensor]:
        buffers = {"momentum": self.optimizer.momentum, "squares": self.optimizer.squares}
        return buffers | ({"pending": self._mean.values} if self._mean.samples else {})

    def _load_optimizer(self, checkpoint: Checkpoint) -> None:
        record = checkpoint.record
        self._mean.samples = record["pending_samples"]
        for index, parameter in enumerate(self.weights.slices):
            self.optimizer.steps[index] = record["optimizer_steps"][parameter.name]
            self._mean.touched[index] = parameter.name in record["pending_touched"]
            for group, flat in self._optimizer_buffers().items():
                parameter.view(flat).copy_(host_view(checkpoint.arrays[f"{group}/{parameter.name}"]))
            if self.config.optimizer == "muon" and not parameter.is_hidden_matrix:
                self.optimizer.restart_if_new_to_adam(index)
