"""A policy as one ONNX file: raw observations in, the env's actions out."""

import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ray_a3c.config.files import plain_settings
from ray_a3c.envs.masks import MaskReader, mask_leaves
from ray_a3c.envs.spaces import Leaf, Spaces, leaves, space_to_json
from ray_a3c.errors import ConfigError, import_extra
from ray_a3c.inference.loading import MODEL_SETTINGS, SavedRun, saved_policy
from ray_a3c.models.network import Network
from ray_a3c.models.policy import Policy
from ray_a3c.runs.files import write_output
from ray_a3c.runs.folder import RunDir

CONTRACT_VERSION = 1
EXTRA_OUTPUTS = ("value", "log_prob", "probabilities")


class _Greedy(nn.Module):
    """The greedy policy as a module. It takes the observation's leaves, then any state, then any mask."""

    def __init__(self, policy: Policy, extras: list[str]) -> None:
        super().__init__()
        self.network = policy.network
        self._policy = policy
        self._mask_leaves = mask_leaves(self.network.spaces)
        self._extras = extras

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        network = self.network
        observations = list(inputs)
        mask = observations.pop() if self._policy.expects_mask else None
        state = observations.pop() if network.core is not None else None
        if mask is None and self._mask_leaves:
            mask = torch.cat([observations[index].flatten(1) != 0 for index in self._mask_leaves], dim=1)
        if network.takes_identity and self._policy.identity is not None:
            observations.append(torch.full((inputs[0].shape[0],), self._policy.identity))
        outputs, next_state = network.policy(observations, state, mask)
        actions = network.distribution.to_env(network.distribution.sample(outputs, noise=None))
        results = [*actions, *([] if next_state is None else [next_state])]
        for name in self._extras:
            if name == "value":
                results.append(network.value(observations, state, self._policy.units))
            elif name == "log_prob":
                results.append(network.distribution.env_log_prob(outputs, actions))
            else:
                results += network.distribution.probabilities(outputs)
        return tuple(results)


def export(
    run_dir: RunDir,
    onnx: RunDir,
    *,
    checkpoint: str = "last",
    extra_outputs: Sequence[str] = (),
    agent: str | None = None,
    **code: Any,
) -> Path:
    """Write the greedy policy of a run or a checkpoint file to `onnx`. The metadata entry `ray_a3c` is its contract.

    `extra_outputs` may name "value", "log_prob" and "probabilities". This imports the model that the folder names.
    `model=` takes the place of the saved one, and `model_kwargs=` is laid over the saved ones.
    A run with several agents needs an `agent`.
    """
    extras = list(dict.fromkeys([extra_outputs] if isinstance(extra_outputs, str) else extra_outputs))
    for name in extras:
        if name not in EXTRA_OUTPUTS:
            raise ConfigError(f"extra_outputs can be {', '.join(EXTRA_OUTPUTS)}, but not {name!r}.")
    run = SavedRun(run_dir, code, MODEL_SETTINGS)
    config = run.config
    import_extra("onnxscript", "onnx")
    state = run.checkpoint(checkpoint)
    policy = saved_policy(config, state).policy(agent)
    network = policy.network
    spaces = network.spaces
    if "value" in extras and spaces.state is not None:
        raise ConfigError("extra_outputs: this run has no value to export, as its central critic needs the state.")
    inputs = _entries(leaves(spaces.observation, "observation"))
    outputs = _entries(leaves(spaces.action, "action"))
    if network.core is not None:
        state_entry = {"shape": [network.core.state_size], "dtype": "float32"}
        inputs.append({"name": "state", **state_entry, "meaning": "zeros at an episode's start, then next_state"})
        outputs.append({"name": "next_state", **state_entry})
    if policy.expects_mask:
        shape = [MaskReader(spaces.action).size]
        inputs.append({"name": "action_mask", "shape": shape, "dtype": "bool", "meaning": "true where allowed"})
    for name in extras:
        outputs += _extra_entries(name, network, spaces)

    # With an example batch of 1, the exporter would fix the batch at 1.
    examples = tuple(torch.from_numpy(np.ones((3, *entry["shape"]), entry["dtype"])) for entry in inputs)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Greedy(policy, extras).eval(),
            examples,
            input_names=[entry["name"] for entry in inputs],
            output_names=[entry["name"] for entry in outputs],
            dynamic_shapes=(tuple({0: "batch"} for _ in examples),),
            verbose=False,
        )
    assert program is not None
    model, settings = program.model_proto, plain_settings(config)
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, which hold this machine's paths
    contract = {
        "version": CONTRACT_VERSION,
        "inputs": inputs,
        "outputs": outputs,
        "observation_space": space_to_json(spaces.observation),
        "action_space": space_to_json(spaces.action),
        **({} if agent is None else {"agent": str(agent)}),
        "env_steps": state.policy.env_steps,
        "frames_per_step": state.description.frames_per_step,
        **{key: settings[key] for key in ("env", "env_kwargs", "wrappers", "frame_size")},
    }
    model.metadata_props.add(key="ray_a3c", value=json.dumps(contract))
    return write_output(onnx, model.SerializeToString())


def _extra_entries(name: str, network: Network, spaces: Spaces) -> list[dict[str, Any]]:
    if name != "probabilities":
        return [{"name": name, "shape": [], "dtype": "float32"}]
    examples = network.distribution.probabilities(torch.zeros(1, network.distribution.size))
    return [
        {"name": entry["name"], "shape": list(example.shape[1:]), "dtype": "float32"}
        for entry, example in zip(_entries(leaves(spaces.action, name)), examples, strict=True)
    ]


def _entries(found: list[Leaf]) -> list[dict[str, Any]]:
    names = [".".join(map(str, (leaf.root, *leaf.path))) for leaf in found]
    if len(set(names)) < len(names):  # keys that hold dots
        names = [leaf.name for leaf in found]
    return [
        {"name": name, "path": list(leaf.path), "shape": list(map(int, leaf.shape)), "dtype": str(leaf.space.dtype)}
        for name, leaf in zip(names, found, strict=True)
    ]
