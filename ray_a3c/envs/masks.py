"""Action masks: finding them wherever an env gives them, and reading them."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import Env, Space
from gymnasium.spaces import Dict

from ray_a3c.envs.checks import BadOutput, as_array
from ray_a3c.envs.layers import find_method, is_vector, layers
from ray_a3c.envs.spaces import Leaf, Spaces, assemble, categories, leaves

KEYS = ("action_mask", "action_masks")
_LOOKS_LIKE_A_MASK = re.compile(
    r"^masks?$|(action|move|legal|valid)s?.?mask|mask.?action|(legal|valid|avail[a-z]*|allowed).?(action|move)s", re.I
)
_NOT_APPLIED = "{} looks like an action mask, but is not applied. To apply it, give it as info['action_mask'], with {}."


class MaskReader:
    """Turns an action mask into one flat boolean array over all discrete categories, in leaf order."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._all_leaves = leaves(space, "action")
        self._leaves = [leaf for leaf in self._all_leaves if categories(leaf.space)]
        sizes = [size for leaf in self._leaves for _, size in categories(leaf.space)]
        self._starts = np.cumsum([0, *sizes])[:-1]
        self.size = sum(sizes)
        self._plain_shape = (self.size,) if len(sizes) == 1 else None

    def read(self, mask: Any) -> np.ndarray:
        if type(mask) is np.ndarray and mask.shape == self._plain_shape and mask.dtype.kind in "biuf":
            flat = mask > 0  # the usual mask, read at every step, takes the quick way
            if 0 < np.count_nonzero(flat) == np.count_nonzero(mask):
                return flat
        if not self.size:
            raise BadOutput("an action_mask needs Discrete or MultiDiscrete actions")
        nested = isinstance(mask, Mapping) or (isinstance(mask, tuple) and mask and _is_nested(mask[0]))
        if nested and self._leaves[0].path:
            self._require_known_parts(mask, ())
            mask = [self._of_leaf(leaf, mask) for leaf in self._leaves]
        values = _flatten(mask)
        if values.dtype.kind not in "bu" and not (values.dtype.kind in "if" and (values >= 0).all()):
            raise BadOutput("action_mask must hold 1 or True for an allowed action, and 0 or False for the others")
        if values.size != self.size:
            raise BadOutput(f"action_mask has {values.size} entries, but the actions have {self.size} categories")
        flat = values != 0
        if not np.logical_or.reduceat(flat, self._starts).all():
            raise BadOutput("action_mask allows no action, yet the episode goes on")
        return flat

    def allows(self, action: Any, mask: np.ndarray) -> bool:
        chosen = [
            value - start
            for leaf in self._leaves
            for value, (start, _) in zip(np.ravel(leaf.pick(action)), categories(leaf.space), strict=True)
        ]
        return bool(mask[self._starts + np.array(chosen, int)].all())

    def made_legal(self, action: Any, mask: np.ndarray | None, random: np.random.Generator) -> Any:
        """The action, with each category that the flat `mask` forbids redrawn evenly from those that it allows."""
        if mask is None:
            return action
        allowed = iter(np.split(mask, self._starts[1:]))
        parts = []
        for leaf in self._all_leaves:
            values = np.array(leaf.pick(action))
            for index, (start, _) in enumerate(categories(leaf.space)):
                own = next(allowed)
                if not own[values.flat[index] - start]:
                    values.flat[index] = start + random.choice(np.flatnonzero(own))
            parts.append(values[()])
        return assemble(self._space, parts)

    def _require_known_parts(self, mask: Any, path: tuple[Any, ...]) -> None:
        if mask is None or any(leaf.path == path for leaf in self._leaves):
            return
        if any(leaf.path[: len(path)] == path for leaf in self._leaves) and isinstance(mask, Mapping | tuple | list):
            for key, part in mask.items() if isinstance(mask, Mapping) else enumerate(mask):
                self._require_known_parts(part, (*path, key))
        elif not np.all(_flatten(mask) == 1):  # a part that forbids nothing loses nothing
            name = "action_mask" + "".join(f"[{key!r}]" for key in path)
            raise BadOutput(f"{name} belongs to no Discrete or MultiDiscrete part of the actions")

    @staticmethod
    def _of_leaf(leaf: Leaf, mask: Any) -> Any:
        try:
            part = leaf.pick(mask)
        except (KeyError, IndexError, TypeError):
            part = None
        return np.ones(sum(size for _, size in categories(leaf.space))) if part is None else part


