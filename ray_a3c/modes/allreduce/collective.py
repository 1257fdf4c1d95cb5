"""The collective call of `allreduce`. It uses no global process group, and none of torch's shell variables."""

import math
import socket
import threading
import time
from collections.abc import Callable
from concurrent import futures
from datetime import timedelta
from typing import Any

import ray
import torch
from torch import Tensor, distributed

from ray_a3c.errors import TrainingError
from ray_a3c.learner.averaging import GradientMean
from ray_a3c.messages import Gradient, Group
from ray_a3c.worker.work_timer import LEAST_PATIENCE, PATIENCE_RATIO
from ray_a3c.worker.worker import Worker

MIN_SHARE_DONE = 0.25
"""DD-PPO (Wijmans et al. 2020) pre-empts no rank before it has taken this share of the round's steps."""
_TIMEOUT = timedelta(days=1)  # a slow env is no failure; it is the learner that ends a wait for a dead rank


def open_store() -> tuple[Any, tuple[str, int]]:
    """Open the rendezvous store on this node's address alone, and return both."""
    host = ray.util.get_node_ip_address()
    listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=4096)
    port = listener.getsockname()[1]
    store = distributed.TCPStore(host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    return store, (host, port)


class Collective:
    def __init__(self, worker: Worker, when_dissolved: Callable[[Group], futures.Future[bool]]) -> None:
        self._worker = worker
        self._when_dissolved = when_dissolved
        self._mean = GradientMean(len(worker.weights.values), len(worker.weights.slices))
        self._group: Group | None = None
        self._failures = 0
        self._longest = 0
        self._connection: Any = None
        # NCCL refuses ranks that share a GPU, so those go through host memory.
        self._on_nccl = worker.config.gpus_per_worker == 1 and worker.weights.values.is_cuda

    def enter(self, group: Group | None) -> None:
        """Join the group of the next round, unless this rank is in it already."""
        if group is not None and group != self._group:
            self._group = group
            self._rounds = 0
            self._abort()
            self._dissolved = self._when_dissolved(group)
            # A rendezvous with a dead rank blocks its client of the store, so the counter has another.
            self._rendezvous, self._store = (
                distributed.PrefixStore(str(group.generation), distributed.TCPStore(*group.store)) for _ in range(2)
            )
            self._size = len(group.ranks)
            self._rank = group.ranks.index(self._worker.id)

    def average(self, gradient: Gradient) -> GradientMean | None:
        """The mean of all ranks' gradients, or None if the group broke.

        Every rank makes the same one call, whichever parameters it used, and even if it used none.
        """
        self._store.add("finished", 1)
        self._rounds += 1
        self._mean.clear()
        if gradient.is_finite:
            self._mean.add(gradient)
        packed = self._mean.to_sum()
        total = _in_thread(lambda: self._sum(packed))
        hang = self._wait_for(total)
        if not total.done() or total.exception():
            self._failures += 1
            self._abort()
            cause = total.exception() if total.done() else hang
            if cause and self._failures > self._worker.config.max_failures + 1:
                raise TrainingError(f"the ranks could not reach each other: {cause}")
            return None
        self._failures = 0
        self._mean.load_sum(total.result())
        return self._mean

    def _wait_for(self, total: "futures.Future[Tensor]") -> str | None:
        """Wait for the sum or the group's end. A slow rank is no failure, so time counts only once all are in."""
        outcomes: list[futures.Future[Any]] = [total, self._dissolved]
        limit = max(self._worker.config.env_timeout, LEAST_PATIENCE, PATIENCE_RATIO * self._longest)
        seconds = 0
        while not futures.wait(outcomes, timeout=1, return_when=futures.FIRST_COMPLETED).done:
            seconds += self._store.add("finished", 0) >= self._rounds * self._size
            if seconds > limit:
                hang = f"a collective that every rank had entered did not return within {limit:g} s"
                self._worker.warn(f"{hang}, so the group forms again. Check the network between the nodes.")
                return hang
        if total.done():
            self._longest = max(self._longest, seconds)
        return None

    def _abort(self) -> None:
        """Drop the connection. NCCL's is aborted, or its kernel would stay on the GPU for ever."""
        connection, self._connection = self._connection, None
        if connection is not None and self._on_nccl:
            connection.abort()

    def _sum(self, packed: Tensor) -> Tensor:
        group, connection = self._group, self._connection or self._connect(self._on_nccl)
        if group is self._group:
            self._connection = connection
        if not self._on_nccl:
            connection.allreduce([packed]).wait()
            return packed
        # NCCL's wait blocks the current stream, which must not be the one that the model computes on.
        with torch.cuda.stream(torch.cuda.Stream()):
            packed = packed.cuda()
            work = connection.allreduce([packed])
            while not work.is_completed():
                if connection is not self._connection:
                    raise ConnectionError("the group was given up")
                time.sleep(1e-4)
            work.wait()
            return packed.cpu()

    def _connect(self, on_nccl: bool) -> Any:
        backend: Any = distributed.ProcessGroupNCCL if on_nccl else distributed.ProcessGroupGloo
        options = backend.Options() if on_nccl else backend._Options()
        options._timeout = _TIMEOUT
        if not on_nccl:
            options._devices, options._threads = [backend.create_device(hostname=ray.util.get_node_ip_address())], 1
        return backend(self._rendezvous, self._rank, self._size, options)

    def is_preempted(self, share_done: float) -> bool:
        share = self._worker.config.preempt_fraction
        if share is None or share_done < MIN_SHARE_DONE:
            return False
        enough = math.ceil(share * self._size)
        return enough < self._size and self._store.add("finished", 0) - self._rounds * self._size >= enough


def _in_thread(call: Callable[[], Tensor]) -> "futures.Future[Tensor]":
    """Run `call` in a thread that can be left behind, as a collective cannot be interrupted."""
    future: futures.Future[Tensor] = futures.Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
