"""The running statistics."""

import numpy as np
import pytest

from ray_a3c.models.statistics import Moments, Statistics, winsorized

pytestmark = pytest.mark.quick


def test_outliers_are_clipped_but_a_rare_flag_and_a_change_of_scale_are_not():
    ordinary = np.tile([[-1.0, 0.0], [1.0, 0.0]], (50, 1))
    assert winsorized(np.vstack([ordinary, [[1e6, 1]]]), None).max(axis=0).tolist() == [1 + 5 * 2, 1]
    assert winsorized(1000 * ordinary, Moments.of(ordinary)).max() == 1000


def test_statistics_add_up_field_by_field_and_leave_out_what_is_not_finite():
    def moments(*samples):
        return Moments.of(np.array(samples, float))

    first = Statistics({0: moments(1, 3)}, returns=moments(1), termination_seen=True)
    second = Statistics(
        {0: moments(5, 7), 1: moments(np.nan)}, returns=moments(np.nan), advantages=moments(*[2] * 3000)
    )
    total = first + second
    assert total.observations == {0: Moments(4, 4, 5)}
    assert (total.returns, total.termination_seen, total.reward_variation_seen) == (first.returns, True, False)
    assert (total.advantages.count, total.forget_old_samples().advantages.count) == (3000, 1024)
