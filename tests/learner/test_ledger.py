from collections import Counter

import numpy as np
import pytest
from harness import COLUMNS, PLAIN_SGD, gradient, parts, small
from hypothesis import given, settings
from hypothesis import strategies as st

from ray_a3c.config.batch import default_gradients_per_update
from ray_a3c.envs.contract import Episode
from ray_a3c.learner.learner import Learner
from ray_a3c.learner.ledger import Ledger
from ray_a3c.messages import Gradient, GradientInfo, RolloutStats, WorkerId
from ray_a3c.models.statistics import Moments, Statistics
from ray_a3c.modes.a3c import A3C

pytestmark = pytest.mark.quick


def sgd_learner(**changes):
    spec, _ = parts(small(**PLAIN_SGD, lr=1, **changes))
    learner = Learner(spec)
    learner.weights.values.zero_()
    return learner, spec


def test_gradients_are_averaged_by_their_samples_and_nan_is_left_out():
    learner, _ = sgd_learner(gradients_per_update=2)
    for sequence, (value, samples) in enumerate([(1, 10), (np.nan, 10), (5, 30)], start=1):
        A3C(learner).on_push(gradient(learner, value, sequence, samples))
    np.testing.assert_array_equal(learner.reply().weights, -4.0)
    assert (learner.ledger["applied"], learner.ledger["nonfinite"], learner.state.version) == (2, 1, 1)


def test_an_episode_counts_once_whatever_becomes_of_its_gradient():
    learner, _ = sgd_learner(max_staleness=0)

    def with_episode(score):
        statistics = (Statistics(returns=Moments(5, np.array(score), np.array(0.0))),)
        return RolloutStats(WorkerId(0, 0), 5, [(5, Episode(score, 5, {}))], statistics)

    twice = gradient(learner, 1, 1, rollout=with_episode(10.0))
    stale = gradient(learner, 1, 2, rollout=with_episode(20.0))
    for push in (twice, twice, stale):
        A3C(learner).on_push(push)
    state = learner.state
    assert learner.ledger.counts() == {
        **dict.fromkeys(COLUMNS, 0),
        "sent": 2,
        "received": 3,
        "applied": 1,
        "stale": 1,
        "duplicate": 1,
    }
    assert (state.episodes, state.env_steps, state.return_mean) == (2, 10, 15)
    assert (state.statistics[0].returns.count, state.statistics[0].returns.mean) == (10, 15)


def test_a_reply_is_a_value_that_later_updates_leave_alone():
    learner, _ = sgd_learner()
    before = learner.reply()
    A3C(learner).on_push(gradient(learner, 1, 1))
    assert not before.weights.any()


DELIVERY = st.tuples(
    st.integers(0, 2),  # worker
    st.integers(0, 1),  # incarnation
    st.integers(1, 6),  # sequence
    st.sampled_from([-2.0, 0.5, 1.0, 3.0, np.nan, np.inf, 1e30]),
    st.integers(1, 40),  # samples
    st.integers(0, 4),  # staleness
    st.booleans(),  # whether the learner is saved and restored first
)


@settings(max_examples=100)
@given(deliveries=st.lists(DELIVERY, min_size=5, max_size=40), per_update=st.integers(1, 3))
def test_any_order_of_gradients_balances_and_equals_a_replay(deliveries, per_update):
    learner, spec = sgd_learner(gradients_per_update=per_update, max_staleness=2)
    weight, version, pending, seen, counts, steps = 0.0, 0, [], set(), Counter(), 0
    for worker, incarnation, sequence, value, samples, staleness, restore in deliveries:
        if restore:
            learner = Learner(spec, learner.copy_state())
        rollout = RolloutStats(WorkerId(worker, incarnation), samples)
        A3C(learner).on_push(
            gradient(learner, value, sequence, samples, worker, incarnation, version - staleness, rollout)
        )

        if (worker, incarnation, sequence) in seen:
            counts["duplicate"] += 1
        else:
            seen.add((worker, incarnation, sequence))
            steps += samples
            if not abs(value) < 1e20:
                counts["nonfinite"] += 1
            elif staleness > 2:
                counts["stale"] += 1
            else:
                pending.append((value, samples))
        if len(pending) == per_update:
            weight -= sum(value * samples for value, samples in pending) / sum(samples for _, samples in pending)
            counts["applied"], version, pending = counts["applied"] + per_update, version + 1, []
        counts["pending"] = len(pending)

        ledger = learner.ledger
        assert [ledger[name] for name in COLUMNS] == [counts[name] for name in COLUMNS]
        assert ledger["received"] == counts.total()
        assert (learner.state.version, learner.state.env_steps) == (version, steps)
        np.testing.assert_allclose(learner.reply().weights, weight, atol=1e-4)


def enter(ledger, worker, sequence):
    """Whether the ledger takes this gradient for a new one."""
    info = GradientInfo(sequence, 0, 1, RolloutStats(worker))
    return ledger.enter(Gradient(np.zeros(1), np.ones(1, bool), (info,)), oldest_version=0) == ("pending", [info])


def test_gradients_lost_on_the_way_show_as_sent_but_not_received():
    ledger = Ledger()
    enter(ledger, WorkerId(0, 0), 1)
    ledger.note_sent(WorkerId(0, 0), 3)
    assert (ledger["sent"], ledger["received"]) == (3, 1)


def test_the_ledger_does_not_grow_with_restarts_and_still_refuses_an_old_repeat():
    ledger = Ledger()
    for _ in range(500):
        assert enter(ledger, ledger.next_id(WorkerId(0, -1)), 1)
    assert len(ledger.to_json()["accounts"]) <= 8
    assert not enter(ledger, WorkerId(0, 3), 1)


@pytest.mark.parametrize(("workers", "count"), [(0, 1), (2, 1), (5, 1), (16, 4), (64, 16)])
def test_gradients_per_update_grows_with_the_workers(workers, count):
    assert default_gradients_per_update(workers) == count
