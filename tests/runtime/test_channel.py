"""Pushes between real actors of one node."""

import dataclasses
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, TESTS, Command, wait_for

from ray_a3c.runtime.transport.channel import LARGE_BYTES, accept, channel_to


class Echo:
    """Keeps all that it is sent, and answers with it."""

    def __init__(self, spoil=None):
        self.pushes, self.spoil, self.accepted = [], spoil, None

    async def open_channel(self, address):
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
        return self.accepted, sum(os.path.realpath(fd).startswith("/dev/shm/#") for fd in os.scandir("/dev/fd"))


@pytest.fixture
def echo(shared_ray):
    paths = f"{TESTS}{os.pathsep}{Path(__file__).parent}"
    return shared_ray.remote(Echo).options(runtime_env={"env_vars": {"PYTHONPATH": paths}}).remote


@pytest.mark.parametrize("size", [1000, LARGE_BYTES])
def test_messages_are_values_and_either_side_may_leave(size, shared_ray, echo):
    actor, arrays = echo(), [np.full(size, size, np.float32) for size in (300_000, 5, 700_000)]
    with channel_to(actor, size) as send:
        answers = [send(array, 0) for array in arrays]
        assert shared_ray.get(actor.facts.remote()) == (True, 1)
    np.testing.assert_equal(answers, [arrays[:1], arrays[:2], arrays])
    wait_for(lambda: shared_ray.get(actor.facts.remote()) == (True, 0))

    with channel_to(actor, size) as send:
        with pytest.raises(RuntimeError, match="no good"):
            send(None, "raise")
        with pytest.raises(ConnectionError, match="died"):
            send(None, "die")


def test_paths_that_lead_to_other_files_fall_back_to_ray(shared_ray, echo):
    actor = echo(lambda address: dataclasses.replace(address, inodes=dict.fromkeys(address.inodes, 0)))
    with channel_to(actor, 1000) as send:
        assert send(7, 0) == [7]
    assert shared_ray.get(actor.facts.remote()) == (False, 0)


def test_a_full_dev_shm_falls_back_to_ray(shared_ray, echo):
    actor = echo()
    with channel_to(actor, 2**60) as send:
        assert send(7, 0) == [7]
    assert shared_ray.get(actor.facts.remote()) == (None, 0)


def test_a_python_without_memfd_create_trains():
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import os\nvars(os).pop('memfd_create', None)\n")
    path = os.pathsep.join([str(Path("site").absolute()), str(ROOT)])
    arguments = ["train", "CartPole-v1", "--workers", "1", "--total-steps", "3000", "--max-failures", "0"]
    command = Command(*arguments, environment={"PYTHONPATH": path}).finish()
    assert command.returncode == 0, command.err
