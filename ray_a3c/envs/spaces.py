"""Nested spaces as flat lists of leaves, which is the form that envs, models and files share."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from ray_a3c.envs.agents import Agents, listed
from ray_a3c.errors import ConfigError

LeafSpace = Box | Discrete | MultiDiscrete | MultiBinary
SMALLEST_SIDE = 16
"""Of an image. Smaller grids do better as plain vectors."""


@dataclass(frozen=True)
class Spaces:
    observation: Space
    action: Space
    agents: Agents | None = None
    """Those of a multi-agent env, whose two spaces are then `Dict`s by agent."""
    state: Space | None = None
    """What a central critic sees."""

    def of(self, agent: str) -> "Spaces":
        assert isinstance(self.observation, Dict)
        assert isinstance(self.action, Dict)
        return Spaces(self.observation[agent], self.action[agent], None, self.state)


@dataclass(frozen=True)
class Leaf:
    root: str
    path: tuple[Any, ...]
    space: LeafSpace

    @property
    def name(self) -> str:
        return _name(self.root, self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.space.shape or ())

    @property
    def dtype(self) -> np.dtype:
        """The type in which observations are kept: the space's own, but float32 for shorter floats and images."""
        own = np.dtype(self.space.dtype)
        is_wide = own == np.float64 and not (len(self.shape) > 2 and math.prod(self.shape) >= SMALLEST_SIDE**2)
        return np.dtype(np.float32) if own.kind == "f" and not is_wide else own

    def pick(self, value: Any) -> Any:
        for key in self.path:
            value = value[key]
        return value


def leaves(space: Space, root: str, path: tuple[Any, ...] = ()) -> list[Leaf]:
    """The leaves of a space, with a `Dict`'s keys sorted so that their order changes nothing."""
    if isinstance(space, LeafSpace):
        if 0 in (space.shape or ()):
            raise ConfigError(f"{_name(root, path)} is {space}, which holds no value.")
        return [Leaf(root, path, space)]
    if not isinstance(space, Dict | Tuple) or not space.spaces:
        raise ConfigError(
            f"{_name(root, path)} is a {type(space).__name__} space, which is not supported. Use a wrapper "
            "to turn it into Box, Discrete, MultiDiscrete, MultiBinary, or a non-empty Dict or Tuple of them."
        )
    return [leaf for key, part in _parts(space) for leaf in leaves(part, root, (*path, key))]


def assemble(space: Space, values: Iterable[Any]) -> Any:
    """Nest one value for each leaf as the space is nested."""
    remaining = iter(values)
    if type(space) in (Discrete, Box):  # once a step, and `isinstance` is slow on the abstract types below
        return next(remaining)
    if isinstance(space, Dict):
        return {key: assemble(part, remaining) for key, part in _parts(space)}
    if isinstance(space, Tuple):
        return tuple(assemble(part, remaining) for part in space.spaces)
    return next(remaining)


def categories(space: LeafSpace) -> list[tuple[int, int]]:
    """(first value, number of values) of each variable in a `Discrete` or `MultiDiscrete` space."""
    if isinstance(space, Discrete):
        return [(int(space.start), int(space.n))]
    if isinstance(space, MultiDiscrete):
        return list(zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True))
    return []


def image_layout(leaf: Leaf, stacks: bool = False) -> str | None:
    """The order of an image's axes: chw, hwc or hw. With `stacks`, also fchw or fhwc, where f counts frames."""
    shape = leaf.shape
    if not isinstance(leaf.space, Box):
        return None
    if len(shape) == 2 and min(shape) >= SMALLEST_SIDE and leaf.dtype == np.uint8:
        return "hw"
    if len(shape) == 3 or (stacks and len(shape) == 4):
        frame = shape[-3:]
        layout, sides = ("chw", frame[1:]) if frame[0] < frame[2] else ("hwc", frame[:2])
        return "f" * (len(shape) - 3) + layout if min(sides) >= SMALLEST_SIDE else None
    return None


