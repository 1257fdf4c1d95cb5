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
