"""Users' networks."""

import torch
from torch import nn


class Partly(nn.Module):
    """A frozen layer, an unused head, and a branch that only batches with a large input take."""

    def __init__(self, space):
        super().__init__()
        self.frozen = nn.Linear(space.shape[0], 8).requires_grad_(False)
        self.used = nn.Linear(8, 8)
        self.unused = nn.Linear(8, 8)
        self.branch = nn.Linear(8, 8)

    def forward(self, observations):
        features = self.used(self.frozen(observations)).tanh()
        return self.branch(features).tanh() if observations.max() > 50 else features


class NotANumber(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layer = nn.Linear(space.shape[0], 4)

    def forward(self, observations):
        return self.layer(observations) * torch.nan


class _Ones(torch.autograd.Function):
    @staticmethod
    def forward(context, counters):
        context.shape = counters.shape
        return counters.new_zeros(())

    @staticmethod
    def backward(context, _):
        return torch.ones(context.shape)


class Counting(nn.Module):
    """The gradient of `counters` is always 1, so with SGD at a rate of 1 they count the updates."""

    def __init__(self, space, size=1000):
        super().__init__()
        self.counters = nn.Parameter(torch.zeros(size))

    def forward(self, observations):
        return observations * 0 + _Ones.apply(self.counters)


class Nested(nn.Module):
    def __init__(self, space, width):
        super().__init__()
        self.picture = nn.Conv2d(space["picture"].shape[0], 2, 8, 8)
        self.rest = nn.Linear(3 + 2, width)
        self.register_buffer("offset", torch.randn(width))

    def forward(self, observations):
        rest = self.rest(torch.cat([observations["pair"][0], observations["pair"][1]], dim=1)) + self.offset
        return torch.cat([self.picture(observations["picture"]).flatten(1), rest], dim=1)


class Silent(nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, observations):
        return observations * 0
