"""Stable-Baselines3's A2C or PPO, or SBX's PPO, with the settings of the RL Baselines3 Zoo."""

from importlib import import_module
from statistics import fmean
from typing import Any

import torch
from protocol import Progress, is_atari, task
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import VecFrameStack


def annealed(first: float) -> Any:
    return lambda remaining: first * remaining


RMSPROP = {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}}
PPO_ATARI = {"n_steps": 128, "n_epochs": 4, "ent_coef": 0.01, "learning_rate": annealed(2.5e-4)}
PPO_CARTPOLE = {"n_steps": 32, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8, "learning_rate": annealed(1e-3)}
# By algorithm and env, of which the Zoo's gSDE for Pendulum is left out, as SBX lacks it:
# the envs, the steps over which schedules fall, and the other settings.
ZOO: dict[tuple[str, str], tuple[int, int, dict[str, Any]]] = {
    ("a2c", "atari"): (16, 10**7, {"ent_coef": 0.01, "vf_coef": 0.25, "policy_kwargs": RMSPROP}),
    ("a2c", "CartPole-v1"): (8, 10**7, {}),
    ("ppo", "atari"): (8, 10**7, {**PPO_ATARI, "batch_size": 256, "clip_range": annealed(0.1)}),
    ("ppo", "CartPole-v1"): (8, 10**5, {**PPO_CARTPOLE, "batch_size": 256, "clip_range": annealed(0.2)}),
    ("ppo", "Pendulum-v1"): (4, 10**7, {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3}),
}


class Reporting(BaseCallback):
    def _on_training_start(self) -> None:
        self.progress = Progress()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if steps := self.model.num_timesteps:
            returns = [episode["r"] for episode in self.model.ep_info_buffer]
            self.progress(steps, len(returns), fmean(returns) if returns else None)


variant, env, seed = task()
count, steps, settings = ZOO[variant.replace("sbx", "ppo"), "atari" if is_atari(env) else env]
if is_atari(env):
    policy, envs = "CnnPolicy", VecFrameStack(make_atari_env(f"ale_py:{env}", count, seed), 4)
else:
    policy, envs = "MlpPolicy", make_vec_env(env, count, seed)
    torch.set_num_threads(1)  # quicker for so small a network
algorithm = import_module("sbx").PPO if variant == "sbx" else {"a2c": A2C, "ppo": PPO}[variant]
algorithm(policy, envs, seed=seed, device="cpu", **settings).learn(steps, Reporting())
