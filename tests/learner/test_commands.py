"""A call to the envs is sent once, and settled by the learner."""

import pytest

from ray_a3c.learner.commands import CommandLog
from ray_a3c.messages import WorkerId

pytestmark = pytest.mark.quick

FIRST, SECOND = WorkerId(0, 0), WorkerId(1, 0)


def calls(log):
    return [(call.name, call.arguments, call.awaiting_result) for call in log.current.calls]


def test_a_call_that_all_workers_made_replaces_the_earlier_one_and_is_not_sent_again():
    log = CommandLog({"level": (1,), "speed": (5,)})
    log.call_envs("level", (2,))
    sent = log.current
    log.answer(FIRST, sent.calls[-1].number, None)
    assert log.take_result({FIRST, SECOND}) is None
    log.answer(SECOND, sent.calls[-1].number, None)
    assert log.take_result({FIRST, SECOND}).error is None
    assert (calls(log), log.current.version) == ([("speed", (5,), False), ("level", (2,), False)], sent.version)


def test_a_call_that_fails_is_taken_back_at_once_and_the_earlier_one_is_made_again():
    log = CommandLog({"level": (1,)})
    log.call_envs("level", (2,))
    sent, error = log.current, ValueError()
    log.answer(FIRST, sent.calls[-1].number, error)
    assert log.take_result({FIRST, SECOND}).error is error
    assert calls(log) == [("level", (1,), False)]
    assert log.current.calls[0].number not in [call.number for call in sent.calls]

    log.call_envs("level", (3,))
    log.answer(SECOND, sent.calls[-1].number, error)  # it is late
    assert log.take_result({SECOND}) is None
