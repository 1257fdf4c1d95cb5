"""The one interface through which a worker steps its envs, whatever kind they are."""

import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from ray_a3c.envs.checks import BadOutput, MaskReader, ObservationReader
from ray_a3c.envs.context import EnvContext
from ray_a3c.envs.source import EnvSource
from ray_a3c.envs.spaces import Spaces
from ray_a3c.errors import ConfigError, TrainingError

T = TypeVar("T")
LARGEST_REWARD = float(np.finfo(np.float32).max)


@dataclass(frozen=True, slots=True)
class Episode:
    score: float
    """The raw return. On Atari, that of a whole game."""
    length: int
    numbers: dict[str, float]
    """The numbers in the last step's `info`."""


@dataclass(slots=True)
class Step:
    """What one action did in each of B envs. Arrays are [B]."""

    rewards: np.ndarray
    terminated: np.ndarray
    """No reward follows: the episode is over, or a life was lost."""
    truncated: np.ndarray
    valid: np.ndarray
    """False where the step was only a reset, or the env failed. It is neither trained on nor counted."""
    restarted: np.ndarray
    """The next observation is the first of an episode."""
    finals: dict[int, list[np.ndarray]] = field(default_factory=dict)
    """By env, the true last observation of an episode that was only truncated, as a batch of one."""
    episodes: list[Episode] = field(default_factory=list)


class CallWatch:
    """The env call that is under way, for another thread to time."""

    def __init__(self) -> None:
        self.current: tuple[str, int, float] | None = None

    def begin(self, call: str, env_index: int) -> None:
        self.current = (call, env_index, time.monotonic())

    def end(self) -> None:
        self.current = None


@dataclass(frozen=True)
class Site:
    """Where a batch of envs stands in the run, and how its failures are treated."""

    first: EnvContext
    count: int
    seeds: np.random.Generator
    max_failures: int
    steps_to_recover: int
    """An env has made progress after this many good steps, or a whole episode."""
    watch: CallWatch


class Envs(ABC):
    """A batch of envs that reset themselves, and that are rebuilt when they fail."""

    spaces: Spaces
    observations: list[np.ndarray]
    """What to act on next: for each leaf an array [B, ...], which the next step may overwrite."""

    def __init__(self, source: EnvSource, site: Site) -> None:
        self.source = source
        self.site = site
        self.masks: np.ndarray | None = None
        """The allowed choices, [B, choices], from the first time that an env gives a mask."""
        self.faults: list[str] = []
        self._scores = np.zeros(site.count)
        self._lengths = np.zeros(site.count, np.int64)
        self._lives = np.zeros(site.count, np.int64)
        self._failures = [0] * site.count

    @abstractmethod
    def build(self) -> None:
        """Construct the envs, and learn their spaces."""

    @abstractmethod
    def reset(self) -> None:
        """Start the first episodes."""

    @abstractmethod
    def step(self, actions: list[np.ndarray]) -> Step:
        """Take one action, given for each leaf as [B, ...], in every env."""

    @abstractmethod
    def close(self) -> None: ...

    def _set_spaces(self, spaces: Spaces) -> None:
        self.spaces = spaces
        self._reader = ObservationReader(spaces.observation)
        self._mask_reader = MaskReader(spaces.action)
        self.observations = self._reader.empty(self.site.count)

    def _context(self, row: int) -> EnvContext:
        return replace(self.site.first, index=self.site.first.index + row)

    def _read_mask(self, row: int, mask: Any) -> None:
        if mask is None and self.masks is None:
            return
        if self.masks is None:
            self.masks = np.ones((self.site.count, self._mask_reader.size), bool)
        self.masks[row] = True if mask is None else self._mask_reader.read(mask)

    def _problems(self, rewards: np.ndarray) -> dict[int, BadOutput]:
        problems = self._reader.problems(self.observations)
        finite = np.abs(rewards) < LARGEST_REWARD
        if not finite.all():
            problems |= {int(row): BadOutput("reward is not finite") for row in np.flatnonzero(~finite)}
        return problems

    def _finish_episode(self, row: int, numbers: dict[str, float]) -> Episode:
        episode = Episode(float(self._scores[row]), int(self._lengths[row]), numbers)
        self._scores[row] = self._lengths[row] = self._failures[row] = 0
        return episode

    def _note_failure(self, row: int, error: Exception) -> None:
        """Drop the broken episode, and end the run if this env keeps failing."""
        self.site.watch.end()
        if isinstance(error, ConfigError):
            raise error
        if self._lengths[row] >= self.site.steps_to_recover:
            self._failures[row] = 0
        self._failures[row] += 1
        self._scores[row] = self._lengths[row] = 0
        context = self._context(row)
        fault = f"worker {context.worker}, env {context.index}: "
        if isinstance(error, BadOutput):
            fault += str(error)
        else:
            fault += f"{type(error).__name__}: {error}\n{''.join(traceback.format_exception(error)).rstrip()}"
        if self._failures[row] > self.site.max_failures:
            raise TrainingError(f"an env failed {self._failures[row]} time(s) in a row. {fault}") from None
        self.faults.append(fault)

    def _retry(self, row: int, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except Exception as error:
                self._note_failure(row, error)
                time.sleep(min(0.05 * 2 ** min(self._failures[row], 8), 5))  # a licence or port may come free
            finally:
                self.site.watch.end()

    def _close_quietly(self, row: int, env: Any) -> None:
        """A failed `close` must not keep the other envs open, or hide the fault that led to it."""
        self.site.watch.begin("close", self._context(row).index)
        try:
            env.close()
        except Exception:
            traceback.print_exc()
        self.site.watch.end()
