"""The policies of a multi-agent run as one module, so that they are one flat buffer and one checkpoint."""

from dataclasses import replace

from torch import nn

from ray_a3c.models.moments import Statistics
from ray_a3c.models.network import Network
from ray_a3c.models.spec import NetworkSpec


class PolicySet(nn.Module):
    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        assert spec.spaces.agents is not None
        self.networks = [
            Network.build(
                replace(
                    spec, spaces=spec.spaces.of(group[0]), sharing_agents=len(group), seed=spec.seed + (index << 32)
                )
            )
            for index, group in enumerate(spec.spaces.agents.groups)
        ]
        self.policies = nn.ModuleList(self.networks)
        self.convolves = any(network.convolves for network in self.networks)

    def set_statistics(self, statistics: Statistics) -> None:
        for index, network in enumerate(self.networks):
            network.set_statistics(statistics_of(index, statistics))


Model = Network | PolicySet


def build_model(spec: NetworkSpec) -> Model:
    return PolicySet(spec) if spec.spaces.agents else Network.build(spec)


def networks_of(model: Model) -> list[Network]:
    return model.networks if isinstance(model, PolicySet) else [model]


def statistics_of(policy: int, statistics: Statistics) -> Statistics:
    """One policy's part of the run's statistics, under the names that a single network uses."""
    prefix = f"policies.{policy}/"
    return {name.removeprefix(prefix): moments for name, moments in statistics.items() if name.startswith(prefix)}


def as_statistics_of(policy: int, statistics: Statistics) -> Statistics:
    return {f"policies.{policy}/{name}": moments for name, moments in statistics.items()}
