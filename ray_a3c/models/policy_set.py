"""A run's model: one network, or those of several policies as one module, with one flat buffer and one checkpoint."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from ray_a3c.errors import ConfigError
from ray_a3c.models.network import Network
from ray_a3c.models.spec import NetworkSpec
from ray_a3c.models.statistics import Statistics


class PolicySet(nn.Module):
    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        assert spec.spaces.agents is not None
        self.networks: list[Network] = []
        for index, group in enumerate(spec.spaces.agents.groups):
            own = replace(spec, spaces=spec.spaces.of(group[0]), sharing_agents=len(group))
            self.networks.append(Network.build(replace(own, seed=spec.seed + (index << 32))))
        self.policies = nn.ModuleList(self.networks)
        self.convolves = any(network.convolves for network in self.networks)


Model = Network | PolicySet


def build_model(spec: NetworkSpec) -> Model:
    return PolicySet(spec) if spec.spaces.agents else Network.build(spec)


def networks_of(model: Model) -> list[Network]:
    return model.networks if isinstance(model, PolicySet) else [model]


def set_statistics(model: Model, statistics: tuple[Statistics, ...]) -> None:
    for network, own in zip(networks_of(model), statistics, strict=False):
        network.set_statistics(own)


def load_weights(model: Model, weights: dict[str, np.ndarray]) -> None:
    own = model.state_dict()
    for name in sorted(own.keys() | weights.keys()):
        saved, built = (tuple(side[name].shape) if name in side else "absent" for side in (weights, own))
        if saved != built:
            raise ConfigError(f"the saved weights do not fit this network: {name} was {saved}, and is {built}.")
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
