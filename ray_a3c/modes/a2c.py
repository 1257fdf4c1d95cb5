"""A2C: in each round every worker pushes once, and the learner makes one update. One seed gives one set of weights."""

from ray_a3c.messages import Push
from ray_a3c.modes.a3c import A3C
from ray_a3c.modes.rounds import RoundBasedMode


class A2C(RoundBasedMode):
    """Workers do as in A3C, but each reply comes when the round ends."""

    worker_loop = staticmethod(A3C.worker_loop)

    def on_round(self, pushes: list[Push]) -> None:
        learner = self.learner
        for push in pushes:
            if gradient := learner.admit(push):
                learner.accumulate(gradient)
        learner.update()
