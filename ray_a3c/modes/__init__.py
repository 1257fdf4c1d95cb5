"""The algorithms. Start with a3c.py. A mode holds the worker's half and the learner's, and any runner can play it."""

from ray_a3c.modes.a2c import A2C
from ray_a3c.modes.a3c import A3C
from ray_a3c.modes.allreduce import Allreduce
from ray_a3c.modes.base import Mode
from ray_a3c.modes.hogwild import Hogwild

MODES: dict[str, type[Mode]] = {"a3c": A3C, "a2c": A2C, "hogwild": Hogwild, "allreduce": Allreduce}
