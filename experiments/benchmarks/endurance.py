"""Memory after some updates and after ten times as many, with one-step episodes."""

import argparse

import gymnasium as gym
import ray
from measuring import print_table, proportional_memory, scratch_trainer
from ray._private.internal_api import get_memory_info_reply, get_state_from_address


def object_store_megabytes() -> float:
    state = get_state_from_address(ray.get_runtime_context().gcs_address)
    return get_memory_info_reply(state).store_stats.object_store_bytes_used / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=5000)
    usual, rows = parser.parse_args().updates, []
    with scratch_trainer(
        env=lambda: gym.make("CartPole-v1", max_episode_steps=1),
        model_kwargs={"width": 128},
        optimizer="sgd",
        envs_per_worker=1,
        rollout_length=1,
        epochs=1,
        report_steps=500,
    ) as trainer:
        for updates in (usual, 10 * usual):
            while trainer.step()["updates"] < updates:
                pass
            rows.append([f"{updates:,}", f"{proportional_memory():.3f}", f"{object_store_megabytes():.1f}"])
    print_table(["Updates", "Memory (PSS), GB", "Object store, MB"], rows)
