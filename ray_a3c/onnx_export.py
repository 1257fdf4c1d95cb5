"""A policy as one ONNX file: raw observations in, the env's actions out."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ray_a3c.config_files import plain_settings
from ray_a3c.envs.checks import MaskReader
from ray_a3c.envs.spaces import Leaf, leaves
from ray_a3c.errors import import_extra
from ray_a3c.loading import MODEL_SETTINGS, load_network, run_config
from ray_a3c.models.network import Network
from ray_a3c.runs.files import write_output
from ray_a3c.runs.folder import RunDir

CONTRACT_VERSION = 1


class _Greedy(nn.Module):
    """Inputs: the leaves, then the state and the mask if there are any."""

    def __init__(self, network: Network, masked: bool) -> None:
        super().__init__()
        self.network, self._masked = network, masked

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        observations = list(inputs)
        mask = observations.pop() if self._masked else None
        state = observations.pop() if self.network.core is not None else None
        choices, state = self.network.act(observations, state, mask, noise=None)
        return (*self.network.distribution.to_env(choices), *([] if state is None else [state]))


def export(run_dir: RunDir, onnx: RunDir, *, checkpoint: str = "last", **code: Any) -> Path:
    """Write a run's greedy policy to the file `onnx`. Its metadata entry `ray_a3c` holds its contract.

    This imports the model that the folder names. `model=` and `model_kwargs=` take the place of the saved ones.
    """
    config = run_config(run_dir, code, MODEL_SETTINGS)
    import_extra("onnxscript", "onnx")
    network, spaces, state = load_network(run_dir, config, checkpoint)
    inputs, outputs = _entries(leaves(spaces.observation, "observation")), _entries(leaves(spaces.action, "action"))
    if network.core is not None:
        memory = {"shape": [network.core.state_size], "dtype": "float32"}
        inputs.append({"name": "state", **memory, "meaning": "zeros at an episode's start, then next_state"})
        outputs.append({"name": "next_state", **memory})
    if masked := state.record["masked"]:
        shape = [MaskReader(spaces.action).size]
        inputs.append({"name": "action_mask", "shape": shape, "dtype": "bool", "meaning": "true where allowed"})

    # With an example batch of 1, the exporter would fix the batch at 1.
    examples = tuple(torch.from_numpy(np.ones((3, *entry["shape"]), entry["dtype"])) for entry in inputs)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Greedy(network, masked).eval(),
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
        **{key: state.record[key] for key in ("observation_space", "action_space", "env_steps", "frames_per_step")},
        **{key: settings[key] for key in ("env", "env_kwargs", "wrappers", "frame_size")},
    }
    model.metadata_props.add(key="ray_a3c", value=json.dumps(contract))
    return write_output(onnx, model.SerializeToString())


def _entries(found: list[Leaf]) -> list[dict[str, Any]]:
    names = [".".join(map(str, (leaf.root, *leaf.path))) for leaf in found]
    if len(set(names)) < len(names):  # keys that hold dots
        names = [leaf.name for leaf in found]
    return [
        {"name": name, "path": list(leaf.path), "shape": list(map(int, leaf.shape)), "dtype": str(leaf.space.dtype)}
        for name, leaf in zip(names, found, strict=True)
    ]
