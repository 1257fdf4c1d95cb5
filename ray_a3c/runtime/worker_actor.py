"""The worker's actor. It outlives a run of its loop, so that a new learner needs no new processes."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray

from ray_a3c.config import Config
from ray_a3c.envs.contract import CallWatch, Envs
from ray_a3c.envs.source import EnvSource
from ray_a3c.envs.spaces import Spaces
from ray_a3c.rl.messages import Sender, Setup
from ray_a3c.runtime.machine import load_torch
from ray_a3c.runtime.processes import Home, Process, settle
from ray_a3c.runtime.pulses import Heart

if TYPE_CHECKING:
    from ray_a3c.runtime.hub import Hub


class WorkerActor:
    """Its methods run on the process's main thread, which some simulators insist on."""

    def __init__(self) -> None:
        self._probe: Envs | None = None

    def settle(self, home: Home) -> Process:
        return settle(home)

    def load(self) -> None:
        load_torch()

    def probe(self, sender: Sender, hub: Any, config: Config, source: EnvSource, run_dir: Path) -> Spaces:
        from ray_a3c.rl.worker import open_envs

        self.close_probe()
        watch = CallWatch()
        with Heart(hub, sender, watch, config.env_timeout):
            self._probe = open_envs(config.replace(envs_per_worker=1), source, run_dir, Sender(0, 0), watch)
        return self._probe.spaces

    def close_probe(self) -> None:
        probe, self._probe = self._probe, None
        if probe is not None:
            probe.close()

    def run(self, sender: Sender, hub: Any, mode: type["Hub"], setup: Setup, relay: Any) -> int:
        """Work until told to stop, close the envs, and return the number of gradients sent."""
        from ray_a3c.rl.devices import pick_device
        from ray_a3c.rl.worker import Worker, open_envs

        watch, probe, self._probe = CallWatch(), self._probe, None
        with Heart(hub, sender, watch, setup.config.env_timeout) as heart:
            envs = open_envs(setup.config, setup.source, setup.run_dir, sender, watch, probe)
            try:
                on_gpu = setup.config.gpus_per_worker > 0
                worker = Worker(setup, sender, envs, pick_device(on_gpu, on_gpu, bool(ray.get_gpu_ids())))
                worker.cut_short = lambda steps: heart.told_to_stop
                heart.count_sent = lambda: worker.sent
                mode.work(worker, relay or hub)
                return worker.sent
            finally:
                envs.close()
