"""A policy as one ONNX file: raw observations in, the env's actions out."""

import functools
import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ray_a3c.config.files import is_placeholder, public_settings
from ray_a3c.envs.masks import MaskReader, mask_leaves
from ray_a3c.envs.spaces import Leaf, Spaces, leaves, space_to_json
from ray_a3c.errors import ConfigError, import_extra
from ray_a3c.inference.evaluation import evaluate
from ray_a3c.inference.greedy_check import require_good_greedy_play
from ray_a3c.inference.loading import ENV_SETTINGS, MODEL_SETTINGS, SavedRun, saved_policy
from ray_a3c.models.network import Network
from ray_a3c.models.policy import Policy
from ray_a3c.runs.files import write_output
from ray_a3c.runs.folder import RunDir, recent_configs, run_key

CONTRACT_VERSION = 1
EXTRA_OUTPUTS = ("value", "log_prob", "probabilities")


class _Acting(nn.Module):
    """The policy as a module. It takes the observation's leaves, then any state, then any mask."""

    def __init__(self, policy: Policy, extras: list[str], greedy: bool) -> None:
        super().__init__()
        self.network = policy.network
        self._policy = policy
        self._mask_leaves = mask_leaves(self.network.spaces)
        self._extras = extras
        self._greedy = greedy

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
        noise = None if self._greedy else network.distribution.noise_like(outputs)
        actions = network.distribution.to_env(network.distribution.sample(outputs, noise))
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
    checkpoint: str | None = None,
    greedy: bool | None = None,
    extra_outputs: Sequence[str] = (),
    agent: str | None = None,
    trust_code: bool = False,
    **code: Any,
) -> Path:
    """Write the policy of a run or a checkpoint file to `onnx`. The metadata entry `ray_a3c` is its contract.

    It is greedy, unless `greedy` is False. If that is not given, the env is played first, and a policy whose greedy
    play is much worse is refused. `extra_outputs` may name "value", "log_prob" and "probabilities". A run with several
    agents needs an `agent`. `checkpoint`, `trust_code`, `env=`, `model=` and the like are as for `evaluate`.
    """
    extras = list(dict.fromkeys([extra_outputs] if isinstance(extra_outputs, str) else extra_outputs))
    for name in extras:
        if name not in EXTRA_OUTPUTS:
            raise ConfigError(f"extra_outputs can be {', '.join(EXTRA_OUTPUTS)}, but not {name!r}.")
    run = SavedRun(run_dir, code, ENV_SETTINGS + MODEL_SETTINGS)
    run.require_trust(trust_code or not run.is_lone, "model")
    config = run.config
    import_extra("onnxscript", "onnx")
    state = run.checkpoint(checkpoint)
    policy = saved_policy(config, state).policy(agent)
    network = policy.network
    spaces = network.spaces
    if "value" in extras and spaces.state is not None:
        raise ConfigError("extra_outputs: this run has no value to export, as its central critic needs the state.")
    if greedy is None:
        options = {**_env_options(run, state.description.spaces), **code, "trust_code": trust_code}
        require_good_greedy_play(functools.partial(evaluate, run_dir, checkpoint=checkpoint, **options))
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
            _Acting(policy, extras, greedy is not False),  # eval() could change what the user's module does
            examples,
            input_names=[entry["name"] for entry in inputs],
            output_names=[entry["name"] for entry in outputs],
            dynamic_shapes=(tuple({0: "batch"} for _ in examples),),
            verbose=False,
        )
    assert program is not None
    model, settings = program.model_proto, public_settings(config)
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, which hold this machine's paths
    contract = {
        "version": CONTRACT_VERSION,
        "greedy": greedy is not False,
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


def _env_options(run: SavedRun, spaces: Spaces) -> dict[str, Any]:
    """What `evaluate` needs beyond the folder: code that only this process has, and in self-play an opponent."""
    key = run_key(run.folder)
    config = next((config for own, config in reversed(recent_configs) if own == key and not run.is_lone), None)
    saved = dict(run.config)
    lost = [name for name in ("env", "env_kwargs", "wrappers", "opponent") if is_placeholder(saved[name])]
    options = {name: getattr(config, name) for name in lost if config}
    if spaces.agents and not run.config.opponent and (spaces.agents.is_duel or run.config.past_opponents):
        options["opponent"] = "random"
    return options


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
