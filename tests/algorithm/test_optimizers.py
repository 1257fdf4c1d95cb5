import numpy as np
import pytest
import torch
from harness import small

from ray_a3c.algorithm.optimizers import Optimizer, learning_rate, orthogonalize
from ray_a3c.models.flat import ParameterSlice

pytestmark = pytest.mark.quick

SLICES = [
    ParameterSlice("matrix", slice(0, 48), (8, 6), True),
    ParameterSlice("its twin", slice(48, 96), (8, 6), True),
    ParameterSlice("bias", slice(96, 98), (2,), False),
    ParameterSlice("its neighbour", slice(98, 100), (2,), False),
]


def newton_schulz(matrix):
    result = matrix.double() / matrix.norm()
    for _ in range(5):
        gram = result @ result.T
        result = 3.4445 * result + (-4.7750 * gram + 2.0315 * gram @ gram) @ result
    return result.float()


def test_rmsprop_has_epsilon_inside_the_root():
    weights = torch.zeros(1)
    config = small(optimizer="rmsprop", optimizer_epsilon=0.1, max_grad_norm=None)
    Optimizer(config, [ParameterSlice("w", slice(0, 1), (1,), False)], weights).step(
        torch.tensor([0.1]), np.ones(1, bool), 1
    )
    assert weights.item() == pytest.approx(-0.316, abs=1e-3)


@pytest.mark.parametrize(("settings", "kept"), [({"muon_weight_decay": 0.4}, 0.96), ({"muon_weight_decay": 1}, 0.9)])
def test_muon_shrinks_a_matrix_by_its_weight_decay_times_lr(settings, kept):
    weights = torch.ones(4)
    optimizer = Optimizer(small(**settings), [ParameterSlice("w", slice(0, 4), (2, 2), True)], weights)
    optimizer.step(torch.zeros(4), np.ones(1, bool), 0.1)
    assert weights.tolist() == pytest.approx([kept] * 4)


@pytest.mark.parametrize(
    ("name", "peers", "tolerance"),
    [
        ("sgd", lambda w: [torch.optim.SGD(w, 0.01)], 1e-6),
        ("adam", lambda w: [torch.optim.Adam(w, 0.01, eps=1e-5)], 1e-6),
        (
            "muon",
            lambda w: [
                torch.optim.Muon(w[:2], 0.05, weight_decay=0.08, momentum=0.8),
                torch.optim.Adam(w[2:], 0.01, eps=1e-5),
            ],
            5e-3,  # torch's Muon works in bfloat16
        ),
    ],
)
def test_steps_equal_torchs_with_clipping_and_untouched_parameters(name, peers, tolerance):
    torch.manual_seed(0)
    weights = torch.randn(100)
    theirs = [where.view(weights).clone().requires_grad_() for where in SLICES]
    config = small(optimizer=name, max_grad_norm=3, muon_lr_ratio=5, muon_weight_decay=0.4)
    ours, others = Optimizer(config, SLICES, weights), peers(theirs)
    for touched in ([1, 1, 1, 1], [1, 0, 0, 1], [0, 1, 1, 1], [1, 1, 1, 1], [0, 0, 0, 0], [1, 1, 1, 0]):
        flat = torch.randn(100)
        for where, parameter, used in zip(SLICES, theirs, touched, strict=True):
            flat[where.span] *= used
            parameter.grad = where.view(flat).clone() if used else None
        torch.nn.utils.clip_grad_norm_(theirs, 3)
        for other in others:
            other.step()
        ours.step(flat, np.array(touched, bool), 0.01)
    torch.testing.assert_close(weights, torch.cat([part.detach().ravel() for part in theirs]), atol=tolerance, rtol=0)


@pytest.mark.parametrize("shape", [(16, 64), (64, 4), (32, 32)])
@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-3), (True, 0.1)])
def test_iterating_on_the_gram_matrix_is_newton_schulz(shape, bfloat16, tolerance):
    matrices = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0)) * torch.tensor([[[1]], [[100]]])
    expected = torch.stack([newton_schulz(matrix) for matrix in matrices])
    assert (orthogonalize(matrices, bfloat16) - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("scale", [0, 1e-20, 1, 1e15])
def test_muon_stays_bounded_on_a_gradient_of_rank_one(bfloat16, scale):
    torch.manual_seed(0)
    assert torch.linalg.matrix_norm(orthogonalize(torch.randn(1, 64, 1) * torch.randn(300) * scale, bfloat16), 2) < 2


@pytest.mark.parametrize(
    ("settings", "steps", "lr"),
    [
        ({"lr_schedule": "constant"}, 900, 1.0),
        ({"lr_schedule": "linear"}, 250, 0.75),
        ({"lr_schedule": "linear"}, 1100, 0.0),
        ({"lr_schedule": "cosine"}, 250, 0.5 + 0.5**1.5),
        ({"lr_schedule": "linear", "lr_decay_steps": 100, "lr_final_fraction": 0.1}, 50, 0.55),
        ({"lr_schedule": "linear", "lr_decay_steps": 100, "lr_final_fraction": 0.1}, 500, 0.1),
    ],
)
def test_schedules(settings, steps, lr):
    assert learning_rate(small(lr=1, total_steps=1000, **settings), steps) == pytest.approx(lr)
