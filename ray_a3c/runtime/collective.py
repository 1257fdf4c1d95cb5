"""The group of ranks in `allreduce`. It uses no global process group, and none of torch's shell variables."""

import math
import socket
import threading
from collections.abc import Callable
from concurrent import futures
from datetime import timedelta
from typing import Any

import numpy as np
import ray
import torch
from torch import Tensor, distributed

from ray_a3c.errors import TrainingError
from ray_a3c.rl.messages import Gradient, Group
from ray_a3c.rl.worker import Worker

LEAST_OWN_SHARE = 0.25
"""DD-PPO (Wijmans et al. 2020) pre-empts no rollout before it has this share of its steps."""
_TIMEOUT = timedelta(days=1)  # a slow env is no failure; it is the hub that ends a wait for a dead rank


def open_store() -> tuple[Any, tuple[str, int]]:
    """Where ranks meet. Left to itself, the store would listen on every interface."""
    host = ray.util.get_node_ip_address()
    listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=4096)
    port = listener.getsockname()[1]
    store = distributed.TCPStore(host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    return store, (host, port)


class Collective:
    def __init__(self, worker: Worker, hub: Any) -> None:
        self._worker, self._hub, self._config = worker, hub, worker.config
        self._group: Group | None = None
        self._failures = 0
        self._told_to_stop = worker.cut_short
        worker.cut_short = lambda steps: self._told_to_stop(steps) or self._is_preempted(steps)

    def enter(self, group: Group) -> None:
        """Begin a round, in a new group if the ranks have changed."""
        if group != self._group:
            self._group, self._rounds, self._connection = group, 0, None
            self._disbanded = self._hub.disbanded.remote(group.generation).future()
            self._store = distributed.PrefixStore(str(group.generation), distributed.TCPStore(*group.store))
            self._size, self._rank = len(group.ranks), group.ranks.index(self._worker.sender)

    def average(self, gradient: Gradient) -> tuple[Tensor, np.ndarray] | None:
        """All ranks' gradients, averaged by their samples, and what any touched. None if the group broke.

        One flat sum carries a use count for each parameter, so every rank makes the same one call whichever
        parameters it used, and even if it used none.
        """
        self._store.add("finished", 1)
        self._rounds += 1
        size = len(gradient.values)
        packed = torch.zeros(size + len(gradient.touched) + 1)
        if gradient.is_finite:
            weight = gradient.samples / (self._config.rollout_length * self._config.envs_per_worker)
            torch.mul(torch.from_numpy(gradient.values), weight, out=packed[:size])
            packed[size:-1], packed[-1] = torch.from_numpy(gradient.touched), weight
        total = _in_thread(lambda: self._sum(packed))
        futures.wait([total, self._disbanded], return_when=futures.FIRST_COMPLETED)
        if not total.done() or total.exception():
            self._failures += 1
            if total.done() and self._failures > self._config.max_failures + 1:
                raise TrainingError(f"the ranks could not reach each other: {total.exception()}")
            return None
        self._failures, summed = 0, total.result()
        mean = summed[:size] / summed[-1].clamp(min=1e-30)
        return mean.to(self._worker.weights.values.device), summed[size:-1].cpu().numpy() > 0

    def _sum(self, packed: Tensor) -> Tensor:
        # NCCL refuses ranks that share a GPU, so those go through host memory.
        on_nccl = self._config.gpus_per_worker == 1 and self._worker.weights.values.is_cuda
        group, connection = self._group, self._connection or self._connect(on_nccl)
        if group is self._group:
            self._connection = connection
        packed = packed.cuda() if on_nccl else packed
        connection.allreduce([packed]).wait()
        if on_nccl:
            torch.cuda.synchronize()
        return packed

    def _connect(self, on_nccl: bool) -> Any:
        backend: Any = distributed.ProcessGroupNCCL if on_nccl else distributed.ProcessGroupGloo
        options = backend.Options() if on_nccl else backend._Options()
        options._timeout = _TIMEOUT
        if not on_nccl:
            options._devices, options._threads = [backend.create_device(hostname=ray.util.get_node_ip_address())], 1
        return backend(self._store, self._rank, self._size, options)

    def _is_preempted(self, steps: int) -> bool:
        share = self._config.preempt_fraction
        if share is None or steps < LEAST_OWN_SHARE * self._config.rollout_length:
            return False
        enough = math.ceil(share * self._size)
        return enough < self._size and self._store.add("finished", 0) - self._rounds * self._size >= enough


def _in_thread(call: Callable[[], Tensor]) -> "futures.Future[Tensor]":
    """A thread that can be left behind, as a collective cannot be interrupted."""
    future: futures.Future[Tensor] = futures.Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
