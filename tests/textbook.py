"""The actor-critic loss as a textbook has it, and a run whose every step is written down to compute it from."""

import torch
from harness import PLAIN_SGD, small
from toy_envs import notes

from ray_a3c import train


def plain_loss(weights, steps_by_env, config):
    """The textbook actor-critic loss, written with none of the product's code."""

    def run(tower, head, observation):
        hidden = torch.tensor(observation)
        for index, layer in enumerate((f"{tower}.first", f"{tower}.second")):
            hidden = weights[f"{layer}.weight"] @ hidden + weights[f"{layer}.bias"]
            if tower == "encoder":
                hidden = torch.tanh(hidden)
            else:
                gain, bias = (weights[f"{tower}.activations.{index}.0.{name}"] for name in ("weight", "bias"))
                hidden = torch.relu(gain * (hidden - hidden.mean()) / (hidden.var(correction=0) + 1e-5).sqrt() + bias)
        return weights[f"{head}.weight"] @ hidden + weights[f"{head}.bias"]

    losses = []
    for steps in steps_by_env:
        advantage = 0.0
        for step in reversed(steps):
            value, next_value = (run("critic_encoder", "value_head", step[key])[0] for key in ("before", "after"))
            error = step["reward"] + config.gamma * next_value.item() - value.item()  # episodes end by time limit
            advantage = error + (0 if step["ended"] else config.gamma * config.gae_lambda * advantage)
            policy = torch.distributions.Categorical(logits=run("encoder", "policy_head", step["before"]))
            losses.append(
                -advantage * policy.log_prob(torch.tensor(step["action"]))
                + config.value_coef * (value - (value.item() + advantage)) ** 2
                - config.entropy_coef * policy.entropy()
            )
    return torch.stack(losses).mean()


def witnessed_config(folder):
    """One round of two workers, whose envs write down every step."""
    kwargs = {"folder": folder, "steps": True, "ending": "truncated"}
    settings = {"lr": 0.1, "gamma": 0.99, "gae_lambda": 0.9, "entropy_coef": 0.3, "normalize_advantages": False}
    return small("toy_envs:Witness", env_kwargs=kwargs, workers=2, total_steps=64, **settings, **PLAIN_SGD)


def witnessed_run(folder, mode):
    """It is warm-started, because a new value head is 0 and would give the critic's layers no gradient."""
    (folder / "earlier").mkdir()
    earlier = train(witnessed_config(folder / "earlier").replace(workers=0, lr=0.01, run_dir="first")).run_dir
    return train(witnessed_config(folder).replace(mode=mode, warm_start=earlier))


def witnessed_steps(folder):
    return [[step for step in notes(folder, "step") if step["index"] == index] for index in range(8)]
