"""The ways to share gradients. Each is a `Hub` that says what a push does."""

from ray_a3c.modes.a2c import A2C
from ray_a3c.modes.a3c import A3C
from ray_a3c.modes.allreduce import Allreduce
from ray_a3c.modes.hogwild import Hogwild
from ray_a3c.runtime.hub import Hub

MODES: dict[str, type[Hub]] = {"a3c": A3C, "a2c": A2C, "hogwild": Hogwild, "allreduce": Allreduce}
