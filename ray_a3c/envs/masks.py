"""Action masks: reading them, and telling which are ambiguous."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Tuple

from ray_a3c.envs.checks import BadOutput, as_array
from ray_a3c.envs.spaces import Leaf, Spaces, assemble, categories, leaves

KEYS = ("action_mask", "action_masks")


class MaskReader:
    """Turns an action mask into one flat boolean array over all discrete categories, in leaf order."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._all_leaves = leaves(space, "action")
        self._leaves = [leaf for leaf in self._all_leaves if categories(leaf.space)]
        sizes = [size for leaf in self._leaves for _, size in categories(leaf.space)]
        self._starts = np.cumsum([0, *sizes])[:-1]
        self._sizes = sizes
        self.size = sum(sizes)
        self.paths = [leaf.path for leaf in self._leaves]
        self.needs_names = len(self.paths) > 1 and any(_has_keys(space, path) for path in self.paths)
        """Whether the parts lie in a `Dict`, whose order depends on how it was written."""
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

    def ambiguity(self, mask: Any) -> str | None:
        """Why an env may mean this mask otherwise than `read` takes it, if it may."""
        if isinstance(mask, Mapping) and self._leaves and self._leaves[0].path:
            parts = [(self._of_leaf(leaf, mask), [size for _, size in categories(leaf.space)]) for leaf in self._leaves]
            return next(filter(None, (_shape_problem(*part) for part in parts)), None)
        if self.needs_names and not (isinstance(mask, tuple) and isinstance(self._space, Tuple)):
            return "it does not name the parts of the Dict of actions, so their order is a guess. Nest it as they are"
        if (
            self._plain_shape
            and (values := _flatten(mask)).dtype.kind in "iu"
            and 1 < values.max(initial=0) < self.size
        ):
            return "it may list the indexes of the allowed actions. Give a truth value for each action"
        return _shape_problem(mask, self._sizes)

    def nested(self, flat: np.ndarray) -> Any:
        """A flat mask as an env would have to give it."""
        if not self.needs_names:
            return flat
        ends = np.cumsum([sum(size for _, size in categories(leaf.space)) for leaf in self._all_leaves])
        return assemble(self._space, [part if part.size else None for part in np.split(flat, ends[:-1])])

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


def _has_keys(space: Any, path: tuple[Any, ...]) -> bool:
    return bool(path) and ((isinstance(space, Dict) and len(space) > 1) or _has_keys(space[path[0]], path[1:]))


def _shape_problem(mask: Any, sizes: list[int]) -> str | None:
    """What is wrong with the shape of a mask for variables with so many categories."""
    if len(sizes) < 2 or isinstance(mask, Mapping):
        return None
    advice = f"Give a tuple with a mask for each variable, of the lengths {sizes}"
    if isinstance(mask, list | tuple) and all(map(_is_nested, mask)):
        lengths = [None if part is None else _flatten(part).size for part in mask]
        is_by_variable = len(mask) == len(sizes) and None not in lengths
        return f"its parts have the lengths {lengths}. {advice}" if is_by_variable and lengths != sizes else None
    array = as_array(mask).squeeze()
    if array.dtype == object:
        return None
    if array.shape == tuple(sizes) or (array.size == math.prod(sizes) != sum(sizes)):
        return f"it may be a joint mask over pairs of choices, and the variables are drawn one by one. {advice}"
    if array.ndim > 1 and set(sizes) != {array.shape[-1]}:
        return f"its shape, {array.shape}, has no row for each variable. {advice}"
    return None


def _is_nested(part: Any) -> bool:
    return part is None or isinstance(part, Mapping | tuple | list) or np.ndim(part) != 0


def _flatten(value: Any) -> np.ndarray:
    if isinstance(value, list | tuple) and value:
        return np.concatenate([_flatten(part) for part in value])
    array = as_array(value)
    return _flatten(array.ravel().tolist()) if array.dtype == object and array.ndim and array.size else array.ravel()