class MaskFinder:
    """Takes a step's mask from its `info`, or else the env's `action_masks()`, or else the observation."""

    def __init__(self, spaces: Spaces, warn: Callable[[str], None]) -> None:
        self.reader = MaskReader(spaces.action)
        self._action_space = spaces.action
        self._warn = warn
        self._observed = leaves(spaces.observation, "observation")
        self.leaf_indexes = mask_leaves(spaces)
        self._seen_keys: set[Any] = set()
        self._suspects: list[str] = []
        self._has_found = False

    def inspect(self, env: Any) -> Callable[[], Any] | None:
        """Find the env's `action_masks` method, and warn of anything else in it that looks like a mask."""
        method = find_method(env, "action_masks")
        if method is not None and not self._fits(getattr(method, "__self__", None)):
            self._not_applied("the env's action_masks()")
            return None
        if method is None and not self.leaf_indexes:
            names = [name for layer in layers(env) for name in dir(layer) if not name.startswith("_")]
            suspects = [f"the env's {name}" for name in names if "action" in name and _LOOKS_LIKE_A_MASK.search(name)]
            for leaf in self._observed:
                key = str(leaf.path[-1]) if leaf.path else ""
                if _LOOKS_LIKE_A_MASK.search(key) and (key != "mask" or math.prod(leaf.shape) == self.reader.size):
                    suspects.append(leaf.name)
            self._suspects = suspects
        return method

    def may_find(self, info: Mapping[Any, Any]) -> bool:
        """Whether `find` need be called. It need not if there was no mask so far, and `info` has no new key."""
        if self._has_found or self.leaf_indexes or self._suspects:
            return True
        if self._seen_keys.issuperset(info):
            return False
        if len(self._seen_keys) < 1000:  # an env may make up new keys for ever
            self._seen_keys.update(info.keys() - set(KEYS))
        return True

    def find(self, info: Mapping[Any, Any], from_method: Any, observations: list[np.ndarray], row: int) -> Any:
        """The flat mask of one row, or None if it has none."""
        given = [*map(info.get, KEYS), from_method]
        if self.leaf_indexes:
            parts = [observations[index][row] for index in self.leaf_indexes]
            given.append(parts if len(parts) > 1 else parts[0])
        for mask in given:
            if mask is not None:
                self._has_found = True
                return self.reader.read(mask)
        if self._has_found:
            self._warn("the env gives an action mask only at some steps. At the others, every action is allowed.")
            return None
        suspects = [f"info[{key!r}]" for key in info if key not in KEYS and _LOOKS_LIKE_A_MASK.search(str(key)[:100])]
        for suspect in (*self._suspects, *suspects):
            self._not_applied(suspect)
        self._suspects = []
        return None

    def _fits(self, owner: Any) -> bool:
        """Whether the owner's masks apply. An inner env's do not under a wrapper that changes the actions."""
        if isinstance(owner, Env) and not is_vector(owner) and owner.action_space != self._action_space:
            return False
        return self.reader.size > 0

    def _not_applied(self, name: str) -> None:
        need = f"{self.reader.size} truth values" if self.reader.size else "Discrete or MultiDiscrete actions"
        self._warn(_NOT_APPLIED.format(name, need))


def mask_leaves(spaces: Spaces) -> list[int]:
    """The indexes of the observation's leaves that make up an action mask which fits the actions."""
    observed = leaves(spaces.observation, "observation")
    for key in KEYS:
        indexes = [index for index, leaf in enumerate(observed) if key in leaf.path]
        if sum(math.prod(observed[index].shape) for index in indexes) == MaskReader(spaces.action).size and indexes:
            return indexes
    return []


def with_mask(masks: np.ndarray | None, rows: int, row: int, mask: np.ndarray | None) -> np.ndarray | None:
    """Write one row's mask into a batch's masks, which are None until some row has had one."""
    if masks is None and mask is not None:
        masks = np.ones((rows, len(mask)), bool)
    if masks is not None:
        masks[row] = True if mask is None else mask
    return masks


def split_mask(space: Space, observation: Any) -> tuple[Any, Any]:
    """Split off an `action_mask` that a PettingZoo env gives beside its observation but leaves out of its space."""
    if type(observation) is not dict or "action_mask" not in observation:
        return observation, None
    declared = space.spaces if isinstance(space, Dict) else {}
    if "action_mask" in declared:
        return observation, None
    rest = {key: part for key, part in observation.items() if key != "action_mask"}
    is_wrapped = rest.keys() == {"observation"} and "observation" not in declared
    return rest["observation"] if is_wrapped else rest, observation["action_mask"]


def _is_nested(part: Any) -> bool:
    return part is None or isinstance(part, Mapping | tuple | list) or np.ndim(part) != 0


def _flatten(value: Any) -> np.ndarray:
    if isinstance(value, list | tuple) and value:
        return np.concatenate([_flatten(part) for part in value])
    array = as_array(value)
    return _flatten(array.ravel().tolist()) if array.dtype == object and array.ndim and array.size else array.ravel()
