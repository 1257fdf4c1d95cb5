"""Multi-agent envs whose right answers are known."""

import itertools
import typing

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import AECEnv, ParallelEnv


class TurnBased(AECEnv):
    """The bookkeeping of PettingZoo's turn-based API. A subclass has `begin` and `move`."""

    metadata: typing.ClassVar = {"render_fps": 2}
    possible_agents = ("a", "b")
    observations = Box(0, 99, (1,))
    actions = Discrete(2)

    def observation_space(self, agent):
        return self.observations

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents = []
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations, self.infos = {}, {}, {}, {}, {}
        self.begin()

    def join(self, *agents):
        for agent in agents:
            self.agents.append(agent)
            self.rewards[agent] = self._cumulative_rewards[agent] = 0
            self.terminations[agent] = self.truncations[agent] = False
            self.infos[agent] = {}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        self._cumulative_rewards[agent] = 0
        self._clear_rewards()
        self.move(agent, action)
        self._accumulate_rewards()
        self._deads_step_first()
        return None

    def end(self, **rewards):
        self.rewards |= rewards
        self.terminations = dict.fromkeys(self.agents, True)


class Script(TurnBased):
    """Every game is the same. Agents see the number of the move, in one array that is reused."""

    possible_agents = ("a", "b", "c")
    MOVES = (
        # The mover, what is paid, and what else happens.
        ("a", {"a": 1, "b": 2}, None),
        ("a", {"a": 4}, None),
        ("b", {"a": 8, "b": 16}, "c joins"),
        ("c", {"a": 32, "b": 64, "c": 128}, "b dies"),
        ("a", {"c": 256}, None),
        ("c", {"a": -512, "c": 1024}, "a dies and c runs out of time"),
    )

    def begin(self):
        self.join("a", "b")
        self.time = 0
        self.seen = np.zeros(1, np.float32)
        self.agent_selection = "a"

    def observe(self, agent):
        self.seen[0] = self.time
        return self.seen

    def move(self, agent, action):
        mover, paid, event = self.MOVES[self.time]
        assert agent == mover
        self.rewards |= paid
        if event == "c joins":
            self.join("c")
        elif event == "b dies":
            self.terminations["b"] = True
        elif event:
            self.terminations["a"] = self.truncations["c"] = True
        self.time += 1
        self.agent_selection = self.MOVES[self.time % len(self.MOVES)][0]


class FirstWins(TurnBased):
    """Each agent moves once, and the first wins whatever they do."""

    def begin(self):
        self.join("a", "b")
        self.agent_selection = "a"

    def observe(self, agent):
        return np.zeros(1, np.float32)

    def move(self, agent, action):
        self.agent_selection = "b"
        if agent == "b":
            self.end(a=1, b=-1)


class Nim(TurnBased):
    """Take 1 to 3 stones, and win by taking the last. From 5, 6, 7 or 9, the first player wins by leaving 4 or 8."""

    observations = Dict(observation=Discrete(10), action_mask=Box(0, 1, (3,), np.int8))
    actions = Discrete(3)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def begin(self):
        self.join("a", "b")
        self.stones = self.random.choice([5, 6, 7, 9])
        self.agent_selection = "a"

    def observe(self, agent):
        return {"observation": self.stones, "action_mask": (np.arange(3) < self.stones).astype(np.int8)}

    def move(self, agent, action):
        assert action < self.stones
        self.stones -= action + 1
        self.agent_selection = other = "b" if agent == "a" else "a"
        if not self.stones:
            self.end(**{agent: 1, other: -1})

    def render(self):
        return np.full((16, 16, 3), 25 * self.stones, np.uint8)


def take_one(observation, mask):
    assert mask.tolist() == observation["action_mask"].astype(bool).tolist()
    return 0


class Kuhn(TurnBased):
    """Kuhn poker: three cards, an ante of 1, and one bet of 1. An action is 0 to pass and 1 to bet."""

    HISTORIES = ("", "0", "1", "01")
    observations = Discrete(12)

    @staticmethod
    def payoff(cards, history):
        """The first player's, or None while the hand goes on."""
        showdown = 1 if cards[0] > cards[1] else -1
        return {"00": showdown, "10": 1, "010": -1, "11": 2 * showdown, "011": 2 * showdown}.get(history)

    @classmethod
    def seen(cls, card, history):
        return 3 * cls.HISTORIES.index(history) + card if history in cls.HISTORIES else 0

    def begin(self):
        self.join("a", "b")
        self.cards = self.random.permutation(3)[:2]
        self.history = ""
        self.agent_selection = "a"

    def observe(self, agent):
        return self.seen(self.cards["ab".index(agent)], self.history)

    def move(self, agent, action):
        self.history += str(action)
        self.agent_selection = "ab"[len(self.history) % 2]
        if (payoff := self.payoff(self.cards, self.history)) is not None:
            self.end(a=payoff, b=-payoff)


