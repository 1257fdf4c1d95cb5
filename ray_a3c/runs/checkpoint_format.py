"""What a checkpoint holds, to and from its named arrays and its JSON record. docs/run-folder.md describes both."""

from collections import deque
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from ray_a3c.envs.agents import Agents
from ray_a3c.envs.contract import Episode
from ray_a3c.envs.spaces import Spaces, space_from_json, space_to_json
from ray_a3c.learner.ledger import Ledger
from ray_a3c.learner.pool import OpponentPool, PastPolicy
from ray_a3c.learner.state import WINDOW, Clock, TrainingState
from ray_a3c.learner.status import LearnerState
from ray_a3c.models.saved_policy import PolicyState
from ray_a3c.models.spec import Architecture
from ray_a3c.models.statistics import Moments, Statistics

VERSION = 2
Arrays = dict[str, np.ndarray]
Record = dict[str, Any]
_BUFFERS = ("momentum", "squares", "pending")
_LEARNER_KEYS = ("optimizer_steps", "pending_touched", "pending_samples", "best_rank", "device")
_COUNTERS = [name for name in TrainingState.__dataclass_fields__ if name not in ("statistics", "clock", "window")]


class Description(NamedTuple):
    """What a policy was trained on, and which network it has."""

    spaces: Spaces
    architecture: Architecture
    frames_per_step: int
    settings: str
    """The text of config.yaml without its secrets, so that the file opens by itself."""


class SavedSteering(NamedTuple):
    state: dict[str, Any]
    columns: dict[str, float]
    calls: dict[str, str]
    """By method name, oldest first, the arguments as YAML. JSON would turn keys that are numbers into text."""


@dataclass
class SavedEvaluation:
    terms: str
    """The settings that the scores depend on."""
    judged_steps: int = 0
    best_score: float | None = None
    without_gain: int = 0
    given_up: bool = False
    """Whether evaluations kept failing, so that later policies have no score."""

    @property
    def chose_best(self) -> bool:
        return self.best_score is not None and not self.given_up


@dataclass(frozen=True)
class PolicyFile:
    """A policy alone, as in best.safetensors."""

    description: Description
    policy: PolicyState


@dataclass(frozen=True)
class Checkpoint(PolicyFile):
    """All that a run needs to go on."""

    learner: LearnerState
    rows: dict[str, int]
    """By CSV file, the rows that it had."""
    steering: SavedSteering
    held_out: SavedEvaluation | None
    kept: list[int]
    """The steps of the checkpoints that are never pruned."""


def encode(file: PolicyFile) -> tuple[Arrays, Record]:
    spaces, architecture, frames_per_step, settings = file.description
    arrays = _policy_arrays(file.policy, spaces)
    record: Record = {
        "observation_space": space_to_json(spaces.observation),
        "action_space": space_to_json(spaces.action),
        "state_space": None if spaces.state is None else space_to_json(spaces.state),
        "agents": spaces.agents and asdict(spaces.agents),
        "network": asdict(architecture),
        "frames_per_step": frames_per_step,
        "settings": settings,
        "env_steps": file.policy.env_steps,
        "return_mean": file.policy.return_mean,
        "masked": file.policy.masked,
    }
    if not isinstance(file, Checkpoint):
        return arrays, record

    learner = file.learner
    training = learner.training
    pool = learner.pool
    for kind, buffers in learner.buffers.items():
        arrays |= _prefixed(f"{kind}/", buffers)
    for number, member in pool.members.items():
        arrays |= _prefixed(f"pool/{number}/", _policy_arrays(member.policy, spaces))
    members = [[number, member.rating, member.score] for number, member in pool.members.items()]
    return arrays, record | {
        "books": {
            **{name: getattr(training, name) for name in _COUNTERS},
            "seconds": training.clock.seconds,
            "window": [[each.return_, each.length, each.info, each.agent_returns] for each in training.window],
            "ledger": learner.ledger.to_json(),
        },
        **{key: getattr(learner, key) for key in _LEARNER_KEYS},
        "pool": {"rating": pool.rating, "decided": pool.decided, "members": members},
        "rows": file.rows,
        "steering": file.steering._asdict(),
        "held_out": file.held_out and asdict(file.held_out),
        "kept": file.kept,
    }


