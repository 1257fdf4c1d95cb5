"""Pushes between real actors of one node."""

import dataclasses
import os
import signal

import numpy as np
import pytest
from harness import wait_for

from ray_a3c.runtime.channel import accept, channel_to


class Echo:
    """Keeps all that it is sent, and answers with it."""

    def __init__(self, spoil=None):
        self.pushes, self.spoil, self.accepted = [], spoil, None

    async def accept(self, address):
        self.accepted = accept(self.spoil(address) if self.spoil else address, self.push)
        return self.accepted

    async def push(self, push, version):
        if version == "raise":
            raise ArithmeticError("no good")
        if version == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        self.pushes.append(push)
        return self.pushes

    async def facts(self):
        return self.accepted, sum(os.path.realpath(fd).startswith("/memfd:ray_a3c") for fd in os.scandir("/dev/fd"))


@pytest.fixture
def echo(shared_ray):
    return shared_ray.remote(Echo).options(runtime_env={"env_vars": {"PYTHONPATH": os.path.dirname(__file__)}}).remote


def test_messages_are_values_and_either_side_may_leave(shared_ray, echo):
    actor, arrays = echo(), [np.full(size, size, np.float32) for size in (300_000, 5, 700_000)]
    with channel_to(actor) as send:
        answers = [send(array, 0) for array in arrays]
        assert shared_ray.get(actor.facts.remote()) == (True, 1)
    np.testing.assert_equal(answers, [arrays[:1], arrays[:2], arrays])
    wait_for(lambda: shared_ray.get(actor.facts.remote()) == (True, 0))

    with channel_to(actor) as send:
        with pytest.raises(RuntimeError, match="no good"):
            send(None, "raise")
        with pytest.raises(ConnectionError, match="died"):
            send(None, "die")


def test_paths_that_lead_to_other_files_fall_back_to_ray(shared_ray, echo):
    actor = echo(lambda address: dataclasses.replace(address, inodes=dict.fromkeys(address.inodes, 0)))
    with channel_to(actor) as send:
        assert send(7, 0) == [7]
    assert shared_ray.get(actor.facts.remote()) == (False, 0)
