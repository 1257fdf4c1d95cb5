"""The learning rate follows `target_kl`."""

import itertools

import pytest
from harness import column, gradient, parts, small

from ray_a3c import train
from ray_a3c.learner.learner import Learner
from ray_a3c.messages import WorkerId
from ray_a3c.modes import MODES

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("gradients", [1, 4])
def test_the_learning_rate_falls_while_the_kl_is_above_its_target_and_never_rises_above_lr(gradients):
    spec, _ = parts(small(lr=1, target_kl=0.01, gradients_per_update=gradients))
    learner, sequence = Learner(spec), itertools.count(1)

    def lr_after(batches, kl):
        for _ in range(batches * gradients):
            MODES["a3c"](learner).on_push(gradient(learner, 0, next(sequence), metrics={"approx_kl": kl}))
        return learner.lr

    assert lr_after(20, 0.001) == lr_after(20, 0.01) == 1
    assert lr_after(20, 0.04) == pytest.approx(1 / 4)  # 4 to the power of -0.05, 20 times
    assert Learner(spec, learner.copy_state()).lr == learner.lr
    assert lr_after(20, 0.005) == pytest.approx(1 / 2)
    assert lr_after(20, 1.0) == pytest.approx(1 / 10)
    learner.change({"target_kl": None})
    assert learner.lr == 1


@pytest.mark.parametrize("mode", MODES)
def test_target_kl_lowers_a_learning_rate_that_is_too_high(mode):
    run = train(small("Pendulum-v1", mode=mode, epochs=4, lr=0.01, target_kl=1e-6, total_steps=2000))
    assert column(run.run_dir, "lr")[-1] == pytest.approx(0.001)


@pytest.mark.parametrize("workers", [1, 64])
@pytest.mark.parametrize("mode", ["a3c", "a2c", "allreduce"])
def test_one_batch_lowers_the_rate_alike_in_every_mode_and_for_any_number_of_workers(mode, workers):
    count = workers if mode == "a3c" else None
    learner = Learner(parts(small(lr=1, target_kl=0.01, mode=mode, gradients_per_update=count))[0])
    server = MODES[mode](learner)
    for worker in [learner.add_worker(WorkerId(index, -1)) for index in range(workers)]:
        server.on_join(worker)
    for worker in range(workers):
        server.on_push(gradient(learner, 0, 1, worker=worker, metrics={"approx_kl": 0.04}))
    assert (learner.state.version, learner.lr) == (1, pytest.approx(4**-0.05))
