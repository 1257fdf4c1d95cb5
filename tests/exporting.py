"""Checking an ONNX file against the policy that it was exported from."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from harness import small

from ray_a3c import export, load_policy


def anything(observation_space, action_space, env="toy_envs:Anything", mask=None, reward=1.0, **changes):
    kwargs = {"observation_space": observation_space, "action_space": action_space, "mask": mask, "reward": reward}
    return small(env, env_kwargs=kwargs, **{"total_steps": 96, "max_failures": 0, **changes})


def assert_export_agrees(run_dir, batch, mask=None, **code):
    """Two steps of `batch` episodes, fed as the file's own contract says."""
    policy = load_policy(run_dir, **code)
    session = onnxruntime.InferenceSession(export(run_dir, Path(run_dir, "onnx/policy.onnx"), greedy=True, **code))
    assert [path.name for path in Path(run_dir, "onnx").iterdir()] == ["policy.onnx"]
    contract = json.loads(session.get_modelmeta().custom_metadata_map["ray_a3c"])

    def at(value, entry):
        for key in entry["path"]:
            value = value[key]
        return value

    policy.observation_space.seed(0)
    for size in batch:
        states, feed = [None] * size, {}
        for _ in range(2):
            observations = [policy.observation_space.sample() for _ in range(size)]
            acted = [policy.act(*pair, greedy=True, mask=mask) for pair in zip(observations, states, strict=True)]
            actions, states = zip(*acted, strict=True)
            assert all(map(policy.action_space.contains, actions))
            assert policy.action_space.contains(policy.act(observations[0], mask=mask)[0])
            for entry in contract["inputs"]:
                if "path" in entry:
                    feed[entry["name"]] = np.array([at(value, entry) for value in observations], entry["dtype"])
                elif entry["name"] == "action_mask":
                    feed["action_mask"] = np.tile(np.array(mask, bool), (size, 1))
                else:
                    feed.setdefault("state", np.zeros((size, *entry["shape"]), entry["dtype"]))
            for entry, found in zip(contract["outputs"], session.run(None, feed), strict=True):
                expected = [at(action, entry) for action in actions] if "path" in entry else states
                np.testing.assert_allclose(found, expected, atol=1e-5)
                assert found.dtype == entry["dtype"]
                if entry["name"] == "next_state":
                    feed["state"] = found
