"""Behaviour cloning: a new network's normalisers, policy and critic, fitted to demonstrations."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, islice

import numpy as np
import torch
from torch import Tensor, nn

from ray_a3c.config import Config
from ray_a3c.errors import ConfigError
from ray_a3c.imitation.demonstrations import Demonstrations, read_demonstrations
from ray_a3c.messages import RunSpec
from ray_a3c.models.network import Network
from ray_a3c.models.parts.distributions import Categorical, Gaussian
from ray_a3c.models.parts.encoders import MLP
from ray_a3c.models.statistics import Moments, Statistics
from ray_a3c.models.value_units import reward_scale

BATCH_SIZE = 256
SEQUENCE_LENGTH = 32
EPOCHS = 30
UPDATES = (300, 4000)
"""The fewest and the most, whatever the dataset's size."""
LABEL_SMOOTHING = 0.01
LEAST_STD = 0.1
"""With these two, the clone of a deterministic teacher still explores."""
STATISTICS_WEIGHT = 200_000
"""The dataset counts as at least this many steps, or the first rollouts would shift the clone's inputs."""


def clone(network: Network, spec: RunSpec) -> Statistics:
    """Fit `network` in place to the run's demonstrations, and return the statistics that it was fitted with."""
    config = spec.config
    assert config.demonstrations is not None
    data = read_demonstrations(config.demonstrations, spec.network.spaces)
    random = np.random.default_rng([config.seed, 0xC10E])
    returns, past_returns = _returns(data, config)
    observations = _observation_statistics(network, data, random).observations
    statistics = Statistics(
        observations={index: _weighted(moments) for index, moments in observations.items()},
        returns=_weighted(Moments.of(past_returns)) if config.normalize_rewards else None,
    )
    network.set_statistics(statistics)
    with torch.enable_grad():
        _fit(network, data, returns / reward_scale(statistics.returns), config.initial_std, random)
    return statistics


def _weighted(moments: Moments) -> Moments:
    return replace(moments, count=max(moments.count, STATISTICS_WEIGHT))


def _returns(data: Demonstrations, config: Config) -> tuple[np.ndarray, np.ndarray]:
    """Each step's discounted return, and its discounted sum of past rewards, by which training scales rewards.

    A time limit does not end the return. Beyond it, rewards are taken to go on at their recent mean.
    """
    gamma = config.gamma
    horizon = 1 / (1 - gamma) if gamma < 1 else 0.0
    episodes = np.split(np.sign(data.rewards) if config.clip_rewards else data.rewards, data.starts[1:])

    def discounted_sums(values: list[float]) -> list[float]:
        return list(accumulate(values, lambda total, reward: gamma * total + reward))

    returns = []
    past_returns = []
    for rewards, terminated in zip(episodes, data.terminated[data.ended], strict=True):
        recent = rewards[-max(1, round(min(horizon, len(rewards) / 2))) :]
        bootstrap = 0.0 if terminated else horizon * recent.mean()
        returns += discounted_sums([bootstrap, *rewards[::-1]])[:0:-1]
        past_returns += discounted_sums(rewards.tolist())
    return np.array(returns), np.array(past_returns)


def _observation_statistics(network: Network, data: Demonstrations, random: np.random.Generator) -> Statistics:
    """Measure the observations in shuffled parts, since the statistics of images freeze after the first few."""
    statistics = Statistics()
    steps = len(data.rewards)
    for rows in np.array_split(random.permutation(steps), math.ceil(steps / 1024)):
        if not network.leaves_to_measure(statistics):
            break
        statistics += network.measure([leaf[rows] for leaf in data.observations], np.ones(len(rows), bool), statistics)
    return statistics


