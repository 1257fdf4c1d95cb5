"""The learner: gradients in, weights out."""

import math

import numpy as np
import torch

from ray_a3c.models.flat import FlatWeights
from ray_a3c.models.network import Network
from ray_a3c.rl.books import WINDOW, Books
from ray_a3c.rl.devices import CPU, host_copy, host_view, uses_bfloat16
from ray_a3c.rl.messages import Experience, Gradient, News, Push, Reply, Setup, State
from ray_a3c.rl.optimizers import Optimizer, learning_rate
from ray_a3c.rl.states import load_policy_arrays, policy_arrays


class Learner:
    """Holds the model and the optimiser on `device`. Only host arrays come in and go out."""

    def __init__(self, setup: Setup, state: State | None = None, device: torch.device = CPU) -> None:
        """`state` is a checkpoint to go on from or, with no books in it, a policy to start from."""
        self.network = Network.build(setup.blueprint)
        self.weights = FlatWeights(self.network, device)
        bfloat16 = uses_bfloat16(setup.config, self.network, device)
        self.optimizer = Optimizer(setup.config, self.weights.slots, self.weights.values, bfloat16)
        self.books = Books(setup.config, state.record.get("books") if state else None)
        self._device = device
        self._pending = torch.zeros_like(self.weights.values)
        self._pending_touched = np.zeros(len(self.weights.slots), bool)
        self._pending_samples = 0
        self._published: np.ndarray | None = None
        self._best: State | None = None
        self._best_rank = [0, -math.inf]
        if state is not None:
            self._restore(state)

    @property
    def lr(self) -> float:
        return learning_rate(self.books.config, self.books.scheduled_steps)

    def receive(self, push: Push) -> None:
        """Count a push, and average a good gradient, by its samples, into the pending one."""
        if isinstance(push, Experience):
            self.books.record(push)
            return
        if self.books.admit(push.receipts, push.is_finite) and push.samples:
            self._accumulate(push)

    def update(self) -> None:
        """Step the optimiser with the pending gradients, if there are any."""
        if not self.books.ledger["pending"]:
            return
        self.optimizer.step(self._pending, self._pending_touched, self.lr)
        self.books.note_update()
        self._pending_touched[:] = self._pending_samples = 0
        self._published = None

    def apply_asynchronously(self, push: Push) -> None:
        """A3C's rule: update as soon as `gradients_per_update` gradients are pending, whoever sent them."""
        self.receive(push)
        if self.books.ledger["pending"] >= (self.books.config.gradients_per_update or 1):
            self.update()

    def book_update(self, pushes: list[Push], lost: bool = False) -> float | None:
        """Keep the books of an update that workers make themselves. Returns its rate, or None for no update."""
        books, lr = self.books, self.lr
        for push in pushes:
            if isinstance(push, Experience):
                books.record(push)
            else:
                books.admit(push.receipts, push.is_finite, lost)
        if not books.ledger["pending"]:
            return None
        books.note_update()
        return lr

    def reply(self, with_weights: bool = True) -> Reply:
        if with_weights and self._published is None:
            self._published = host_copy(self.weights.values)
        books = self.books
        return Reply(books.version, self._published if with_weights else None, books.statistics, books.check_stop())

    def news(self, workers: int, with_state: bool = False, last: bool = False) -> News:
        """What is new, with a report if one is due or, at the `last`, if any step is unreported."""
        books = self.books
        if last and books.stop_reason == "stop_return":
            books.stop_reason = None  # episodes that were on their way may have pulled the mean back down
        books.check_stop()
        news = books.take_news()
        if books.report_due or (last and books.stop_reason and books.env_steps > books.reported_steps):
            news.report = books.take_report(self.lr, workers)
            self._keep_if_best()
        if with_state:
            news.state, news.best, self._best = self.state(), self._best, None
        return news

    def state(self) -> State:
        arrays = policy_arrays(self.network, self.books.statistics)
        for group, flat in self._flat_buffers().items():
            arrays |= {f"{group}/{slot.name}": host_copy(slot.view(flat)) for slot in self.weights.slots}
        names = [slot.name for slot in self.weights.slots]
        record = {
            "books": self.books.to_json(),
            "optimizer_steps": dict(zip(names, self.optimizer.steps.tolist(), strict=True)),
            "pending_touched": [names[index] for index in self._pending_touched.nonzero()[0]],
            "pending_samples": self._pending_samples,
            "best_rank": self._best_rank if self._best_rank[0] else None,
            "device": self._device.type,
        }
        return State(arrays, record | self._policy_record())

    def _accumulate(self, gradient: Gradient) -> None:
        values = host_view(gradient.values).to(self._device)
        if self._pending_samples:
            self._pending.lerp_(values, gradient.samples / (self._pending_samples + gradient.samples))
        else:
            self._pending.copy_(values)
        self._pending_samples += gradient.samples
        self._pending_touched |= gradient.touched

    def _keep_if_best(self) -> None:
        """A mean of more episodes outranks one of fewer, or one lucky first episode would stay the best."""
        mean = self.books.return_mean
        if mean is not None and (rank := [min(self.books.episodes, WINDOW), mean]) >= self._best_rank:
            self._best_rank = rank
            self._best = State(policy_arrays(self.network, self.books.statistics), self._policy_record())

    def _policy_record(self) -> dict[str, object]:
        books = self.books
        return {"env_steps": books.env_steps, "return_mean": books.return_mean, "masked": books.masked}

    def _flat_buffers(self) -> dict[str, torch.Tensor]:
        buffers = {"momentum": self.optimizer.momentum, "squares": self.optimizer.squares}
        return buffers | ({"pending": self._pending} if self._pending_samples else {})

    def _restore(self, state: State) -> None:
        self.books.statistics = load_policy_arrays(self.network, state)
        record = state.record
        if "books" not in record:
            return
        self._pending_samples = record["pending_samples"]
        self._best_rank = record["best_rank"] or self._best_rank
        for index, slot in enumerate(self.weights.slots):
            self.optimizer.steps[index] = record["optimizer_steps"][slot.name]
            self._pending_touched[index] = slot.name in record["pending_touched"]
            for group, flat in self._flat_buffers().items():
                slot.view(flat).copy_(host_view(state.arrays[f"{group}/{slot.name}"]))
