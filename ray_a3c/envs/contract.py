"""The one interface through which a worker steps its envs, whatever kind they are."""

import copy
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, TypeVar

import numpy as np

from ray_a3c.envs.checks import LARGEST_FLOAT, BadOutput, ObservationReader, lost_readings
from ray_a3c.envs.context import EnvContext
from ray_a3c.envs.fault_rate import FaultRate
from ray_a3c.envs.findings import Findings
from ray_a3c.envs.isolation import Isolation
from ray_a3c.envs.layers import find_method, seed_spaces, time_limit
from ray_a3c.envs.mask_finder import MaskFinder
from ray_a3c.envs.masks import with_mask
from ray_a3c.envs.sources.source import EnvSource
from ray_a3c.envs.spaces import Spaces, space_change
from ray_a3c.errors import ConfigError, TrainingError

T = TypeVar("T")
MAX_WARNINGS = 20


@dataclass(frozen=True, slots=True)
class Episode:
    return_: float
    """The raw return. On Atari, that of a whole game."""
    length: int
    info: dict[str, float]
    """The numbers in the last step's `info`."""
    agent_returns: dict[str, float] | None = None
    """In a multi-agent env, the returns of which `return_` is the mean."""
    rated: tuple[int, float] | None = None
    """After a game against a past policy, that one's id, and the current policy's result."""
    row: int = field(default=0, compare=False)
    """Which of its worker's envs played it."""


def agent_return(episodes: Iterable[Episode], agent: str) -> float | None:
    """An agent's mean return, over the episodes that scored it."""
    games = [episode.agent_returns or {} for episode in episodes]
    returns = [game[agent] for game in games if agent in game]
    return fmean(returns) if returns else None


@dataclass(slots=True)
class Step:
    """One transition of each of B envs. Arrays are [B]."""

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


class EnvCallTimer:
    """The env call that is under way, for another thread to time."""

    def __init__(self) -> None:
        self.current: tuple[str, int, float] | None = None
        self.ended = 0.0

    def begin(self, call: str, env_index: int) -> None:
        self.current = (call, env_index, time.monotonic())

    def end(self) -> None:
        self.ended = time.monotonic()
        self.current = None


@dataclass(frozen=True)
class EnvsSpec:
    """The place of a batch of envs in the run, its seeds and its failure limits."""

    first: EnvContext
    count: int
    """The rows. A vector env of a fixed size overrules it, so read `envs.spec.count` after the build."""
    seeds: np.random.Generator
    max_failures: int
    steps_to_recover: int
    """An env has made progress after this many good steps, or a whole episode."""
    timer: EnvCallTimer


