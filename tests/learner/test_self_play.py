"""Past and fixed opponents, ratings, and each agent's policy on its own."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner
from gymnasium.spaces import Discrete
from harness import (
    PLAIN,
    TESTS,
    assert_balanced,
    checkpoints,
    column,
    make_worker,
    next_gradient,
    parts,
    record,
    rows,
    saved,
    small,
)
from toy_games import FirstWins, Kuhn, Nim, Script, Simultaneous, kuhn_exploitability, take_one

from ray_a3c import Config, ConfigError, compare, evaluate, export, load_policy, plot, resume, train
from ray_a3c.cli import main
from ray_a3c.learner import pool
from ray_a3c.learner.learner import Learner
from ray_a3c.learner.pool import OpponentPool
from ray_a3c.messages import Reply
from ray_a3c.models.saved_policy import PolicyState
from ray_a3c.models.statistics import Statistics

QUICK = {"workers": 0, "total_envs": 16, "batch_size": 128, "model_kwargs": {"width": 32}, "lr": 0.005}


def invoke(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


def position(stones):
    return {"observation": stones, "action_mask": (np.arange(3) < stones).astype(np.int8)}


def pool_of(*versions):
    members = OpponentPool()
    for version in versions:
        members.add_if_due(version, lambda: PolicyState({"w": np.ones(1)}, (), False))
    return members


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nim") / "run"
    return train(Config(env=Nim, total_steps=15_000, report_steps=1000, run_dir=folder, **QUICK)).run_dir


def test_a_game_moves_the_rating_by_elos_rule():
    members = pool_of(0)
    members.rate(0, 0.5)
    assert members.elo is None
    members.rate(0, 1)
    assert members.elo == 1000 + 4 * 0.5
    members.rate(0, 0)
    assert members.elo == pytest.approx(1002 - 4 / (1 + 10 ** (-2 / 400)))


def test_past_policies_that_still_win_are_drawn_more_and_stay_longest():
    members = pool_of(*range(0, 50 * pool.CAPACITY, 10))
    assert list(members.chances) == list(range(0, 50 * pool.CAPACITY, 50))
    for _ in range(300):
        members.rate(0, 0)
        members.rate(100, 1)
    chances = members.chances
    assert [chances[0] / chances[50], chances[100] / chances[50]] == pytest.approx([1.01 / 0.26, 0.01 / 0.26], 1e-3)
    members.add_if_due(10_000, lambda: PolicyState({}, (), False))
    assert set(members.chances) == set(chances) - {100} | {10_000}


def test_a_worker_fetches_each_past_policy_once_and_trains_on_none_of_its_moves():
    spec, envs = parts(small(FirstWins, past_opponents=1, **PLAIN))
    learner, worker, asked = Learner(spec), make_worker(spec, envs), []
    learner.pool.add_if_due(0, learner.policy)

    def ask(method, number):
        asked.append(number)
        return type("Answer", (), {"result": lambda: [learner.past_policy(number)]})

    worker.link.ask = ask
    worker.load(learner.reply())
    next_gradient(worker)  # its first games began before it knew of the pool
    infos = [next_gradient(worker).infos[0] for _ in range(3)]
    assert asked == [0]
    assert [(info.rollout.steps, info.samples) for info in infos] == [(32, 16)] * 3
    assert sorted(episode.rated for _, episode in infos[0].rollout.episodes) == [(0, 0)] * 8 + [(0, 1)] * 8
    worker.load(Reply(1, None, (Statistics(),), stop=False, opponents={7: 1.0}))  # 7 has left the pool
    next_gradient(worker)
    assert next_gradient(worker).samples == 32


def test_self_play_finds_the_winning_moves_and_says_so_by_its_rating(nim):
    for agent, stones in (("a", (5, 6, 7, 9)), ("b", (1, 2, 3))):
        policy = load_policy(nim, agent=agent)
        assert [policy.act(position(each), greedy=True)[0] + 1 for each in stones] == [each % 4 for each in stones]
    reports = [row for row in rows(nim) if row["elo"]]
    assert set(column(nim, "return_mean")) == {0}
    assert float(reports[-1]["return/a"]) == -float(reports[-1]["return/b"]) > 0.8
    assert float(reports[-1]["elo"]) > 1050
    best = max(reversed(reports), key=lambda row: float(row["elo"]))
    assert record(nim / "checkpoints/best.safetensors")["env_steps"] == int(best["env_steps"])
    assert compare(nim).metric == "elo"
    assert "Elo rating" in plot(nim, output="curve.svg").read_text()
    assert not (nim / "faults.log").exists()


def test_the_pool_and_its_ratings_survive_a_resume(nim):
    shutil.copytree(nim, "run")
    before, policies = record(checkpoints("run")[-1])["pool"], saved("run", "pool/")
    assert len(before["members"]) > 5
    assert "an Elo rating of 1" in invoke("resume", "run", "--total-steps", 15_200)
    after = record(checkpoints("run")[-1])["pool"]
    assert after["rating"] == pytest.approx(before["rating"], abs=30)
    assert [member[:2] for member in after["members"]][: len(before["members"])] == [m[:2] for m in before["members"]]
    assert all(np.array_equal(array, saved("run", f"pool/{name}")[""]) for name, array in list(policies.items())[::9])


def test_a_saved_self_play_run_opens_and_resumes():
    shutil.copytree(TESTS / "fixtures/self-play-format-1", "run")
    for agent, expected in json.loads(Path("run/expected.json").read_text()).items():
        assert load_policy("run", agent=agent).probabilities(position(6)) == pytest.approx(expected, abs=1e-5)
    members = record(checkpoints("run")[-1])["pool"]["members"]
    assert resume("run", total_steps=700).summary["env_steps"] >= 700
    assert record(checkpoints("run")[-1])["pool"]["members"][1][:2] == members[1][:2]


def test_kuhn_pokers_exploitability_is_that_of_the_literature():
    equilibrium = {"": (0, 0, 0), "0": (1 / 3, 0, 1), "1": (0, 1 / 3, 1), "01": (0, 1 / 3, 1)}
    bets = {Kuhn.seen(card, history): row[card] for history, row in equilibrium.items() for card in range(3)}
    assert kuhn_exploitability(lambda agent, seen: bets[seen]) == pytest.approx(0, abs=1e-12)
    assert kuhn_exploitability(lambda agent, seen: 0.5) == pytest.approx(11 / 24)


def test_in_kuhn_poker_the_king_learns_to_call_and_the_jack_to_fold():
    """The equilibrium takes far longer, and `experiments/benchmarks/games.py` measures that."""
    train(Config(env=Kuhn, total_steps=10_000, run_dir="run", **QUICK))
    policy = load_policy("run", agent="b")
    assert [policy.act(Kuhn.seen(card, "1"), greedy=True)[0] for card in (0, 2)] == [0, 1]


def test_a_healthy_zero_sum_run_and_a_cooperative_one_get_no_false_alarm_or_rating(caplog):
    class Together(FirstWins):
        def end(self, **rewards):
            super().end(a=1, b=1)

    train(small(FirstWins, past_opponents=0, total_steps=2000))
    assert not caplog.records
    assert "elo" not in train(small(Together, run_dir="together")).summary
    assert {row["elo"] for row in rows("together")} == {""}


@pytest.mark.parametrize("opponent", ["random", take_one, "toy_games:take_one", "run folder"])
def test_a_fixed_opponent_is_trained_and_evaluated_against(opponent, nim):
    opponent, least = (nim, -0.1) if opponent == "run folder" else (opponent, 0.5)
    train(
        Config(env=Nim, opponent=opponent, total_steps=8000, eval_steps=4000, eval_episodes=40, run_dir="run", **QUICK)
    )
    last = rows("run")[-1]
    assert "elo" not in last
    assert least < float(last["eval/return_mean"]) == pytest.approx(2 * float(last["eval/win_rate"]) - 1)
    result = evaluate("run", 40, greedy=True)
    assert (result.wins + result.losses, result.agent_returns["a"]) == (40, 1)
    assert resume("run", total_steps=8200).summary["return_mean"] > least - 0.2


@pytest.mark.parametrize("eval_opponent", [None, "toy_games:take_one"])
def test_self_play_is_evaluated_against_a_fixed_opponent(eval_opponent):
    train(Config(env=Nim, eval_opponent=eval_opponent, total_steps=5000, eval_steps=5000, run_dir="run", **QUICK))
    last = rows("run")[-1]
    assert float(last["return_mean"]) == 0
    assert float(last["eval/return/a"]) > 0.5
    assert float(last["eval/win_rate"]) + float(last["eval/loss_rate"]) == 1


def test_seats_alternate():
    train(small(FirstWins, opponent="random"))
    assert (column("run", "return/a")[-1], column("run", "return/b")[-1]) == (1, -1)
    result = evaluate("run", 5)
    assert (result.returns, result.wins, result.draws, result.losses) == ([1, -1, 1, -1, 1], 3, 0, 2)
    assert "2 won, 0 drawn and 2 lost." in invoke("evaluate", "run", "--opponent", "run", "--episodes", 4)
    assert json.loads(invoke("evaluate", "run", "--json"))["agent_returns"] == {"a": 1, "b": -1}


def test_a_side_is_one_policys_agents():
    train(small(Script, policies={"pair": ["a", "c"], "single": "b"}))
    result = evaluate("run", 2, opponent="random")
    assert (result.returns, result.wins, result.losses) == ([(1408 - 467) / 2, 82], 1, 1)


def test_one_seed_gives_one_evaluation_and_a_baseline_can_take_the_policys_place(nim):
    assert evaluate(nim, 20, opponent="random") == evaluate(nim, 20, opponent="random")
    result = evaluate(nim, 20, policy=take_one, opponent=take_one)
    assert result.returns == [(-1) ** (stones + 1 + game) for game, stones in enumerate(result.lengths)]
    assert evaluate(nim, 3, max_steps=1).capped == 3


class Raffle(Simultaneous):
    """It draws from a space of its own, which its `reset` does not seed."""

    def __init__(self):
        self.tickets = Discrete(1000)

    def action_space(self, agent):
        return self.tickets

    def pay(self, actions):
        return {agent: self.tickets.sample() for agent in actions}


def test_the_seed_of_an_evaluation_reaches_the_envs_spaces():
    train(small(Raffle, total_steps=1))
    assert evaluate("run").returns == evaluate("run").returns != evaluate("run", seed=1).returns


def test_opponents_that_cannot_play_are_refused(nim):
    with pytest.raises(ConfigError, match=r"player of agent '[ab]' chose 2, but its action mask forbids that"):
        evaluate(nim, 20, policy=take_one, opponent=lambda observation, mask: 2)
    with pytest.raises(ConfigError, match=r"player of agent '[ab]' chose -1, but action is outside its space"):
        train(small(Nim, opponent=lambda observation, mask: -1))
    with pytest.raises(ConfigError, match="opponent should be 'random', a run folder"):
        train(small(Nim, opponent="runs/missing", run_dir="other"))
    with pytest.raises(ConfigError, match="that run cannot play agent 'a'"):
        train(small(FirstWins, opponent=nim, run_dir="other"))
    with pytest.raises(ConfigError, match="Name one of 'a', 'b'"):
        load_policy(nim)
    with pytest.raises(ConfigError, match="no agent 'c'"):
        load_policy(nim, agent="c")


@pytest.mark.parametrize("agent", "ab")
def test_each_agents_policy_exports_alone(nim, agent):
    invoke("export", nim, "--agent", agent, "--onnx", "policy.onnx", "--extra-output", "probabilities")
    positions = [position(stones) for stones in (1, 2, 4, 8)]
    feed = {f"observation.{key}": np.array([seen[key] for seen in positions]) for key in positions[0]}
    feed["action_mask"] = feed["observation.action_mask"] != 0
    _, probabilities = onnxruntime.InferenceSession("policy.onnx").run(None, feed)
    policy = load_policy(nim, agent=agent)
    np.testing.assert_allclose(probabilities, [policy.probabilities(seen) for seen in positions], atol=1e-5)


def test_a_policy_with_a_central_critic_exports_without_it():
    train(small(FirstWins, central_critic=True))
    session = onnxruntime.InferenceSession(export("run", "policy.onnx", agent="b"))
    assert [entry.name for entry in session.get_inputs()] == ["observation"]


def test_a_policy_can_be_pickled(nim):
    policy = load_policy(nim, agent="b")
    copy = pickle.loads(pickle.dumps(policy))
    assert copy.probabilities(position(7)).tolist() == policy.probabilities(position(7)).tolist()


def test_a_game_is_filmed(nim):
    evaluate(nim, 2, opponent="random", video="videos")
    assert sorted(path.name for path in Path("videos").iterdir() if path.stat().st_size) == [
        "episode-1.mp4",
        "episode-2.mp4",
    ]


@pytest.mark.parametrize("mode", ["a3c", "a2c", "hogwild", "allreduce"])
def test_self_play_with_a_policy_each_learns_in_every_mode_on_ray(shared_ray, mode):
    settings = {**QUICK, "workers": 2, "policies": {"first": "a", "second": "b"}, "report_steps": 1000}
    summary = train(Config(env=Nim, mode=mode, total_steps=12_000, run_dir="run", **settings)).summary
    assert_balanced(summary["ledger"])
    assert summary["elo"] > 1020
    assert evaluate("run", 20, opponent="random", greedy=True).agent_returns["a"] == 1
    assert len(record(checkpoints("run")[-1])["pool"]["members"]) > 2


def test_a_search_ranks_self_play_by_games_against_one_opponent(shared_ray):
    config = {"env": "toy_games:Nim", "total_steps": 4000, "report_steps": 1000, **QUICK}
    Path("search.yaml").write_text(json.dumps({"config": config, "space": {"lr": {"grid": [0, 0.005]}}, "folder": "s"}))
    assert "return against random" in invoke("tune", "search.yaml")
    assert [row["lr"] for row in rows("s", "results.csv")] == ["0.005", "0.0"]
