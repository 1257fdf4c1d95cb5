"""How a policy's weights and statistics are named in a `State`."""

import numpy as np
import torch

from ray_a3c.errors import ConfigError
from ray_a3c.models.moments import Moments, Statistics
from ray_a3c.models.network import Network
from ray_a3c.rl.devices import host_copy
from ray_a3c.rl.messages import State


def policy_arrays(network: Network, statistics: Statistics) -> dict[str, np.ndarray]:
    arrays = {f"weights/{name}": host_copy(tensor) for name, tensor in network.state_dict().items()}
    for name, moments in statistics.items():
        arrays[f"statistics/{name}/count"] = np.array(moments.count, np.int64)
        arrays[f"statistics/{name}/mean"] = moments.mean
        arrays[f"statistics/{name}/variance"] = moments.variance
    return arrays


def load_policy_arrays(network: Network, state: State) -> Statistics:
    """Load the weights and statistics into the network, and return the statistics."""
    weights, own = _group(state, "weights/"), network.state_dict()
    for name in sorted(own.keys() | weights.keys()):
        saved, built = (tuple(side[name].shape) if name in side else "absent" for side in (weights, own))
        if saved != built:
            raise ConfigError(f"the saved weights do not fit this network: {name} was {saved}, and is {built}.")
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    arrays = _group(state, "statistics/")
    statistics = {
        name: Moments(int(arrays[f"{name}/count"]), arrays[f"{name}/mean"].copy(), arrays[f"{name}/variance"].copy())
        for name in (key.removesuffix("/count") for key in arrays if key.endswith("/count"))
    }
    network.set_statistics(statistics)
    return statistics


def _group(state: State, prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): array for name, array in state.arrays.items() if name.startswith(prefix)}