def decode(arrays: Arrays, record: Record) -> PolicyFile:
    agents = record["agents"]
    spaces = Spaces(
        space_from_json(record["observation_space"]),
        space_from_json(record["action_space"]),
        agents and Agents(**agents | {"groups": tuple(map(tuple, agents["groups"]))}),
        record["state_space"] and space_from_json(record["state_space"]),
    )
    description = Description(spaces, Architecture(**record["network"]), record["frames_per_step"], record["settings"])
    policy = PolicyState(*_policy_parts(arrays, spaces), record["masked"], record["env_steps"], record["return_mean"])
    if "books" not in record:
        return PolicyFile(description, policy)

    books = record["books"]
    counters = {name: books[name] for name in _COUNTERS if name in books}
    window = deque((Episode(*episode) for episode in books["window"]), WINDOW)
    pool = OpponentPool(record["pool"]["rating"], record["pool"]["decided"])
    for number, rating, score in record["pool"]["members"]:
        past = PolicyState(*_policy_parts(_within(f"pool/{number}/", arrays), spaces), record["masked"])
        pool.members[number] = PastPolicy(past, rating, score)
    learner = LearnerState(
        policy,
        TrainingState(policy.statistics, Clock(books["seconds"]), window, **counters),
        Ledger.from_json(books["ledger"]),
        pool,
        buffers={kind: buffers for kind in _BUFFERS if (buffers := _within(f"{kind}/", arrays))},
        **{key: record[key] for key in _LEARNER_KEYS},
    )
    held_out = record["held_out"] and SavedEvaluation(**record["held_out"])
    steering = SavedSteering(**record["steering"])
    return Checkpoint(description, policy, learner, record["rows"], steering, held_out, record.get("kept", []))


def _policy_arrays(policy: PolicyState, spaces: Spaces) -> Arrays:
    arrays = _prefixed("weights/", policy.weights)
    for prefix, statistics in zip(_statistics_prefixes(spaces), policy.statistics, strict=True):
        leaves = {f"observation.{index}": moments for index, moments in statistics.observations.items()}
        for name, value in (vars(statistics) | leaves).items():
            if isinstance(value, Moments):
                parts = {part: np.asarray(numbers) for part, numbers in vars(value).items() if numbers is not None}
                arrays |= _prefixed(f"{prefix}{name}/", parts)
            elif isinstance(value, int):
                arrays[prefix + name] = np.array(value)
    return arrays


def _policy_parts(arrays: Arrays, spaces: Spaces) -> tuple[Arrays, tuple[Statistics, ...]]:
    statistics = tuple(_statistics(_within(prefix, arrays)) for prefix in _statistics_prefixes(spaces))
    return _within("weights/", arrays), statistics


def _statistics(arrays: Arrays) -> Statistics:
    fields: dict[str, Any] = {name: value.item() for name, value in arrays.items() if "/" not in name}
    observations = {}
    for name in (key.removesuffix("/count") for key in arrays if key.endswith("/count")):
        parts: Any = _within(f"{name}/", arrays)
        moments = Moments(**{key: part if part.ndim else part.item() for key, part in parts.items()})
        if name.startswith("observation."):
            observations[int(name.removeprefix("observation."))] = moments
        elif name in Statistics.__dataclass_fields__:
            fields[name] = moments
    return Statistics(observations, **fields)


def _statistics_prefixes(spaces: Spaces) -> list[str]:
    if spaces.agents is None:
        return ["statistics/"]
    return [f"statistics/policies.{index}/" for index in range(len(spaces.agents.groups))]


def _prefixed(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def _within(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
