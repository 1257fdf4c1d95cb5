"""A worker's recent experience of one policy, from which each gradient draws."""

import math
from typing import Any

import numpy as np

from ray_a3c.algorithm.objective import Experience
from ray_a3c.algorithm.rollout import Bootstrap, Rollout

MAX_BYTES = 256 * 2**20
"""A window that would grow beyond this stays narrower, though it always holds the newest rollout."""
_STEP_FIELDS = ("log_probs", "rewards", "terminated", "truncated", "valid", "restarted")
Arrays = dict[Any, np.ndarray]


class Window:
    """Holds the last rollouts, side by side, in the env's own dtypes. A column is one env's steps in one rollout."""

    def __init__(self, random: np.random.Generator) -> None:
        self.rollouts = 0
        """How many it holds."""
        self._random = random
        self._live = np.zeros(0, int)
        self._clear()

    def _clear(self) -> None:
        self._steps: Arrays = {}
        """[T, columns, ...], where T is that of the longest rollout so far."""
        self._ends: Arrays = {}
        """[1, columns, ...]: what comes before each column's first step, and after its last."""
        self._finals: list[list[Bootstrap]] = []
        self._ages = np.zeros(0, int)
        self._unseen = np.zeros(0, bool)
        self._usable = np.zeros(0, bool)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self._steps.values(), *self._ends.values()))

    def add(self, experience: Experience | None, width: int) -> None:
        """Add a rollout, and keep the last `width`. One in which this policy made no move still ages the others."""
        self._ages += 1
        if experience is not None:
            self._store(experience, width)
        held = self._ages < width
        self._live = np.flatnonzero(held & self._usable)
        self.rollouts = int(self._ages[held].max(initial=0)) + 1

    def draw(self, rollouts: int) -> Experience | None:
        """As many columns as so many rollouts have: first those that were never drawn, then any others."""
        columns = self._live
        if not (columns.size and rollouts):
            return None
        if rollouts < self.rollouts:
            order = np.argsort(self._random.random(columns.size) - self._unseen[columns])
            columns = columns[order[: math.ceil(columns.size * rollouts / self.rollouts)]]
        self._unseen[columns] = False
        ends = {key: array[0].take(columns, axis=0) for key, array in self._ends.items()}
        length = int(ends["last_times"].max()) + 1
        steps = {key: array[:length].take(columns, axis=1) for key, array in self._steps.items()}
        rows = np.arange(columns.size)
        finals = [
            final._replace(rows=rows[row : row + 1])
            for row, column in enumerate(columns.tolist())
            for final in self._finals[column]
        ]
        rollout = Rollout(
            observations=_leaves(steps, "observations"),
            masks=steps.get("masks"),
            raw_actions=_leaves(steps, "raw_actions"),
            **{name: steps[name] for name in _STEP_FIELDS},
            first_state=ends.get("first_state"),
            last=Bootstrap(ends["last_times"], rows, _leaves(ends, "last"), ends.get("last_state")),
            finals=finals,
        )
        return Experience(rollout, steps["training_rewards"], steps["episode_steps"])

    def _store(self, experience: Experience, width: int) -> None:
        rollout = experience.rollout
        steps, ends = _arrays(experience)
        count = rollout.valid.shape[1]
        length, longest = len(rollout.valid), len(self._steps.get("valid", ()))
        per_step = sum(array.nbytes for array in steps.values()) / length
        fit = max(1, MAX_BYTES // (per_step * max(length, longest) + sum(array.nbytes for array in ends.values())))
        if self._ages.size > fit * count:  # rollouts have become longer
            self._clear()
        if self._ages.max(initial=0) < width and self._ages.size < fit * count:
            self._ages = np.append(self._ages, np.full(count, np.iinfo(int).max))
            self._unseen, self._usable = (np.pad(flags, (0, count)) for flags in (self._unseen, self._usable))
            self._finals += [[]] * count
        first = int(self._ages.argmax())
        place = slice(first, first + count)
        for stored, new in ((self._steps, steps), (self._ends, ends)):
            length = max(len(array) for array in (*stored.values(), *new.values()))
            for key, array in new.items():
                stored[key] = _enlarged(stored.get(key, array[:0, :0]), length, self._ages.size, key == "masks")
                stored[key][: len(array), place] = array
                stored[key][len(array) :, place] = key == "masks"  # padding is not valid, and forbids no action
        self._ages[place] = 0
        self._unseen[place] = True
        self._usable[place] = rollout.valid.any(axis=0)
        self._finals[place] = [[] for _ in range(count)]
        for final in rollout.finals:
            self._finals[first + final.rows[0]].append(final)


def _arrays(experience: Experience) -> tuple[Arrays, Arrays]:
    rollout, last = experience.rollout, experience.rollout.last
    steps: dict[Any, Any] = {
        **{("observations", index): leaf for index, leaf in enumerate(rollout.observations)},
        **{("raw_actions", index): leaf for index, leaf in enumerate(rollout.raw_actions)},
        **{name: getattr(rollout, name) for name in ("masks", *_STEP_FIELDS)},
        "training_rewards": experience.rewards,
        "episode_steps": experience.episode_steps,
    }
    ends: dict[Any, Any] = {
        **{("last", index): leaf for index, leaf in enumerate(last.observations)},
        "last_times": last.times,
        "last_state": last.state,
        "first_state": rollout.first_state,
    }
    return (
        {key: array for key, array in steps.items() if array is not None},
        {key: array[None] for key, array in ends.items() if array is not None},
    )


def _leaves(arrays: Arrays, name: str) -> list[np.ndarray]:
    return [array for key, array in arrays.items() if isinstance(key, tuple) and key[0] == name]


def _enlarged(array: np.ndarray, length: int, columns: int, fill: bool) -> np.ndarray:
    if array.shape[:2] == (length, columns):
        return array
    larger = np.full((length, columns, *array.shape[2:]), fill, array.dtype)
    larger[: len(array), : array.shape[1]] = array
    return larger