def _fit(
    network: Network, data: Demonstrations, returns: np.ndarray, initial_std: float, random: np.random.Generator
) -> None:
    device = network.value_head.weight.device

    def take(array: np.ndarray, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(array[rows]).to(device)

    updates = int(np.clip(EPOCHS * len(returns) // BATCH_SIZE, *UPDATES))
    log_stds = list(network.distribution.parameters())
    weights = [tensor for name, tensor in network.named_parameters() if not name.startswith("distribution.")]
    lr = 5e-3 if isinstance(network.encoder, MLP) else 1e-3
    optimizer = torch.optim.Adam(weights, lr, foreach=True)
    optimizer.add_param_group({"params": log_stds, "lr": 0.03})
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
    return_unit = max(1.0, returns.std())  # so that large returns do not crowd the policy out of a shared encoder
    nn.init.constant_(network.value_head.bias, returns.mean())

    state = network.initial_state(BATCH_SIZE // SEQUENCE_LENGTH)
    for rows in islice(_batches(data, state is not None, random), updates):
        observations = [take(leaf, rows) for leaf in data.observations]
        restarted = take(data.ended, rows)
        flat_rows = rows.ravel()
        inputs = network.prepare([leaf.flatten(0, 1) for leaf in observations])
        outputs, features = network.decode(inputs, *network.encode(inputs), state, restarted)
        values = network.value_head(features)[:, 0]
        actions = [take(leaf, flat_rows).reshape(rows.size, -1) for leaf in data.actions]
        masks = None if data.masks is None else take(data.masks, flat_rows)
        policy_loss = -_log_likelihood(network, outputs, actions, masks, random).mean()
        value_loss = ((values - take(returns, flat_rows).float()) / return_unit).square().mean()
        optimizer.zero_grad()
        (policy_loss + value_loss).backward()
        optimizer.step()
        schedule.step()
        with torch.no_grad():
            for log_std in log_stds:
                log_std.clamp_(math.log(min(LEAST_STD, initial_std)), math.log(initial_std))
            if state is not None:
                state = _state_after(network, observations, state, restarted)
    optimizer.zero_grad()
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise ConfigError("demonstrations: cloning gave weights that are not finite. Look for huge numbers in them.")


def _batches(data: Demonstrations, recurrent: bool, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Row numbers, [T, B]. For a recurrent network, each column reads whole episodes in a random order."""
    starts = data.starts
    stops = np.flatnonzero(data.ended) + 1

    def episodes() -> Iterator[int]:
        while True:
            episode = random.integers(len(starts))
            yield from range(starts[episode], stops[episode])

    columns = [episodes() for _ in range(BATCH_SIZE // SEQUENCE_LENGTH)]
    while True:
        if recurrent:
            yield np.stack([np.fromiter(column, np.int64, SEQUENCE_LENGTH) for column in columns], axis=1)
        else:
            yield random.integers(stops[-1], size=(1, BATCH_SIZE))


def _state_after(network: Network, observations: list[Tensor], state: Tensor, restarted: Tensor) -> Tensor:
    for time, ended in enumerate(restarted):
        _, next_state = network.policy([leaf[time] for leaf in observations], state, None)
        assert next_state is not None
        state = next_state * ~ended[:, None]
    return state


def _log_likelihood(
    network: Network, outputs: Tensor, actions: list[Tensor], masks: Tensor | None, random: np.random.Generator
) -> Tensor:
    """The log-likelihood of the env's actions, [B], with label smoothing over the allowed discrete ones."""
    distribution = network.distribution
    noise = distribution.noise(random, (len(outputs),)).to(outputs.device)
    even_draws = distribution.sample(distribution.masked(torch.zeros_like(outputs), masks), noise)
    parts: list = list(distribution.parts)
    columns = distribution.masked(outputs, masks).split([part.size for part in parts], dim=1)
    total = outputs.new_zeros(len(outputs))
    for part, own, action, even_draw in zip(parts, columns, actions, even_draws, strict=True):
        if isinstance(part, Gaussian):
            total = total + _censored_log_likelihood(part, own, action)
        else:
            raw_action = action.long() - part.starts if isinstance(part, Categorical) else action.float()
            taught, _ = part.log_prob_and_entropy(own, raw_action)
            drawn, _ = part.log_prob_and_entropy(own, even_draw)
            total = total + torch.lerp(taught, drawn, LABEL_SMOOTHING)
    return total


def _censored_log_likelihood(part: Gaussian, means: Tensor, actions: Tensor) -> Tensor:
    """The log-likelihood up to a constant, where an action on a bound stands for every draw beyond it (Tobin 1958)."""
    actions = actions.to(part.low.dtype).clamp(part.low, part.high)
    raw_actions = ((actions - part.centre) / part.radius.clamp(min=1e-30)).float()
    deviations = (raw_actions - means) * (-part.log_std).exp()
    inside = -deviations.square() / 2 - part.log_std
    beyond = torch.special.log_ndtr(torch.where(actions <= part.low, deviations, -deviations))
    return torch.where((actions > part.low) & (actions < part.high), inside, beyond).sum(dim=1)
