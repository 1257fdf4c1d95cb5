"""A policy's weights and statistics as the named arrays of a checkpoint."""

import numpy as np
import torch

from ray_a3c.errors import ConfigError
from ray_a3c.messages import Checkpoint
from ray_a3c.models.devices import host_copy
from ray_a3c.models.moments import Moments, Statistics
from ray_a3c.models.policy_set import Model


def policy_arrays(network: Model, statistics: Statistics) -> dict[str, np.ndarray]:
    arrays = {f"weights/{name}": host_copy(tensor) for name, tensor in network.state_dict().items()}
    for name, moments in statistics.items():
        arrays[f"statistics/{name}/count"] = np.array(moments.count, np.int64)
        arrays[f"statistics/{name}/mean"] = moments.mean
        arrays[f"statistics/{name}/variance"] = moments.variance
    return arrays


def load_policy_arrays(network: Model, checkpoint: Checkpoint) -> Statistics:
    """Load the weights and statistics into the network, and return the statistics."""
    weights, own = checkpoint.group("weights/"), network.state_dict()
    for name in sorted(own.keys() | weights.keys()):
        saved, built = (tuple(side[name].shape) if name in side else "absent" for side in (weights, own))
        if saved != built:
            raise ConfigError(f"the saved weights do not fit this network: {name} was {saved}, and is {built}.")
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    arrays = checkpoint.group("statistics/")
    statistics = {
        name: Moments(int(arrays[f"{name}/count"]), arrays[f"{name}/mean"].copy(), arrays[f"{name}/variance"].copy())
        for name in (key.removesuffix("/count") for key in arrays if key.endswith("/count"))
    }
    network.set_statistics(statistics)
    return statistics
