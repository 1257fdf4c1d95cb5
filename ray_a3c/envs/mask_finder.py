"""Finding the action mask wherever an env gives it."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sized
from typing import Any

import numpy as np
from gymnasium import Env

from ray_a3c.envs.findings import Findings
from ray_a3c.envs.layers import find_method, is_vector, layers
from ray_a3c.envs.masks import KEYS, MaskReader, mask_leaves
from ray_a3c.envs.spaces import Spaces, leaves

_LOOKS_LIKE_A_MASK = re.compile(
    r"^masks?$|(action|move|legal|valid)s?.?mask|mask.?action|(legal|valid|avail[a-z]*|allowed).?(action|move)s", re.I
)


class MaskFinder:
    """Takes a step's mask from its `info`, or else the env's `action_masks()`, or else the observation."""

    def __init__(self, spaces: Spaces, findings: Findings) -> None:
        self.reader = MaskReader(spaces.action)
        self._action_space = spaces.action
        self._findings = findings
        self._observed = leaves(spaces.observation, "observation")
        self.leaf_indexes = mask_leaves(spaces)
        self._seen_keys: set[Any] = set()
        self._is_first = True
        self._has_found = False
        self._attributes: list[str] = []

    def inspect(self, env: Any) -> Callable[[], Any] | None:
        """Find the env's `action_masks` method, and note anything else in it that looks like one."""
        method = find_method(env, "action_masks")
        if method is not None and not self._fits(getattr(method, "__self__", None)):
            self._findings.refuse(self._not_applied("the env's action_masks()"))
            return None
        if self._is_first:
            names = [name for layer in layers(env) for name in dir(layer) if not name.startswith("_")]
            names = [name for name in names if "action" in name and _LOOKS_LIKE_A_MASK.search(name)]
            self._attributes = [name for name in names if not _is_count_or_flag(env, name)]
        return method

    def may_find(self, info: Mapping[Any, Any]) -> bool:
        """Whether `find` need be called. It need not if there was no mask so far, and `info` has no new key."""
        if self._has_found or self.leaf_indexes or self._is_first:
            return True
        if self._seen_keys.issuperset(info):
            return False
        if len(self._seen_keys) < 1000:  # an env may make up new keys for ever
            self._seen_keys.update(info.keys() - set(KEYS))
        return True

    def find(self, info: Mapping[Any, Any], from_method: Any, observations: list[np.ndarray], row: int) -> Any:
        """The flat mask of one row, or None if it has none."""
        is_first, self._is_first = self._is_first, False
        for mask in (*map(info.get, KEYS), from_method):
            if mask is not None:
                self._note_found(None if self._has_found else self.reader.ambiguity(mask))
                return self.reader.read(mask)
        if self.leaf_indexes:
            parts = [observations[index][row] for index in self.leaf_indexes]
            self._note_found(None if self._has_found else self._observed_ambiguity(parts))
            return self.reader.read(parts if len(parts) > 1 else parts[0])
        if self._has_found:
            self._findings.warn("the env gives an action mask only at some steps. At the others, all are allowed.")
        else:
            self._refuse_look_alikes(info, is_first)
        return None

    def _note_found(self, ambiguity: str | None) -> None:
        if ambiguity:
            self._findings.refuse(f"the env's action_mask is ambiguous: {ambiguity}.")
        self._has_found = True

    def _observed_ambiguity(self, parts: list[np.ndarray]) -> str | None:
        if len(parts) == 1:
            return self.reader.ambiguity(parts[0])
        paths = [self._observed[index].path for index in self.leaf_indexes]
        inner = [path[1 + min(map(path.index, set(path) & set(KEYS))) :] for path in paths]
        if inner == self.reader.paths:
            return None
        if all(type(key) is int for path in inner for key in path):
            return self.reader.ambiguity(tuple(parts))
        return "its keys are not those of the actions, so their order is a guess. Nest it as the actions are"

    def _refuse_look_alikes(self, info: Mapping[Any, Any], is_first: bool) -> None:
        """Refuse a mask under another name. It may list indexes, or mark the forbidden, so it cannot be applied."""
        for key, value in info.items():
            if key not in KEYS and self._is_suspect(str(key)[:100], _size(value)):
                self._findings.refuse(self._not_applied(f"info[{key!r}]"))
        for leaf in self._observed if is_first else ():
            if any(self._is_suspect(str(key), math.prod(leaf.shape)) for key in leaf.path):
                self._findings.refuse(self._not_applied(leaf.name))
        for name in self._attributes if is_first and self.reader.size else ():
            # A list of available or valid actions often binds nobody, and the env does not hand it to the agent.
            tell = self._findings.refuse if re.search("mask|legal", name, re.I) else self._findings.warn
            tell(self._not_applied(f"the env's {name}"))

    def _is_suspect(self, name: str, size: int | None) -> bool:
        if size is None or not self.reader.size or not _LOOKS_LIKE_A_MASK.search(name):
            return False
        return size == self.reader.size or name.lower() not in ("mask", "masks")

    def _fits(self, owner: Any) -> bool:
        """Whether the owner's masks apply. An inner env's do not under a wrapper that changes the actions."""
        if isinstance(owner, Env) and not is_vector(owner) and owner.action_space != self._action_space:
            return False
        return self.reader.size > 0

    def _not_applied(self, name: str) -> str:
        need = f"{self.reader.size} truth values" if self.reader.size else "Discrete or MultiDiscrete actions"
        return f"{name} looks like an action mask, but is not applied. Give it as info['action_mask'], with {need}."


def _size(value: Any) -> int | None:
    """The entries of a collection. A number or a text, such as a count of illegal moves, has none."""
    if hasattr(value, "shape"):
        return math.prod(value.shape) if value.shape else None
    return len(value) if isinstance(value, Sized) and not isinstance(value, str | bytes) else None


def _is_count_or_flag(env: Any, name: str) -> bool:
    """Whether an attribute is such as `illegal_actions_penalty` or `use_action_mask`."""
    return any(isinstance(inspect.getattr_static(layer, name, None), int | float | str) for layer in layers(env))