def space_to_json(space: Space) -> dict[str, Any]:
    if isinstance(space, Dict):
        return {"type": "Dict", "spaces": [[key, space_to_json(part)] for key, part in _parts(space)]}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(part) for part in space.spaces]}
    common = {"shape": [int(side) for side in space.shape or ()], "dtype": str(space.dtype)}
    if isinstance(space, Box):
        return {"type": "Box", **common, "low": _bound(space.low), "high": _bound(space.high)}
    if isinstance(space, Discrete):
        return {"type": "Discrete", **common, "n": int(space.n), "start": int(space.start)}
    if isinstance(space, MultiDiscrete):
        return {"type": "MultiDiscrete", **common, "n": space.nvec.tolist(), "start": space.start.tolist()}
    return {"type": "MultiBinary", **common}


def space_from_json(data: dict[str, Any]) -> Space:
    match data["type"]:
        case "Dict":
            return Dict({key: space_from_json(part) for key, part in data["spaces"]})
        case "Tuple":
            return Tuple([space_from_json(part) for part in data["spaces"]])
        case "Box":
            low, high = (np.resize(np.array(data[key], data["dtype"]), data["shape"]) for key in ("low", "high"))
            return Box(low, high, dtype=data["dtype"])
        case "Discrete":
            return Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "MultiDiscrete":
            return MultiDiscrete(data["n"], start=data["start"], dtype=data["dtype"])
        case _:
            return MultiBinary(data["shape"][0] if len(data["shape"]) == 1 else data["shape"])


def space_change(trained: Spaces, present: Spaces, observation_bounds: bool = True) -> str | None:
    """Describe the first difference, if any. Without `observation_bounds`, a `Box` need only keep its shape."""
    agents_before, agents_now = (spaces.agents.names if spaces.agents else [] for spaces in (trained, present))
    if set(agents_before) != set(agents_now):
        return f"the env's agents are now {listed(agents_now) or 'none'}, but were {listed(agents_before) or 'none'}"
    for root in ("observation", "action"):
        before, now = (
            {leaf.name: leaf.space for leaf in leaves(getattr(spaces, root), root)} for spaces in (trained, present)
        )
        for name in {**before, **now}:
            if name not in before or name not in now:
                return f"the env's {root} space now has {', '.join(now)}, but had {', '.join(before)}"
            old, new = before[name], now[name]
            lenient = root == "observation" and not observation_bounds and isinstance(old, Box) and isinstance(new, Box)
            if old.shape != new.shape if lenient else space_to_json(old) != space_to_json(new):
                return f"the env's {name} space is now {new}, but was {old}"
    return None


def require_same_spaces(trained: Spaces, present: Spaces, observation_bounds: bool = True) -> None:
    if change := space_change(trained, present, observation_bounds):
        raise ConfigError(f"{change}. That is not what this run trained on: restore the env, or start a new run.")


def require_same_sharing(trained: Spaces, present: Spaces) -> None:
    """Refuse another order of the agents, by which networks and identities are numbered."""
    if trained.agents and present.agents and trained.agents.groups != present.agents.groups:
        raise ConfigError(
            f"the env now lists its agents as {listed(present.agents.names)}, and this run trained on "
            f"{listed(trained.agents.names)}. Restore their order."
        )


def _bound(bound: np.ndarray) -> list[Any]:
    """A bound as a flat list, of one value where all are equal. JSON has no infinity, so that is text."""
    values = bound.ravel()[:1] if (bound == bound.flat[0]).all() else bound.ravel()
    return [value if np.isfinite(value) else str(value) for value in values.tolist()]


def _parts(space: Dict | Tuple) -> Iterator[tuple[Any, Space]]:
    if isinstance(space, Dict):
        return iter(sorted(space.spaces.items(), key=lambda item: str(item[0])))
    return enumerate(space.spaces)


def _name(root: str, path: tuple[Any, ...]) -> str:
    return root + "".join(f"[{key!r}]" for key in path)
