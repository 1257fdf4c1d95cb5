"""Which parts of an observation are images."""

import numpy as np
from gymnasium.spaces import Box

from ray_a3c.envs.spaces import Leaf

SMALLEST_SIDE = 16
"""Smaller grids do better as plain vectors."""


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
