"""rl_games' PPO on EnvPool, with the config that it ships for the env, on the CPU."""

import sys
from collections import deque
from importlib.resources import files
from statistics import fmean
from typing import Any

import yaml
from protocol import RL_GAMES, Progress, is_atari, task

sys.path.append(str(RL_GAMES))

from rl_games.common.algo_observer import AlgoObserver
from rl_games.torch_runner import Runner


class Reporting(AlgoObserver):
    """rl_games' own mean fades old episodes out, where the other trainers take the last 100."""

    def after_init(self, algo: Any) -> None:
        self.algo, self.progress = algo, Progress()
        self.returns: deque[float] = deque(maxlen=100)

    def process_infos(self, infos: Any, done_indices: Any) -> None:
        self.returns.extend(self.algo.current_rewards[done_indices].flatten().tolist())

    def after_print_stats(self, frame: int, epoch_num: int, total_time: float) -> None:
        self.progress(self.algo.frame, len(self.returns), fmean(self.returns) if self.returns else None)


_, env, seed = task()
name = "atari/ppo_pong_envpool.yaml" if is_atari(env) else "mujoco/halfcheetah_envpool.yaml"
settings = yaml.safe_load((files("rl_games") / "configs" / name).read_text())
settings["params"]["seed"] = settings["params"]["config"]["env_config"]["seed"] = seed
settings["params"]["config"] |= {"device": "cpu", "torch_compile": False}  # compiling would count as training time
runner = Runner(Reporting())
runner.load(settings)
runner.run({"train": True})
