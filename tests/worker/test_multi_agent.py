"""PettingZoo envs: whose reward is whose, who shares a policy, and what is refused."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import toy_games
from gymnasium.spaces import Box, Discrete, Text
from harness import PLAIN, assert_balanced, make_worker, parts, rows, saved, small
from toy_games import FirstWins, Hidden, Nim, Opposites, Relay, Script, Unlike

from ray_a3c import Config, ConfigError, Trainer, TrainingError, evaluate, load_policy, make_env, resume, train
from ray_a3c.messages import Reply
from ray_a3c.models.statistics import Statistics

pytestmark = pytest.mark.quick

QUICK = {"workers": 0, "run_dir": "run", "total_envs": 16, "batch_size": 64, "lr": 0.005, "entropy_coef": 0.001}


def worker_on(env, length, **settings):
    """Its critic's value is the observation itself, and the discount is a half."""
    settings = {"model": lambda space: torch.nn.Flatten(), "gae_lambda": 0, "envs_per_worker": 1, **settings}
    worker = make_worker(*parts(small(env, rollout_length=length, gamma=0.5, **PLAIN, **settings)))
    for network in worker.network.networks:
        network.value_head.weight.data.fill_(1)
    worker.load(Reply(0, None, (Statistics(),), stop=False))
    return worker


def targets(worker, rollouts):
    """By agent, the observation and the critic's target of each move that is trained on."""
    found = {}
    for _ in range(rollouts):
        worker.act()
        for batch in worker.draw():
            valid = batch.rollout.valid
            returns = batch.targets.returns.view(valid.shape)
            for time, column in zip(*valid.nonzero(), strict=True):
                move = batch.rollout.observations[0][time, column].item(), returns[time, column].item()
                found.setdefault(batch.rollout.observations[1][time, column].item(), []).append(move)
    return found


@pytest.mark.parametrize("length", range(1, 14))
def test_a_move_earns_all_that_is_paid_until_its_agent_moves_again_wherever_the_rollout_ends(length):
    a = [(0, 1 + 0.5 * 1), (1, 4 + 8 + 32 + 0.5 * 4), (4, -512)]
    b = [(2, 16 + 64)]  # what it was paid before its first move is no move's doing
    c = [(3, 128 + 256 + 0.5 * 5), (5, 1024 + 0.5 * 6)]
    assert targets(worker_on(Script, length), rollouts=6) == {0: a * length, 1: b * length, 2: c * length}


def test_returns_reach_back_over_an_agents_own_moves_alone():
    found = targets(worker_on(Script, 12, gae_lambda=1), rollouts=1)
    assert found[0] == [(0, 1 + 0.5 * 44 - 0.25 * 512), (1, 44 - 0.5 * 512), (4, -512)] * 2
    assert found[2] == [(3, 384 + 0.5 * 1024 + 0.25 * 6), (5, 1024 + 0.5 * 6)] * 2


@pytest.mark.parametrize("length", range(1, 10))
def test_agents_that_move_at_once_die_join_and_run_out_of_time_one_by_one(length):
    a = [(0, 10 + 0.5 * 1), (1, 20)]
    b = [(0, 11 + 0.5 * 1), (1, 21 + 0.5 * 2), (2, 31 + 0.5 * 3), (3, 41 + 0.5 * 4)]
    c = [(1, 22 + 0.5 * 2), (2, 32 + 0.5 * 3), (3, 42 + 0.5 * 4)]
    assert targets(worker_on(Relay, length), rollouts=4) == {0: a * length, 1: b * length, 2: c * length}


def test_a_failed_game_drops_its_open_moves_and_keeps_the_complete_ones():
    class Fragile(Script):
        def move(self, agent, action):
            assert self.time != 4
            super().move(agent, action)

    assert targets(worker_on(Fragile, 5), rollouts=2) == {0: [(0, 1.5), (1, 46)] * 2, 1: [(2, 80)] * 2}