def kuhn_exploitability(bet_chance):
    """The mean, over both seats, of what the best pure strategy wins against `bet_chance(agent, observation)`."""
    own = [[Kuhn.seen(card, history) for card in range(3) for history in turns] for turns in (["", "01"], ["0", "1"])]
    fixed = {seen: bet_chance("ab"[seat], seen) for seat in (0, 1) for seen in own[seat]}

    def value(chances, cards, history):
        if (payoff := Kuhn.payoff(cards, history)) is not None:
            return payoff
        bet = chances[Kuhn.seen(cards[len(history) % 2], history)]
        return (1 - bet) * value(chances, cards, history + "0") + bet * value(chances, cards, history + "1")

    def best_response(seat):
        strategies = [fixed | dict(zip(own[seat], bets, strict=True)) for bets in itertools.product((0, 1), repeat=6)]
        deals = list(itertools.permutations(range(3), 2))
        return max((-1) ** seat * np.mean([value(chances, cards, "") for cards in deals]) for chances in strategies)

    return (best_response(0) + best_response(1)) / 2


class Simultaneous(ParallelEnv):
    """The bookkeeping of the parallel API, for games of one step. A subclass has `observe` and `pay`."""

    metadata: typing.ClassVar = {}
    possible_agents = ("a", "b")

    def observation_space(self, agent):
        return Box(0, 99, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.coin = int(self.random.integers(2))
        return {agent: self.observe(agent) for agent in self.agents}, {agent: {} for agent in self.agents}

    def observe(self, agent):
        return np.array([self.coin], np.float32)

    def step(self, actions):
        agents, self.agents = self.agents, []
        seen = {agent: self.observe(agent) for agent in agents}
        return seen, self.pay(actions), dict.fromkeys(agents, True), dict.fromkeys(agents, False), {}


class Opposites(Simultaneous):
    """Both see a coin. One is paid to name it, and the other to name its reverse."""

    def pay(self, actions):
        return {"a": float(actions["a"] == self.coin), "b": float(actions["b"] != self.coin)}


class Unlike(Simultaneous):
    """One agent names a coin, with a mask in its `info`. The other sees it otherwise, and steers to it."""

    def observation_space(self, agent):
        return Box(0, 1, (1,)) if agent == "a" else Discrete(2)

    def action_space(self, agent):
        return Discrete(3) if agent == "a" else Box(0, 1, (1,))

    def reset(self, seed=None, options=None):
        seen, _ = super().reset(seed)
        return seen, {"a": {"action_mask": np.array([1, 1, 0])}, "b": {}}

    def observe(self, agent):
        return super().observe(agent) if agent == "a" else self.coin

    def pay(self, actions):
        assert actions["a"] != 2
        return {"a": float(actions["a"] == self.coin), "b": 1 - abs(actions["b"][0] - self.coin)}


class Hidden(Simultaneous):
    """Both are paid a coin that only the first sees."""

    def observe(self, agent):
        return np.array([self.coin * (agent == "a")], np.float32)

    def pay(self, actions):
        return dict.fromkeys(actions, float(self.coin))


class HiddenState(Hidden):
    """Nobody sees the coin, but the state has it."""

    def observe(self, agent):
        return np.zeros(1, np.float32)

    def state(self):
        return np.array([self.coin], np.float32)


class Relay(Simultaneous):
    """Four steps. `a` dies at the second, `c` joins at the first, and time runs out for the rest at the fourth.

    Agents see the time, and are paid ten times the step's number, plus their own.
    """

    possible_agents = ("a", "b", "c")

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["a", "b"], 0
        return {agent: np.zeros(1, np.float32) for agent in self.agents}, {}

    def step(self, actions):
        assert sorted(actions) == self.agents
        self.time += 1
        present = self.agents + ["c"] * (self.time == 1)
        terminated = {agent: agent == "a" and self.time == 2 for agent in present}
        truncated = dict.fromkeys(present, self.time == 4)
        self.agents = [agent for agent in present if not (terminated[agent] or truncated[agent])]
        rewards = {agent: 10 * self.time + "abc".index(agent) for agent in actions}
        seen = {agent: np.full(1, self.time, np.float32) for agent in present}
        return seen, rewards, terminated, truncated, {agent: {"time": self.time} for agent in present}


class Recall(TurnBased):
    """Agents alternate for six moves. Each sees a coin of its own at its first, and is paid to name it at its last."""

    observations = Box(-1, 1, (1,))

    def begin(self):
        self.join("a", "b")
        self.coins = dict(zip("ab", self.random.integers(2, size=2), strict=True))
        self.time = 0
        self.agent_selection = "a"

    def observe(self, agent):
        return np.array([(2 * self.coins[agent] - 1) * (self.time < 2)], np.float32)

    def move(self, agent, action):
        self.rewards[agent] = float(self.time >= 4 and action == self.coins[agent])
        self.time += 1
        self.agent_selection = "ab"[self.time % 2]
        if self.time == 6:
            self.end()
