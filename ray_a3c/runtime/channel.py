"""How a push travels: through shared memory to an actor on the same node, and through Ray to any other.

A Ray call costs more than a small network's whole update. The shared memory has no name and no socket
listens: the actor opens the worker's own descriptors, which the kernel allows only to the same user, and
frees with the last process that holds them.
"""

import asyncio
import contextlib
import os
import pickle
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from io import FileIO
from typing import Any, NamedTuple

import ray

from ray_a3c.rl.messages import Push, Reply
from ray_a3c.runtime.processes import this_node

Send = Callable[[Push, int], Reply]
"""Takes a push, and the version of the weights that the caller has."""

_serving: set[asyncio.Task[None]] = set()  # the event loop itself holds tasks only weakly


@dataclass(frozen=True)
class Address:
    node_id: str
    inodes: dict[str, int]
    """Of the actor's `_End`, by path. In another container, the same path would be some other file."""


class _End(NamedTuple):
    """The two sides write to `memory` in turn, and a byte through a pipe hands the turn over."""

    memory: FileIO
    incoming: FileIO
    outgoing: FileIO

    def write(self, message: object) -> None:
        self.memory.seek(0)
        pickle.dump(message, self.memory, protocol=5)
        self.outgoing.write(b".")

    def read(self) -> Any:
        """A copy, so that a gradient stays a value when the memory is written again."""
        self.memory.seek(0)
        return pickle.load(self.memory)

    def call(self, push: Push, version: int) -> Reply:
        self.write((push, version))
        if not self.incoming.read(1):
            raise ConnectionError("the actor that takes this worker's gradients has died")
        if isinstance(answer := self.read(), Exception):
            raise answer
        return answer


@contextlib.contextmanager
def channel_to(actor: Any) -> Iterator[Send]:
    """The worker's side. `actor` is a hub or a relay."""
    with contextlib.ExitStack() as files:
        end = _connect(actor, files) if sys.platform == "linux" else None
        yield end.call if end else lambda push, version: ray.get(actor.push.remote(push, version))


def accept(address: Address, push: Callable[[Push, int], Awaitable[Reply]]) -> bool:
    """The actor's side: answer with `push` until the worker is gone. False if its memory is out of reach."""
    with contextlib.ExitStack() as files, contextlib.suppress(OSError):
        if address.node_id == this_node() and all(os.stat(path).st_ino == ino for path, ino in address.inodes.items()):
            paths = zip(address.inodes, ("r+", "r", "w"), strict=True)
            end = _End(*(files.enter_context(FileIO(path, mode)) for path, mode in paths))
            task = asyncio.create_task(_serve(end, push, files.pop_all()))
            _serving.add(task)
            task.add_done_callback(_serving.discard)
            return True
    return False


def _connect(actor: Any, files: contextlib.ExitStack) -> _End | None:
    (far_in, near_out), (near_in, far_out) = os.pipe(), os.pipe()
    near = [FileIO(os.memfd_create("ray_a3c"), "r+"), FileIO(near_in, "r"), FileIO(near_out, "w")]
    end = _End(*map(files.enter_context, near))
    with FileIO(far_in, "r"), FileIO(far_out, "w"):  # once these are closed, each side sees the other's death
        descriptors = (end.memory.fileno(), far_in, far_out)
        inodes = {f"/proc/{os.getpid()}/fd/{number}": os.fstat(number).st_ino for number in descriptors}
        return end if ray.get(actor.accept.remote(Address(this_node(), inodes))) else None


async def _serve(end: _End, push: Callable[[Push, int], Awaitable[Reply]], files: contextlib.ExitStack) -> None:
    turns = asyncio.StreamReader()
    with files, contextlib.suppress(BrokenPipeError):
        loop = asyncio.get_running_loop()
        pipe, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(turns), end.incoming)
        files.callback(pipe.close)
        while await turns.read(1):
            answer: Reply | Exception
            try:
                answer = await push(*end.read())
            except Exception as error:
                answer = RuntimeError(f"its push failed: {error!r}\n{traceback.format_exc()}")
            end.write(answer)