@pytest.mark.parametrize("length", [1, 2, 3, 5])
@pytest.mark.parametrize("recurrent", ["lstm", "gru"])
def test_each_agent_has_its_own_recurrent_state_also_across_rollouts(length, recurrent):
    worker = worker_on(Script, length, model="mlp", recurrent=recurrent)
    (network,) = worker.network.networks
    expected = {}
    for column, times in enumerate([(0, 1, 4), (2,), (3, 5)]):
        state = network.initial_state(1)
        for time in times:
            inputs = [torch.tensor([[float(time)]]), torch.tensor([column])]
            expected[time] = network.value(inputs, state).item()
            _, state = network.policy(inputs, state, None)
    seen = []
    for _ in range(12):
        worker.act()
        for batch in worker.draw():
            valid = batch.rollout.valid
            seen += zip(
                batch.rollout.observations[0][valid][:, 0], batch.predictions.values[valid.ravel()], strict=True
            )
    assert len(seen) == 12 * length
    assert [value.item() for _, value in seen] == pytest.approx([expected[time] for time, _ in seen], abs=1e-5)


@pytest.mark.parametrize(
    ("env", "length", "returns"),
    [(Script, 6, {"a": -467, "b": 82, "c": 1408}), (Relay, 9, {"a": 30, "b": 104, "c": 96})],
)
def test_a_step_is_one_living_agents_action_and_the_return_is_the_mean_over_agents(env, length, returns):
    summary = train(small(env, rollout_length=12)).summary
    assert summary["env_steps"] == length * summary["episodes"]
    last = rows("run")[-1]
    assert {agent: float(last[f"return/{agent}"]) for agent in returns} == returns
    assert float(last["return_mean"]) == pytest.approx(sum(returns.values()) / 3)
    assert "elo" not in last
    result = evaluate("run", 2)
    assert (result.agent_returns, result.lengths, result.wins) == (returns, [length] * 2, None)
    assert result.infos == ({"time": [pytest.approx(10 / 3)] * 2} if env is Relay else {})
    assert make_env("run").possible_agents == ("a", "b", "c")


def dense_encoder(space):
    return torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.Tanh())


@pytest.mark.parametrize(
    ("settings", "networks"), [({}, 1), ({"model": dense_encoder}, 1), ({"policies": {"x": "a", "y": ["[b-z]"]}}, 2)]
)
def test_agents_learn_opposite_tasks_whether_or_not_they_share_a_policy(settings, networks):
    assert train(Config(env=Opposites, total_steps=8000, **QUICK, **settings)).summary["return_mean"] > 0.9
    assert len({name.split(".")[1] for name in saved("run")}) == networks
    for agent, answers in (("a", [0, 1]), ("b", [1, 0])):
        policy = load_policy("run", agent=agent, trust_code=True)
        assert [policy.act(np.array([coin]), greedy=True)[0] for coin in (0, 1)] == answers
        assert policy.act_batch(np.array([[0], [1]]), greedy=True)[0].tolist() == answers


def test_agents_with_different_spaces_get_a_policy_each():
    train(Config(env=Unlike, total_steps=6000, **QUICK))
    assert min(evaluate("run", 20, greedy=True).agent_returns.values()) > 0.9
    assert load_policy("run", agent="b").action_space == Box(0, 1, (1,))


def test_a_policy_whose_agents_never_move_neither_moves_nor_holds_up_the_others():
    class Absent(FirstWins):
        possible_agents = ("a", "b", "never")

    with Trainer(small(Absent, policies={"players": ["a", "b"], "absent": ["never"]})) as trainer:
        before = saved("run")
        while not trainer.done:
            trainer.step()
    moved = {name.split(".")[1] for name, array in saved("run").items() if not np.array_equal(array, before[name])}
    assert moved == {"0"}
    assert rows("run")[-1]["return/never"] == ""


