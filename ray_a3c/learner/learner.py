"""The learner: gradients in, weights out. A mode decides when it updates."""

import copy
import math
from typing import Any

import numpy as np
import torch

from ray_a3c.algorithm.optimizers import Optimizer, learning_rate, scale_for_kl
from ray_a3c.config.batch import derive
from ray_a3c.imitation.cloning import clone
from ray_a3c.learner.averaging import GradientMean
from ray_a3c.learner.best import BestPolicy
from ray_a3c.learner.commands import CommandLog
from ray_a3c.learner.ledger import Ledger
from ray_a3c.learner.pace import NoiseScale, pace_of
from ray_a3c.learner.pool import OpponentPool
from ray_a3c.learner.reporter import Reporter
from ray_a3c.learner.state import TrainingState
from ray_a3c.learner.status import LearnerState, LearnerStatus
from ray_a3c.learner.stopping import StopRule
from ray_a3c.messages import Gradient, GradientInfo, Push, Reply, RolloutStats, RunSpec, WorkerId
from ray_a3c.models.devices import CPU, host_copy, host_view, uses_bfloat16
from ray_a3c.models.flat import FlatWeights
from ray_a3c.models.module_checks import check_users_module
from ray_a3c.models.policy_set import build_model, load_weights, networks_of
from ray_a3c.models.saved_policy import PolicyState
from ray_a3c.models.statistics import Statistics


