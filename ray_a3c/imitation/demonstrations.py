"""Reading a Minari dataset into flat arrays. Nothing here imports torch."""

import contextlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ray_a3c.config import Config
from ray_a3c.envs.checks import BadOutput, ObservationReader, read_rewards
from ray_a3c.envs.findings import Findings
from ray_a3c.envs.mask_finder import MaskFinder
from ray_a3c.envs.masks import KEYS
from ray_a3c.envs.spaces import Spaces, categories, leaves, space_change
from ray_a3c.envs.vectors import row_of
from ray_a3c.errors import ConfigError, import_extra
from ray_a3c.memory import usable_memory


@dataclass(frozen=True)
class Demonstrations:
    """Episodes end to end, with a row for each step. Observations and actions have an array for each leaf."""

    observations: list[np.ndarray]
    actions: list[np.ndarray]
    masks: np.ndarray | None
    rewards: np.ndarray
    ended: np.ndarray
    """Whether a row is its episode's last."""
    terminated: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        """The first row of each episode."""
        return np.flatnonzero(np.roll(self.ended, 1))


def check_demonstrations(config: Config) -> None:
    """Refuse what can be refused before an env is built. Only a new run needs its dataset."""
    if config.demonstrations is None:
        return
    if config.warm_start is not None:
        raise ConfigError("warm_start and demonstrations both say where the weights start. Leave one out.")
    _open(config.demonstrations)


def read_demonstrations(name: str, spaces: Spaces) -> Demonstrations:
    dataset = _open(name)
    if change := space_change(Spaces(dataset.observation_space, dataset.action_space), spaces, False):
        raise ConfigError(f"demonstrations: {change} in '{name}'. Record them with the run's env and wrappers.")
    reader = _EpisodeReader(spaces)
    episodes = []
    with _reading(name):
        for episode in dataset.iterate_episodes():
            try:
                episodes += [reader.read(episode)] if len(episode) else []
            except BadOutput as error:
                raise ConfigError(f"demonstrations: in episode {episode.id} of '{name}', {error}.") from None
    return _joined(episodes)


def _joined(episodes: list[Demonstrations]) -> Demonstrations:
    masks = [each.masks for each in episodes if each.masks is not None]
    if 0 < len(masks) < len(episodes):
        raise ConfigError("demonstrations: only some episodes hold action masks. Record them in all, or in none.")
    return Demonstrations(
        [np.concatenate(leaf) for leaf in zip(*(each.observations for each in episodes), strict=True)],
        [np.concatenate(leaf) for leaf in zip(*(each.actions for each in episodes), strict=True)],
        np.concatenate(masks) if masks else None,
        np.concatenate([each.rewards for each in episodes]),
        np.concatenate([each.ended for each in episodes]),
        np.concatenate([each.terminated for each in episodes]),
    )


class _EpisodeReader:
    def __init__(self, spaces: Spaces) -> None:
        self._observations = ObservationReader(spaces.observation)
        self._actions = ObservationReader(spaces.action, "action")
        self._masks = MaskFinder(spaces, Findings())

    def read(self, episode: Any) -> Demonstrations:
        steps = len(episode)
        observations = [leaf[:-1] for leaf in _checked(self._observations, episode.observations, steps + 1)]
        actions = _checked(self._actions, episode.actions, steps)
        rewards = read_rewards(episode.rewards, steps).astype(np.float64)
        if not np.isfinite(rewards).all():
            raise BadOutput("a reward is not finite")
        masks = self._read_masks(episode.infos or {}, observations, steps)
        if masks is not None:
            self._require_allowed(actions, masks)
        ended = np.arange(steps) == steps - 1
        return Demonstrations(observations, actions, masks, rewards, ended, ended & bool(episode.terminations[-1]))

    def _read_masks(self, infos: dict[str, Any], observations: list[np.ndarray], steps: int) -> np.ndarray | None:
        infos = {key: infos[key] for key in KEYS if key in infos}
        if not infos and not self._masks.leaf_indexes:
            return None
        try:
            row_of(infos, steps)
        except IndexError:
            raise BadOutput("infos must hold an action mask for each observation, the first and last too") from None
        return np.stack([self._masks.find(row_of(infos, step), None, observations, step) for step in range(steps)])

    def _require_allowed(self, actions: list[np.ndarray], masks: np.ndarray) -> None:
        steps = np.arange(len(masks))
        offset = 0
        for leaf, values in zip(self._actions.leaves, actions, strict=True):
            for index, (start, size) in enumerate(categories(leaf.space)):
                chosen = values.reshape(len(masks), -1)[:, index].astype(np.int64) - start
                if (forbidden := ~masks[steps, offset + chosen]).any():
                    raise BadOutput(f"the mask of step {forbidden.argmax()} forbids that step's {leaf.name}")
                offset += size


def _checked(reader: ObservationReader, values: Any, count: int) -> list[np.ndarray]:
    batch = reader.read_batch(values, count)
    for step, problem in reader.problems(batch).items():
        raise BadOutput(f"{problem} at step {step}")
    return batch


def _open(name: str) -> Any:
    """The dataset in a folder, or else in Minari's own store. Nothing is downloaded."""
    minari = import_extra("minari", "minari")
    folder = Path(os.path.expanduser(name))
    found = [each for each in (folder / "data", folder) if os.path.isfile(each / "metadata.json")]
    with _reading(name):
        try:
            dataset = minari.MinariDataset(found[0]) if found else minari.load_dataset(name)
        except FileNotFoundError:
            raise ConfigError(
                f"demonstrations: '{name}' is neither a Minari dataset's folder nor the id of one on this machine. "
                "'minari list local' shows the ids, and 'minari download ID' fetches one."
            ) from None
    if not dataset.total_steps:
        raise ConfigError(f"demonstrations: '{name}' holds no step.")
    observed = leaves(dataset.observation_space, "the dataset's observation")
    size = dataset.total_steps * sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in observed)
    if 2 * size > usable_memory():
        raise ConfigError(
            f"demonstrations: the observations of '{name}' take {size / 2**30:,.1f} GiB, and the limit is half of "
            "this machine's memory. Use fewer episodes."
        )
    return dataset


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    """Turn the many errors that Minari and its libraries raise for a damaged file into a `ConfigError`."""
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"demonstrations: Minari cannot read '{name}': {type(error).__name__}: {error}") from error