@pytest.mark.parametrize(
    ("env", "settings", "explained"),
    [
        (toy_games.HiddenState, {"central_critic": True}, 1),
        (toy_games.HiddenState, {"central_critic": True, "recurrent": "gru"}, 1),
        (toy_games.HiddenState, {}, 0),
        (Hidden, {"central_critic": True}, 1),
        (Hidden, {}, 0.5),
    ],
)
def test_a_central_critic_sees_the_state_or_else_every_observation(env, settings, explained):
    train(Config(env=env, total_steps=4000, report_steps=1000, **QUICK, **settings))
    assert float(rows("run")[-2]["explained_variance"]) == pytest.approx(explained, abs=0.1)
    policy = load_policy("run", agent="b")
    assert policy.act(np.zeros(1))[0] in (0, 1)
    if settings:
        with pytest.raises(ConfigError, match="central critic needs the state"):
            policy.value(np.zeros(1))


class Pictured(Opposites):
    def observation_space(self, agent):
        return Box(0, 255, (20, 20, 1), np.uint8)

    def observe(self, agent):
        return np.full((20, 20, 1), 255 * self.coin, np.uint8)


@pytest.mark.parametrize("env", [Script, Relay, Unlike, Pictured])
def test_a_central_critic_takes_any_number_and_kind_of_agents(env):
    assert train(small(env, central_critic=True)).summary["env_restarts"] == 0
    assert resume("run", total_steps=600).summary["env_steps"] >= 600


def test_agents_remember_their_own_past():
    settings = {**QUICK, "batch_size": 256, "recurrent": "gru", "past_opponents": 0, "model_kwargs": {"width": 16}}
    train(Config(env=toy_games.Recall, total_steps=12_000, **settings))
    assert evaluate("run", 20, greedy=True).agent_returns == {"a": 1, "b": 1}


@pytest.mark.parametrize("place", ["info", "beside the observation"])
def test_a_mask_is_applied_wherever_pettingzoo_allows_it(place):
    class Moved(Nim):
        observations = Discrete(10)

        def observe(self, agent):
            seen = super().observe(agent)
            self.infos[agent] = {"action_mask": seen["action_mask"]} if place == "info" else {}
            return seen["observation"] if place == "info" else seen

    assert train(small(Moved, max_failures=0)).summary["episodes"] > 20
    seen = {"observation": 1, "action_mask": np.array([1, 0, 0], np.int8)}
    arguments = (1, None, seen["action_mask"]) if place == "info" else (seen,)
    assert load_policy("run", agent="a").probabilities(*arguments).tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ({"x": ["a"], "y": ["c*"]}, "pattern 'c\\*' of 'y' matches no agent. The env has 'a', 'b'"),
        ({"x": ["a"]}, "no pattern matches 'b'"),
        ({"x": ["*"], "y": ["b"]}, "agent 'b' is in both 'x' and 'y'"),
        ({"x": ["*"]}, "'a' and 'b' cannot share 'x'"),
        ({"x": []}, "'x' has no agent"),
    ],
)
def test_policies_that_do_not_fit_the_agents_are_refused_by_name(policies, message):
    with pytest.raises(ConfigError, match=message):
        train(small(Unlike, policies=policies))
    assert not Path("run").exists()


def breaking(edit):
    class Broken(Relay):
        def step(self, actions):
            result = super().step(actions)
            return edit(self, *result) or result

    return Broken


class NeverCleared(Script):
    def step(self, action):
        if action is None:
            return self._was_dead_step(action)
        self._clear_rewards()
        self.move(self.agent_selection, action)
        self._accumulate_rewards()
        return self._deads_step_first()


class NeverLeaves(FirstWins):
    def _was_dead_step(self, action):
        pass


class Vanishes(FirstWins):
    def end(self, **rewards):
        self.agents = []