class Envs(ABC):
    """A batch of envs that reset themselves, and that are rebuilt when they fail.

    It owns copies of all that crosses it in either direction, and the envs run with their own process state.
    """

    spaces: Spaces
    observations: list[np.ndarray]
    """What to act on next: for each leaf an array [B, ...], which the next step may overwrite."""

    def __init__(self, source: EnvSource, spec: EnvsSpec) -> None:
        self.source = source
        self.spec = spec
        self.masks: np.ndarray | None = None
        """The action masks, [B, categories], from the first time that an env gives a mask."""
        self.faults: list[str] = []
        self.warnings: list[str] = []
        """What the user should be told. The worker sends these to the driver, which logs them."""
        self.findings = Findings(source.strict, self.warn)
        self._isolation = Isolation()
        self._envs: dict[int, Any] = {}
        """By row. A vector env is row 0."""
        self._mask_methods: dict[int, Callable[[], Any] | None] = {}
        self._calls: dict[str, tuple[Any, ...]] = {}
        self._set_count(spec.count)

    def adopt(self, other: "Envs") -> None:
        """Take over envs that are built already: a simulator can be slow to start."""
        self._envs, other._envs = other._envs, {}
        self._isolation = other._isolation
        self.faults += other.faults
        self.warnings = other.warnings

    def first_env(self) -> Any:
        """Construct only the first env, which shows what kind the source gives."""
        return self._isolation.run(self._retry, 0, lambda: self._env(0))

    def build(self) -> None:
        """Construct the envs, and learn their spaces."""
        self._isolation.run(self._build)
        self.time_limit = time_limit(self._envs[0])

    def require_spaces(self, expected: Spaces, found: Spaces | None = None) -> None:
        """Refuse an env whose spaces are not those of the run's first. An observation's bounds decide nothing."""
        found = found or self.spaces
        if found != expected and (change := space_change(expected, found, observation_bounds=False)):
            self.findings.refuse(
                f"the run's envs differ, and the policy would treat all as the first: {change} in that one. Give them "
                "one space, as gymnasium.wrappers.RescaleAction does."
            )

    def reset(self) -> None:
        """Start the first episodes."""
        self._isolation.run(self._reset)

    def step(self, actions: list[np.ndarray]) -> Step:
        """Take one action, given for each leaf as [B, ...], in every env."""
        self._steps += self.spec.count
        return self._isolation.run(self._step, [part.copy() for part in actions])

    def call(self, name: str, *args: Any) -> None:
        """Call a method of every env. Unless it raises, each env built later gets the newest call of each name."""
        for row in self._envs:
            self._isolation.run(self._call, row, name, args)
        self._calls.pop(name, None)
        self._calls[name] = copy.deepcopy(args)

    def warn(self, warning: str) -> None:
        if warning not in self.warnings and len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(warning)

    def close(self) -> None:
        for row in list(self._envs):
            self._isolation.run(self._discard, row)

    @abstractmethod
    def _build(self) -> None: ...

    @abstractmethod
    def _reset(self) -> None: ...

    @abstractmethod
    def _step(self, actions: list[np.ndarray]) -> Step: ...

    def _set_count(self, count: int) -> None:
        self.spec = replace(self.spec, count=count)
        self._returns = np.zeros(count)
        self._lengths = np.zeros(count, np.int64)
        self._lives = np.zeros(count, np.int64)
        self._failures = [0] * count
        self._steps = 0
        """Those of all rows."""
        self._fault_rate = FaultRate("envs")

    def _set_spaces(self, spaces: Spaces) -> None:
        self.spaces = spaces
        self._reader = ObservationReader(spaces.observation, findings=self.findings)
        self._mask_finder = MaskFinder(spaces, self.findings)
        self.observations = self._reader.empty(self.spec.count)

    def _context(self, row: int) -> EnvContext:
        return replace(self.spec.first, index=self.spec.first.index + row)

    def _env(self, row: int) -> Any:
        if row not in self._envs:
            seed = int(self.spec.seeds.spawn(1)[0].integers(2**30))  # a child leaves the episodes' seeds as they are
            context = replace(self._context(row), seed=seed)
            self.spec.timer.begin("constructor", context.index)
            self._envs[row] = self.source.build(context, self.spec.count, self.findings)
            seed_spaces(self._envs[row], seed)
            for name, args in self._calls.items():
                self._call(row, name, args)
        return self._envs[row]

    def _call(self, row: int, name: str, args: tuple[Any, ...]) -> None:
        self.spec.timer.begin(name, self.spec.first.index + row)
        try:
            method = find_method(self._envs[row], name)
            if method is None:
                raise ConfigError(f"neither the env nor its wrappers have a method '{name}'.")
            method(*copy.deepcopy(args))
        finally:
            self.spec.timer.end()

    def _inspect(self, row: int, observation: Any) -> None:
        if row not in self._mask_methods:
            self._mask_methods[row] = self._mask_finder.inspect(self._envs[row])
            for problem in lost_readings(self.spaces.observation, observation):
                self.findings.refuse(problem)

    def _set_mask(self, row: int, mask: np.ndarray | None) -> None:
        self.masks = with_mask(self.masks, self.spec.count, row, mask)

    def _problems(self, rewards: np.ndarray) -> dict[int, BadOutput]:
        problems = self._reader.problems(self.observations)
        finite = np.abs(rewards) < LARGEST_FLOAT
        if not finite.all():
            problems |= {int(row): BadOutput("reward is not finite") for row in np.flatnonzero(~finite)}
        return problems

    def _finish_episode(self, row: int, numbers: dict[str, float]) -> Episode:
        episode = Episode(float(self._returns[row]), int(self._lengths[row]), numbers, row=row)
        self._returns[row] = self._lengths[row] = self._failures[row] = 0
        return episode

    def _note_failure(self, row: int, error: Exception) -> None:
        """Close the env and drop its episode. End the run if this env keeps failing."""
        self.spec.timer.end()
        self._discard(row)
        if isinstance(error, ConfigError):
            raise error
        if self._lengths[row] >= self.spec.steps_to_recover:
            self._failures[row] = 0
        self._failures[row] += 1
        self._returns[row] = self._lengths[row] = 0
        context = self._context(row)
        fault = f"worker {context.worker}, env {context.index}: "
        if isinstance(error, BadOutput):
            fault += str(error)
        else:
            fault += f"{type(error).__name__}: {error}\n{''.join(traceback.format_exception(error)).rstrip()}"
        if self._failures[row] > self.spec.max_failures:
            raise TrainingError(f"an env failed {self._failures[row]} time(s) in a row. {fault}") from None
        if self._failures[row] == 1:  # the attempts to rebuild it are no further faults
            self._fault_rate.count(fault, self._steps, len(self._envs))
        self.faults.append(fault)

    def _retry(self, row: int, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except Exception as error:
                self._note_failure(row, error)
                time.sleep(min(0.05 * 2 ** min(self._failures[row], 8), 5))  # a licence or port may come free
            finally:
                self.spec.timer.end()

    def _discard(self, row: int) -> None:
        """Close an env and forget it. An error is only printed, so that the other envs still close."""
        env = self._envs.pop(row, None)
        self._mask_methods.pop(row, None)
        if env is None:
            return
        self.spec.timer.begin("close", self._context(row).index)
        try:
            env.close()
        except Exception:
            traceback.print_exc()
        self.spec.timer.end()
