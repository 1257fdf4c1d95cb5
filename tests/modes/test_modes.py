"""The modes' own lines, played by the serial runner."""

import numpy as np
import pytest
from harness import PLAIN_SGD, Command, assert_balanced, gradient, parts, rows, saved, simulated, small

from ray_a3c import train
from ray_a3c.learner.learner import Learner
from ray_a3c.messages import Gradient, WorkerId
from ray_a3c.modes import MODES
from ray_a3c.modes.a2c import A2C
from ray_a3c.modes.a3c import A3C

pytestmark = pytest.mark.quick


def test_modes_import_neither_ray_nor_torch():
    script = "import sys, ray_a3c.modes; print({'ray', 'torch'} & set(sys.modules))"
    assert Command(script=script).finish().out == "set()\n"


def test_no_workers_honours_the_mode():
    for mode in MODES:
        train(small(mode=mode, epochs=2, run_dir=mode))
        np.testing.assert_equal(saved(mode), saved("a3c"))
        assert (float(rows(mode)[0]["time_update"]) > 0) == (mode == "hogwild")


@pytest.mark.parametrize("mode", ["a3c", "a2c", "hogwild"])
def test_simulated_workers_take_turns_in_an_order_that_the_seed_fixes(mode):
    config = small("toy_envs:Cue", mode=mode, workers=5, epochs=2, total_steps=2000, report_steps=1000)
    first, second = simulated(config), simulated(config)
    np.testing.assert_equal(first.learner.optimizer.pack(), second.learner.optimizer.pack())
    assert_balanced(first.learner.ledger.counts())
    assert (first.reports[0]["staleness_mean"] > 1) == (mode != "a2c")
    assert first.learner.ledger["applied"] == first.learner.state.version * (5 if mode == "a2c" else 1)


def test_a2c_waits_for_every_worker_but_one_that_left_and_lets_a_new_one_into_the_next_round():
    learner = Learner(parts(small(**PLAIN_SGD, mode="a2c", lr=1))[0])
    learner.weights.values.zero_()
    mode = A2C(learner)
    first, second = (learner.add_worker(WorkerId(index, -1)) for index in range(2))
    assert mode.on_join(first).keys() == {first}
    assert mode.on_push(gradient(learner, 1, 1, samples=10)) == {}
    late = learner.add_worker(WorkerId(2, -1))
    assert mode.on_join(late) == {}

    replies = mode.on_push(gradient(learner, 5, 1, samples=30, worker=1))
    assert replies.keys() == {first, second, late}
    np.testing.assert_array_equal(replies[first].weights, -4)

    assert mode.on_push(gradient(learner, 1, 2)) == {}
    assert mode.on_push(gradient(learner, 1, 1, worker=2)) == {}
    assert mode.on_leave(second).keys() == {first, late}
    assert learner.state.version == 2


def test_a3c_answers_every_push_at_once_and_updates_when_the_gradients_make_a_batch():
    learner = Learner(parts(small(**PLAIN_SGD, epochs=4, gradients_per_update=3))[0])
    mode = A3C(learner)
    workers = [learner.add_worker(WorkerId(index, -1)) for index in range(3)]
    first, second = (gradient(learner, 1, 1, worker=index) for index in range(2))
    replies = mode.on_push(Gradient(first.values, first.touched, first.infos + second.infos))
    assert {worker: reply.version for worker, reply in replies.items()} == dict.fromkeys(workers[:2], 0)
    assert mode.on_push(gradient(learner, 1, 1, worker=2))[workers[2]].version == 1
    assert mode.on_push(gradient(learner, 1, 2, rollouts=2))[workers[0]].version == 1
    assert mode.on_push(gradient(learner, 1, 3))[workers[0]].version == 2