class Unsupported(FirstWins):
    def observation_space(self, agent):
        return Text(3) if agent == "b" else self.observations


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (breaking(lambda env, seen, *_: seen.__delitem__("b")), "agent 'b' .* missing from the observations"),
        (breaking(lambda env, _, paid, *__: paid.__delitem__("b")), "agent 'b' .* missing from the rewards"),
        (breaking(lambda env, *_: env.agents.append("z")), "agent 'z' is in agents, but not in possible_agents"),
        (breaking(lambda env, *_: env.agents.remove("b")), "agent 'b' has left agents without"),
        (breaking(lambda env, _, __, ends, *___: ends.update(b=True)), "agent 'b' is terminated .* but stays"),
        (breaking(lambda env, *result: result[:4]), "step must return"),
        (breaking(lambda env, seen, *_: seen.update(b=np.zeros(2))), "agent 'b': observation has shape"),
        (breaking(lambda env, _, paid, *__: paid.update(b=np.nan)), "agent 'b': reward is not finite"),
        (NeverCleared, "agent 'b' rewards that it has had before"),
        (NeverLeaves, "agent 'a' is terminated or truncated, but stays in agents"),
        (Vanishes, "agent '[ab]' has left agents without"),
        (Unsupported, r"observation\['b'\] is a Text space"),
    ],
)
def test_an_env_that_breaks_the_api_is_refused_by_the_agents_name(env, message):
    with pytest.raises((ConfigError, TrainingError), match=message):
        train(small(env, max_failures=0))


@pytest.mark.parametrize(
    "settings", [{"policies": {"x": "*"}}, {"central_critic": True}, {"past_opponents": 0.5}, {"opponent": "random"}]
)
def test_settings_for_several_agents_are_refused_for_one(settings):
    with pytest.raises(ConfigError, match=f"{next(iter(settings))} needs a PettingZoo env"):
        train(small(**settings))


def test_a_resume_refuses_other_agents_or_another_order():
    train(small(functools.partial(Opposites)))
    for agents, message in ((("a", "c"), "agents are now 'a', 'c'"), (("b", "a"), "Restore their order")):
        with pytest.raises(ConfigError, match=message):
            resume("run", env=type("Other", (Opposites,), {"possible_agents": agents}), total_steps=600)


@pytest.mark.parametrize("preset", [None, "teams"])
def test_the_batch_keeps_its_size_when_many_agents_move_at_once(preset):
    spec, _ = parts(
        Config(env=type("Crowd", (Opposites,), {"possible_agents": tuple(range(8))}), preset=preset, workers=2)
    )
    config = spec.config
    assert (config.preset, config.past_opponents) == ("teams", 0)
    assert 8 * config.envs_per_worker * config.rollout_length == 1024
    assert parts(config)[0].config == config


def test_calls_reach_multi_agent_envs():
    class Levels(Hidden):
        level = 0

        def set_level(self, level):
            self.level = level

        def pay(self, actions):
            return dict.fromkeys(actions, self.level)

    with Trainer(small(Levels, total_steps=2000)) as trainer:
        trainer.call_envs("set_level", 7)
        assert trainer.step()["return_mean"] == 7


@pytest.mark.parametrize(
    ("env", "preset", "past_opponents"),
    [
        ("classic/connect_four-v3", "games", 0.2),
        ("classic/tictactoe_v3", "games", 0.2),
        ("mpe/simple_speaker_listener-v4", "teams", 0),
    ],
)
def test_pettingzoo_ids_train_and_evaluate(env, preset, past_opponents):
    with Trainer(small(env)) as trainer:
        assert (trainer.config.preset, trainer.config.past_opponents) == (preset, past_opponents)
        while not trainer.done:
            trainer.step()
    assert_balanced(trainer.summary["ledger"])
    assert len(evaluate("run", 2).agent_returns) == 2


def test_a_misspelt_id_gets_a_suggestion():
    with pytest.raises(ConfigError, match="Did you mean 'classic/connect_four-v3'"):
        train(small("classic/connect_four-v2"))


def test_a_single_agent_run_loads_no_multi_agent_code():
    script = (
        "import sys; from ray_a3c import *\n"
        "evaluate(train(Config(env='CartPole-v1', workers=0, total_steps=100)).run_dir, 1)\n"
        "print([name for name in sys.modules if name.startswith(('pettingzoo', 'ray_a3c.worker.multi_agent'))])"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
