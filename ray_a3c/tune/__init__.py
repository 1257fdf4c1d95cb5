"""Searches with Ray Tune. `A3CTrainable` loads on first use, so that a bad search file need not wait for Ray."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ray_a3c.tune.trainable import A3CTrainable

__all__ = ["A3CTrainable"]


def __getattr__(name: str) -> Any:
    if name != "A3CTrainable":
        raise AttributeError(f"module 'ray_a3c.tune' has no attribute {name!r}")
    from ray_a3c.tune.trainable import A3CTrainable

    return A3CTrainable
