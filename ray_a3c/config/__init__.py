"""Settings: the `Config` class, the presets, and reading and writing them."""

from ray_a3c.config.settings import Config

__all__ = ["Config"]
