"""The driver's side of the actors: it starts them, watches them and replaces them."""

import contextlib
import logging
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayActorError, RayError, RayTaskError

from ray_a3c.config import Config
from ray_a3c.envs.source import EnvSource
from ray_a3c.envs.spaces import Spaces
from ray_a3c.errors import ConfigError, TrainingError
from ray_a3c.rl.messages import News, Sender, Setup, State
from ray_a3c.runtime.cluster import Cluster
from ray_a3c.runtime.crew import POLL_SECONDS, LearnerLost
from ray_a3c.runtime.hub import ANY_CONCURRENCY, Hub
from ray_a3c.runtime.processes import Home, Process, kill_anywhere, node_is_alive
from ray_a3c.runtime.relays import Relays
from ray_a3c.runtime.slots import Phase, Slot
from ray_a3c.runtime.worker_actor import WorkerActor

HURRIED_CALL_SECONDS = 15.0
"""What one env call may take once the user has asked to stop."""
LEARNER_SILENCE_SECONDS = 60.0
logger = logging.getLogger("ray_a3c")


class Fleet:
    def __init__(self, config: Config, mode: type[Hub], cluster: Cluster) -> None:
        self._config, self._mode, self._cluster = config, mode, cluster
        self._home = Home.here()
        self._relays = Relays()
        self._faults: list[str] = []
        self._next_check = 0.0
        self._last_busy = time.monotonic()
        self._hub: Any = None
        self._hub_process: Process | None = None
        self._slots = [Slot(index) for index in range(config.workers or 0)]
        self._spawn_hub()
        for slot in self._slots:
            self._spawn(slot)

    def probe(self, config: Config, source: EnvSource, run_dir: Path) -> Spaces:
        self._config = config
        self._await_hub()
        while True:
            self._await_workers()
            slot = next(slot for slot in self._slots if slot.phase in (Phase.READY, Phase.DONE))
            sender = Sender(slot.index, -1)
            self._ask(self._hub.watch.remote(sender))
            self._assign(slot, sender, slot.actor.probe, config, source, run_dir)
            while slot.phase is Phase.BUSY:
                self._supervise(POLL_SECONDS)
            if slot.phase is Phase.DONE:
                if slot.index:  # the probe was built as env 0, which only worker 0 may keep
                    ray.wait([slot.actor.close_probe.remote()], timeout=config.env_timeout)
                return slot.result

    def start(self, setup: Setup, state: State | None) -> None:
        self._setup, self._config = setup, setup.config
        if self._hub is None:
            self._spawn_hub()
            self._recall_orphans()
        self._relays.close()
        self._await_hub()
        self._await_workers()
        self._ask(self._hub.start.remote(setup, state), patience=600)
        self._reopen()

    def advance(self) -> News:
        self._launch()
        news = self._ask(self._hub.advance.remote())
        if time.monotonic() > self._next_check:
            self._supervise(0)
        return self._with_faults(news)

    def news(self, last: bool = False) -> News:
        if self._hub is None:
            raise LearnerLost("it has not been restored")
        return self._with_faults(self._ask(self._hub.news.remote(last)))

    def halt(self, reason: str, hurry: Callable[[], bool]) -> None:
        self._ask(self._hub.halt.remote(reason))
        timeout = self._config.env_timeout
        # Outside env calls there is no limit that a pulse could break, so the whole wait has one.
        deadline = time.monotonic() + (timeout + HURRIED_CALL_SECONDS) * (self._setup.config.envs_per_worker + 1)
        while busy := self._in(Phase.BUSY):
            self._supervise(POLL_SECONDS, min(timeout, HURRIED_CALL_SECONDS) if hurry() else timeout, halting=True)
            if time.monotonic() > deadline:
                for slot in busy:
                    self._replace(slot, "it did not stop", halting=True)
        self._reopen()

    def close(self) -> None:
        slots, self._slots = self._slots, []
        self._relays.close()
        with contextlib.suppress(RayError):
            probes = [slot.actor.close_probe.remote() for slot in slots[:1] if slot.phase in (Phase.READY, Phase.DONE)]
            ray.wait(probes, num_returns=len(probes), timeout=HURRIED_CALL_SECONDS) if probes else None
        _kill([(self._hub, self._hub_process), *((slot.actor, slot.process) for slot in slots)])
        self._hub = self._hub_process = None

    # The learner.

    def _spawn_hub(self) -> None:
        options = self._cluster.learner_options(self._config)
        self._hub = (
            ray.remote(self._mode)
            .options(max_concurrency=ANY_CONCURRENCY, enable_task_events=False, **options)
            .remote()
        )
        self._hub_placed, self._hub_loaded = self._hub.settle.remote(self._home), self._hub.load.remote()

    def _await_hub(self) -> None:
        for _ in self._waiting("the learner"):
            if ray.wait([self._hub_placed], timeout=POLL_SECONDS)[0]:
                break
        self._hub_process = self._ask(self._hub_placed)
        self._ask(self._hub_loaded, patience=600)

    def _ask(self, call: Any, patience: float = LEARNER_SILENCE_SECONDS) -> Any:
        try:
            return ray.get(call, timeout=patience)
        except GetTimeoutError:
            loss = LearnerLost(f"it gave no answer for {patience:g} s")
        except RayTaskError as error:
            if not isinstance(error.cause, LearnerLost):
                raise _own(error) or TrainingError(f"the learner failed.\n{_uncoloured(error)}") from None
            loss = error.cause
        except RayError:
            loss = LearnerLost("its process died")
        _kill([(self._hub, self._hub_process)])
        self._hub = self._hub_process = None
        raise loss

    def _recall_orphans(self) -> None:
        """Workers notice a lost learner by themselves, close their envs, and wait for the next."""
        if orphans := self._in(Phase.BUSY):
            calls = [slot.call for slot in orphans]
            returned, _ = ray.wait(calls, num_returns=len(calls), timeout=HURRIED_CALL_SECONDS)
            for slot in orphans:
                if slot.call in returned and _is_alive(slot.actor):
                    slot.phase = Phase.DONE
                else:
                    self._spawn(slot)

    # The workers.

    def _in(self, *phases: Phase) -> list[Slot]:
        return [slot for slot in self._slots if slot.phase in phases]

    def _spawn(self, slot: Slot) -> None:
        _kill([(slot.actor, slot.process)])
        slot.actor = (
            ray.remote(WorkerActor)
            .options(enable_task_events=False, **self._cluster.worker_options(self._config))
            .remote()
        )
        slot.phase, slot.call, slot.process = Phase.PLACING, slot.actor.settle.remote(self._home), None

    def _assign(self, slot: Slot, sender: Sender, method: Any, *arguments: Any) -> None:
        slot.phase, slot.sender, slot.call = Phase.BUSY, sender, method.remote(sender, self._hub, *arguments)

    def _reopen(self) -> None:
        self._last_busy = time.monotonic()
        for slot in self._in(Phase.DONE):
            slot.phase = Phase.READY

    def _launch(self) -> None:
        if ready := self._in(Phase.READY):
            senders = self._ask(self._hub.enrol.remote([slot.index for slot in ready]))
            for slot, sender in zip(ready, senders, strict=True):
                self._assign(slot, sender, slot.actor.run, self._mode, self._setup, self._relay_for(slot, sender))
        if len(self._in(Phase.PLACING)) < len(self._slots):
            self._last_busy = time.monotonic()
        elif time.monotonic() - self._last_busy > self._cluster.patience:
            raise TrainingError(f"every worker is lost, and none was placed in {self._cluster.patience:g} s.")

    def _relay_for(self, slot: Slot, sender: Sender) -> Any:
        assert slot.process is not None
        assert self._hub_process is not None
        node_id = slot.process.node_id
        if self._config.sum_on_nodes and self._mode.holds_weights and node_id != self._hub_process.node_id:
            return self._relays.enter(sender, node_id, self._hub, self._mode.in_rounds)
        return None

    def _await_workers(self) -> None:
        """Only the wait for a place has a limit: many workers on few cores take long to load."""
        count = self._config.min_workers or len(self._slots)
        while len(self._in(Phase.READY, Phase.DONE)) < count:
            for _ in self._waiting(f"{count} worker(s)"):
                self._supervise(POLL_SECONDS)
                if len(self._slots) - len(self._in(Phase.PLACING)) >= count:
                    break

    def _waiting(self, what: str) -> Iterator[None]:
        """Ray waits in silence, and for ever, for an actor that it cannot place."""
        started, told = time.monotonic(), 0
        while (waited := time.monotonic() - started) < self._cluster.patience:
            if waited > 10 + 30 * told:
                told += 1
                logger.warning("waiting for Ray to place %s: %d s of %d at most", what, waited, self._cluster.patience)
            yield
        raise TrainingError(f"Ray could not place {what} in {waited:.0f} s. {self._cluster.free_resources()}")

    def _supervise(self, wait: float, timeout: float | None = None, halting: bool = False) -> None:
        self._next_check = time.monotonic() + POLL_SECONDS
        calls = {slot.call: slot for slot in self._in(Phase.PLACING, Phase.LOADING, Phase.BUSY)}
        if calls and ray.wait(list(calls), timeout=wait)[0]:
            for call in ray.wait(list(calls), num_returns=len(calls), timeout=0)[0]:
                self._conclude(calls[call], halting)
        if busy := self._in(Phase.BUSY):
            pulses = self._ask(self._hub.pulses.remote())
            for slot in busy:
                pulse, silence = pulses[slot.sender]
                if problem := pulse.problem(silence, timeout or self._config.env_timeout):
                    self._replace(slot, problem, halting)

    def _conclude(self, slot: Slot, halting: bool) -> None:
        try:
            slot.result = ray.get(slot.call)
        except RayTaskError as error:
            if (own := _own(error)) is None:
                self._replace(slot, f"{type(error.cause).__name__}: {error.cause}\n{_uncoloured(error)}", halting)
                return
            self._dismiss(slot, replaced=False)
            if not halting:
                raise own from None
        except RayError as error:
            self._replace(slot, f"its process died\n{error}", halting)
        else:
            if slot.phase is Phase.PLACING:
                slot.phase, slot.process, slot.call = Phase.LOADING, slot.result, slot.actor.load.remote()
            elif slot.phase is Phase.LOADING:
                slot.phase = Phase.READY
            else:
                self._dismiss(slot, replaced=False, sent=slot.result if isinstance(slot.result, int) else 0)

    def _dismiss(self, slot: Slot, replaced: bool, sent: int = 0) -> None:
        if slot.phase is Phase.BUSY and slot.sender is not None:
            self._relays.leave(slot.sender)
            if self._ask(self._hub.leave.remote(slot.sender, sent, replaced)):
                slot.failures = 0
            slot.phase = Phase.DONE

    def _replace(self, slot: Slot, problem: str, halting: bool) -> None:
        self._dismiss(slot, replaced=not halting)  # if the learner is what died, this is no failure of the worker
        if slot.process is not None and not node_is_alive(slot.process.node_id):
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


def _own(error: RayTaskError) -> Exception | None:
    """An error of ours, which replacing a process would not mend."""
    return error.cause if isinstance(error.cause, ConfigError | TrainingError) else None


def _uncoloured(error: RayTaskError) -> str:
    return re.sub(r"\x1b\[[0-9;]*m", "", str(error))


def _is_alive(actor: Any) -> bool:
    try:
        ray.get(actor.load.remote(), timeout=HURRIED_CALL_SECONDS)
    except (RayActorError, GetTimeoutError):
        return False
    return True


def _kill(actors: list[tuple[Any, Process | None]]) -> None:
    for actor, _ in actors:
        if actor is not None:
            ray.kill(actor)  # first, or Ray would report the death as an accident
    kill_anywhere([process for _, process in actors if process is not None])
