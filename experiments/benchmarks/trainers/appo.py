"""RLlib's APPO, with the values of its tuned examples. It learns in the driver, and samples on the other cores."""

import os
from typing import Any

import gymnasium as gym
import ray
from protocol import Progress, is_atari, task
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack
from ray.tune import register_env

_, env, seed = task()


def make_game(_: Any) -> gym.Env:
    return wrap_atari_for_new_api_stack(gym.make(f"ale_py:{env}"), dim=64, framestack=4)


cores = len(os.sched_getaffinity(0))
ray.init(address="local", num_cpus=cores, include_dashboard=False)
config = APPOConfig().debugging(seed=seed).reporting(min_time_s_per_iteration=1)
config.env_runners(num_env_runners=max(1, cores - 1), num_envs_per_env_runner=8)
if is_atari(env):
    register_env("game", make_game)
    config.environment("game", clip_rewards=True)
    config.training(train_batch_size_per_learner=500, lr=5e-4, vf_loss_coeff=1.0, entropy_coeff=0.01)
    layers = [(16, 4, 2), (32, 4, 2), (64, 4, 2), (128, 4, 2)]
    model = DefaultModelConfig(vf_share_layers=True, conv_filters=layers, head_fcnet_hiddens=[256])
else:
    config.environment(env).training(vf_loss_coeff=0.05, entropy_coeff=0.0)
    model = DefaultModelConfig(vf_share_layers=True)
algorithm = config.rl_module(model_config=model).build_algo()
progress = Progress()
while True:
    result = algorithm.train()
    if "default_policy" in result.get("learners", {}):
        runners = result["env_runners"]
        episodes = runners.get("num_episodes_lifetime", 0)
        progress(runners["num_env_steps_sampled_lifetime"], episodes, runners.get("episode_return_mean"))
