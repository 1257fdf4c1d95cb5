"""The crew on Ray: it starts the workers, watches them and replaces them."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from ray_a3c.config import Config
from ray_a3c.envs.source import EnvSource
from ray_a3c.envs.spaces import Spaces
from ray_a3c.errors import TrainingError
from ray_a3c.rl.messages import News, Setup, State
from ray_a3c.runtime.actors import describe, died_with_its_node, has_died, kill, own_error, waiting_for_a_place
from ray_a3c.runtime.cluster import Cluster
from ray_a3c.runtime.crew import POLL_SECONDS
from ray_a3c.runtime.hub import Hub
from ray_a3c.runtime.hub_handle import START_SECONDS, HubHandle
from ray_a3c.runtime.processes import Home, node_is_alive
from ray_a3c.runtime.relays import Relays
from ray_a3c.runtime.slots import Phase, Slot
from ray_a3c.runtime.worker_actor import WorkerActor

HURRIED_CALL_SECONDS = 15.0
"""What one env call may take once the user has asked to stop."""


class Fleet:
    def __init__(self, config: Config, mode: type[Hub], cluster: Cluster) -> None:
        self._config, self._mode, self._cluster = config, mode, cluster
        self._home = Home.here()
        self._hub = HubHandle(config, mode, cluster, self._home)
        self._relays = Relays()
        self._faults: list[str] = []
        self._next_check = 0.0
        self._last_placed = time.monotonic()
        self._slots = [Slot(index) for index in range(config.workers or 0)]
        for slot in self._slots:
            self._spawn(slot)

    def probe(self, config: Config, source: EnvSource, run_dir: Path) -> Spaces:
        self._config = config
        for slot in self._slots:  # a fleet may serve one run after another
            slot.incarnation, slot.failures = -1, 0
        while True:
            self._muster()
            slot = self._in(Phase.READY, Phase.DONE)[0]
            self._hub.ask("watch", slot.sender)
            self._assign(slot, slot.actor.probe, config, source, run_dir)
            while slot.phase is Phase.BUSY:
                self._supervise(POLL_SECONDS)
            if slot.phase is Phase.DONE:
                if slot.index:  # the probe was built as env 0, which only worker 0 may keep
                    ray.wait([slot.actor.close_probe.remote()], timeout=config.env_timeout)
                return slot.result

    def start(self, setup: Setup, state: State | None) -> None:
        self._setup, self._config = setup, setup.config
        self._muster()
        self._relays.close()
        self._hub.ask("start", setup, state, patience=START_SECONDS)
        self._reopen()

    def advance(self) -> News:
        if time.monotonic() > self._next_check:
            self._supervise(0)  # first, so that no error can come between the news and its record
        self._launch()
        return self._with_faults(self._hub.ask("advance"))

    def news(self, last: bool = False) -> News:
        return self._with_faults(self._hub.ask("news", last))

    def halt(self, reason: str, hurry: Callable[[], bool]) -> None:
        self._hub.ask("halt", reason)
        timeout = self._config.env_timeout
        # Pulses time only env calls, so the whole wait needs a limit too.
        deadline = time.monotonic() + (timeout + HURRIED_CALL_SECONDS) * (self._config.envs_per_worker + 1)
        while self._in(Phase.BUSY) and time.monotonic() < deadline:
            self._supervise(POLL_SECONDS, min(timeout, HURRIED_CALL_SECONDS) if hurry() else timeout, halting=True)
        for slot in self._in(Phase.BUSY):
            self._replace(slot, "it did not stop", halting=True)
        self._reopen()

    def close(self) -> None:
        slots, self._slots = self._slots, []
        self._relays.close()
        if slots and slots[0].phase in (Phase.READY, Phase.DONE):
            with contextlib.suppress(RayError):
                ray.get(slots[0].actor.close_probe.remote(), timeout=HURRIED_CALL_SECONDS)
        kill([(self._hub.actor, self._hub.process), *((slot.actor, slot.process) for slot in slots)])

    # Starting.

    def _in(self, *phases: Phase) -> list[Slot]:
        return [slot for slot in self._slots if slot.phase in phases]

    def _spawn(self, slot: Slot) -> None:
        kill([(slot.actor, slot.process)])
        options = self._cluster.worker_options(self._config)
        slot.actor = ray.remote(WorkerActor).options(enable_task_events=False, **options).remote()
        slot.phase, slot.call, slot.process = Phase.PLACING, slot.actor.settle.remote(self._home), None

    def _muster(self) -> None:
        """Wait for a hub and enough workers. Only placing has a limit: many workers on few cores load slowly."""
        if self._hub.loss is not None:
            self._hub = HubHandle(self._config, self._mode, self._cluster, self._home)
            self._recall_orphans()
        self._hub.wait_until_ready()
        count = self._config.min_workers or len(self._slots)
        while len(self._in(Phase.READY, Phase.DONE)) < count:
            for _ in waiting_for_a_place(f"{count} worker(s)", self._cluster):
                self._supervise(POLL_SECONDS)
                if len(self._slots) - len(self._in(Phase.PLACING)) >= count:
                    break

    def _recall_orphans(self) -> None:
        """Workers notice a lost learner by themselves, close their envs, and wait for the next."""
        orphans = self._in(Phase.BUSY)
        calls = [slot.call for slot in orphans]
        returned = ray.wait(calls, num_returns=len(calls), timeout=HURRIED_CALL_SECONDS)[0] if calls else []
        for slot in orphans:
            if slot.call in returned and not has_died(slot.actor, HURRIED_CALL_SECONDS):
                slot.phase = Phase.DONE
            else:
                self._spawn(slot)

    def _reopen(self) -> None:
        for slot in self._in(Phase.DONE):
            slot.phase = Phase.READY

    def _launch(self) -> None:
        if ready := self._in(Phase.READY):
            senders = self._hub.ask("enrol", [slot.sender for slot in ready])
            for slot, sender in zip(ready, senders, strict=True):
                slot.incarnation = sender.incarnation
                self._assign(slot, slot.actor.run, self._mode, self._setup, self._relay_for(slot))
        if len(self._in(Phase.PLACING)) < len(self._slots):
            self._last_placed = time.monotonic()
        elif time.monotonic() - self._last_placed > self._cluster.patience:
            raise TrainingError(f"every worker is lost, and none was placed in {self._cluster.patience:g} s.")

    def _assign(self, slot: Slot, method: Any, *arguments: Any) -> None:
        slot.phase, slot.call = Phase.BUSY, method.remote(slot.sender, self._hub.actor, *arguments)

    def _relay_for(self, slot: Slot) -> Any:
        assert slot.process is not None
        assert self._hub.process is not None
        node_id = slot.process.node_id
        if self._config.sum_on_nodes and self._mode.holds_weights and node_id != self._hub.process.node_id:
            return self._relays.enter(slot.sender, node_id, self._hub.actor, self._mode.in_rounds)
        return None

    # Watching.

    def _supervise(self, wait: float, timeout: float | None = None, halting: bool = False) -> None:
        self._next_check = time.monotonic() + POLL_SECONDS
        calls = {slot.call: slot for slot in self._in(Phase.PLACING, Phase.LOADING, Phase.BUSY)}
        if calls and ray.wait(list(calls), timeout=wait)[0]:
            for call in ray.wait(list(calls), num_returns=len(calls), timeout=0)[0]:
                self._conclude(calls[call], halting)
        if busy := self._in(Phase.BUSY):
            pulses = self._hub.ask("pulses")
            for slot in busy:
                pulse, silence = pulses[slot.sender]
                if problem := pulse.problem(silence, timeout or self._config.env_timeout):
                    self._replace(slot, problem, halting)

    def _conclude(self, slot: Slot, halting: bool) -> None:
        """The call that a slot was waiting on has ended."""
        try:
            slot.result = ray.get(slot.call)
        except RayTaskError as error:
            if (own := own_error(error)) is None:
                self._replace(slot, describe(error), halting)
                return
            self._dismiss(slot, replaced=False)
            if not halting:
                raise own from None
        except RayError as error:
            self._replace(slot, f"its process died\n{error}", halting, died_with_its_node(error))
        else:
            if slot.phase is Phase.PLACING:
                slot.phase, slot.process, slot.call = Phase.LOADING, slot.result, slot.actor.load.remote()
            elif slot.phase is Phase.LOADING:
                slot.phase = Phase.READY
            else:
                self._dismiss(slot, replaced=False, sent=slot.result if isinstance(slot.result, int) else 0)

    def _dismiss(self, slot: Slot, replaced: bool, sent: int = 0) -> None:
        if slot.phase is Phase.BUSY:
            self._relays.leave(slot.sender)
            if self._hub.ask("leave", slot.sender, sent, replaced):
                slot.failures = 0
            slot.phase = Phase.DONE

    def _replace(self, slot: Slot, problem: str, halting: bool, node_lost: bool = False) -> None:
        self._dismiss(slot, replaced=not halting)  # if the learner is what died, this raises and blames no worker
        if node_lost or (slot.process is not None and not node_is_alive(slot.process.node_id)):
            problem = "its node was lost"
        elif not halting:
            slot.failures += 1
        self._spawn(slot)
        if slot.failures > self._config.max_failures and not halting:
            raise TrainingError(f"worker {slot.index} failed {slot.failures} time(s) in a row: {problem}")
        self._faults.append(f"{'ended' if halting else 'replaced'} worker {slot.index}: {problem}")

    def _with_faults(self, news: News) -> News:
        news.faults, self._faults = self._faults + news.faults, []
        return news