class Learner:
    """Holds the model and the optimiser on `device`. Only host arrays come in and go out."""

    def __init__(
        self, spec: RunSpec, start: LearnerState | PolicyState | None = None, device: torch.device = CPU
    ) -> None:
        """`start` is a learner to continue, or a policy to warm-start from."""
        self.config = spec.config
        self.commands = CommandLog(spec.calls)
        self.workers: set[WorkerId] = set()
        saved = start if isinstance(start, LearnerState) else None
        self.network = build_model(spec.network)
        if not saved:
            check_users_module(self.network, spec.network, start.weights if isinstance(start, PolicyState) else None)
        self.weights = FlatWeights(self.network, device)
        bfloat16 = uses_bfloat16(spec.config, self.network, device)
        self.optimizer = Optimizer(spec.config, self.weights.slices, self.weights.values, bfloat16)
        self._mean = GradientMean(len(self.weights.values), len(self.weights.slices), device)
        self._pending_infos: list[GradientInfo] = []
        self._further_rollouts = 0
        """The rollouts that the pending gradients cover, beyond one each."""
        self._published: np.ndarray | None = None

        statistics = self._initialise_policy(spec, start.policy if isinstance(start, LearnerState) else start)
        self.state = saved.training if saved else TrainingState(statistics)
        self.ledger = saved.ledger if saved else Ledger()
        self.pool = saved.pool if saved else OpponentPool()
        self.stop_rule = StopRule(self.state, spec.first_second)
        self.reporter = Reporter(self.state, spec.network.spaces.agents)
        self._best = BestPolicy(self.config, saved.best_rank if saved else None)
        self._noise_scale = NoiseScale()
        if saved:
            self._load_optimizer(saved)
        if self.state.held_since is not None:  # `stop_return` may have changed
            self.stop_rule.hold_or_release_weights(self.config)
        self._set_pace()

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
    def has_batch(self) -> bool:
        """Whether the pending gradients are enough for an update of a3c."""
        return self.pending + self._further_rollouts >= self._pace.batch

    @property
    def stop_reason(self) -> str | None:
        return self.stop_rule.check(self.config)

    @property
    def report_due(self) -> bool:
        return self.reporter.is_due(self.config) and not self.stop_reason

    # A mode calls these.

    def admit(self, push: Push) -> Gradient | None:
        """Count a push. Return its gradient if that is to be applied: finite, fresh and not a duplicate."""
        if isinstance(push, RolloutStats):
            self._count(push)
            return None
        bound = math.inf if self.config.max_staleness is None else self.config.max_staleness
        column, infos = self.ledger.enter(push, oldest_version=self.state.version - bound)
        for info in infos:
            self.reporter.metrics.add(info)
            self._noise_scale.add(info)
            self._count(info.rollout)
            self.stop_rule.nonfinite_in_a_row = self.stop_rule.nonfinite_in_a_row + 1 if column == "nonfinite" else 0
        if column != "pending":
            return None
        self._pending_infos += infos
        self._further_rollouts += sum(max(info.rollouts - 1, 0) for info in infos)
        return push

    def accumulate(self, gradient: Gradient) -> None:
        self._mean.add(gradient)

    def update(self) -> None:
        """Step the optimiser with the mean of the pending gradients, if there are any."""
        if self.pending:
            self.optimizer.step(self._mean.values, self._mean.touched, self.commit())
            self._mean.clear()
            self._grow_pool()

    def commit(self) -> float:
        """Count the pending gradients as one update, which workers may make themselves. Return its learning rate."""
        self._follow_kl()
        lr = self.lr
        self.ledger.apply_pending()
        self.state.version += 1
        self.state.scheduled_steps = self.state.env_steps
        self._pending_infos, self._further_rollouts = [], 0
        self._published = None
        self._set_pace()
        return lr

    def reply(self, with_weights: bool = True) -> Reply:
        if with_weights and self._published is None:
            self._published = host_copy(self.weights.values)
        return Reply(
            self.state.version,
            self._published if with_weights else None,
            self.state.statistics,
            stop=self.stop_reason is not None,
            pace=self._pace,
            commands=self.commands.current,
            opponents=self.pool.chances if self.config.past_opponents else None,
        )

    # A runner calls these.

    def add_worker(self, previous: WorkerId) -> WorkerId:
        """Register a worker. One that was restarted gets a new id, and with it new seeds."""
        worker = self.ledger.next_id(previous)
        self.workers.add(worker)
        self.change({})
        return worker

    def remove_worker(self, worker: WorkerId, sent: int, replaced: bool = False) -> None:
        self.workers.remove(worker)
        self.change({})
        self.ledger.note_sent(worker, sent)
        self.state.worker_restarts += replaced

    def change(self, settings: dict[str, Any]) -> None:
        """Change settings here, and with the next replies in every worker. Derived ones follow the workers alive."""
        config = self.config.model_copy(update=settings)
        if not self.stop_reason:
            settings = settings | derive(config, config.derived or (), len(self.workers))
        if changes := {name: value for name, value in settings.items() if value != getattr(self.config, name)}:
            self.commands.change(changes)
            self.config = self.optimizer.config = self.config.model_copy(update=changes)
        self._set_pace()

    def past_policy(self, number: int) -> PolicyState | None:
        if (member := self.pool.members.get(number)) is None:
            return None
        self.reporter.metrics.learner_bytes += sum(array.nbytes for array in member.policy.weights.values())
        return member.policy

    def report(self, workers: int) -> None:
        """Queue a report. The weights must be current, which in some modes they are only now."""
        report = self.reporter.metrics.report(self.lr, self._noise_scale.samples, self.ledger.counts(), workers)
        report |= {"elo": self.pool.elo} if self.config.past_opponents else {}
        self.reporter.report(self.config, report, self.policy)
        self._grow_pool()
        if not self.config.eval_steps:
            self._best.consider(report, self.policy)

    def finish(self) -> None:
        """Report the last steps once the workers have stopped, unless their last episodes have undone the stop."""
        self.state.clock.set_running(False)
        self.stop_rule.reconsider()
        if self.stop_reason and self.state.env_steps > self.state.reported_steps:
            self.report(self.config.workers or 0)

    def take_status(self, with_state: bool = False) -> LearnerStatus:
        status = self.reporter.take_outbox()
        status.stop_reason = self.stop_reason
        status.call_result = self.commands.take_result(self.workers)
        if with_state:
            status.state = self.copy_state()
            status.best = self._best.take()
        return status

    def policy(self) -> PolicyState:
        state = self.state
        weights = {name: host_copy(tensor) for name, tensor in self.network.state_dict().items()}
        return PolicyState(weights, state.statistics, state.masked, state.env_steps, state.return_mean)

    def copy_state(self) -> LearnerState:
        slices = self.weights.slices
        return LearnerState(
            self.policy(),
            self.state.copy(),
            copy.deepcopy(self.ledger),
            self.pool.copy(),
            buffers={
                kind: {parameter.name: host_copy(parameter.view(flat)) for parameter in slices}
                for kind, flat in self._buffers().items()
            },
            optimizer_steps={each.name: int(steps) for each, steps in zip(slices, self.optimizer.steps, strict=True)},
            pending_touched=[slices[index].name for index in self._mean.touched.nonzero()[0]],
            pending_samples=self._mean.samples,
            best_rank=self._best.rank,
            device=self.weights.values.device.type,
        )

    def _initialise_policy(self, spec: RunSpec, policy: PolicyState | None) -> tuple[Statistics, ...]:
        """Load or clone the first weights, and return the statistics that go with them."""
        networks = networks_of(self.network)
        if policy is not None:
            load_weights(self.network, policy.weights)
            return policy.statistics
        if spec.config.demonstrations is not None:
            return (clone(networks[0], spec),)
        return (Statistics(),) * len(networks)

    def _count(self, rollout: RolloutStats) -> None:
        self.reporter.add(rollout)
        self.state.add(rollout)
        if self.config.past_opponents:
            for number, result in (episode.rated for _, episode in rollout.episodes if episode.rated):
                self.pool.rate(number, result)
        if self.stop_rule.add(rollout, self.config, self.workers):
            self._set_pace()

    def _set_pace(self) -> None:
        self._pace = pace_of(self.config, self.state.env_steps, len(self.workers), self._noise_scale)
        if self.state.held_since is not None:
            self._pace = self._pace._replace(rollouts=0, trial=self.state.held_since)

    def _follow_kl(self) -> None:
        """Adapt the learning rate to this update's gradients. Each counts as its share of a batch's epochs."""
        target = self.config.target_kl
        if target is None or self.state.held_since is not None:  # weights that are held say nothing about the step
            return
        share = 1 / max(len(self._pending_infos), 1) / self.config.epochs
        for info in self._pending_infos:
            if info.samples:
                self.state.lr_scale = scale_for_kl(self.state.lr_scale, info.metrics["approx_kl"], target, share)

    def _grow_pool(self) -> None:
        if self.config.past_opponents:
            self.pool.add_if_due(self.state.version, self.policy)

    def _buffers(self) -> dict[str, torch.Tensor]:
        buffers = {"momentum": self.optimizer.momentum, "squares": self.optimizer.squares}
        return buffers | ({"pending": self._mean.values} if self._mean.samples else {})

    def _load_optimizer(self, saved: LearnerState) -> None:
        self._mean.samples = saved.pending_samples
        for index, parameter in enumerate(self.weights.slices):
            self.optimizer.steps[index] = saved.optimizer_steps[parameter.name]
            self._mean.touched[index] = parameter.name in saved.pending_touched
            for kind, flat in self._buffers().items():
                parameter.view(flat).copy_(host_view(saved.buffers[kind][parameter.name]))
