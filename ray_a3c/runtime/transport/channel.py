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
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from io import FileIO
from typing import Any, NamedTuple

import ray
from ray.actor import ActorProxy

from ray_a3c.messages import Push, Reply, Versions
from ray_a3c.runtime.cluster.processes import this_node
from ray_a3c.shared_memory import SharedFile, descriptor_path

Send = Callable[[Push, Versions], Reply]
Handler = Callable[[Push, Versions], Awaitable[Reply]]
METADATA_BYTES = 2**18
LARGE_BYTES = 2**20
"""From this size on, a copy costs more than handing it to a thread."""

_serving: set[asyncio.Task[None]] = set()  # the event loop itself holds tasks only weakly


@dataclass(frozen=True)
class Address:
    node_id: str
    inodes: dict[str, int]
    """The inodes of the actor's three files, by path. In another container, the same path would be some other file."""


class _End(NamedTuple):
    """One end of a channel. The two ends write to `memory` in turn, and a byte through a pipe hands the turn over."""

    memory: FileIO
    incoming: FileIO
    outgoing: FileIO

    def write(self, message: object) -> None:
        self.memory.seek(0)
        pickle.dump(message, self.memory, protocol=5)
        self.outgoing.write(b".")

    def read(self) -> Any:
        """Read a copy of the message, so that a gradient stays a value when the memory is written again."""
        self.memory.seek(0)
        return pickle.load(self.memory)

    def call(self, push: Push, known: Versions) -> Reply:
        self.write((push, known))
        if not self.incoming.read(1):
            raise ConnectionError("the actor that takes this worker's gradients has died")
        if isinstance(answer := self.read(), Exception):
            raise answer
        return answer


@contextlib.contextmanager
def channel_to(actor: "ActorProxy[Any]", size: int) -> Iterator[Send]:
    """Open the worker's side. It reserves memory for messages of about `size` bytes, and uses Ray if there is none."""
    with contextlib.ExitStack() as files:
        end = _connect(actor, size, files) if sys.platform == "linux" else None
        yield end.call if end else lambda push, known: ray.get(actor.push.remote(push, known))


def accept(address: Address, push: Handler) -> bool:
    """Answer a worker with `push` until it is gone. Return False if its memory is out of reach."""
    with contextlib.ExitStack() as files, contextlib.suppress(OSError):
        if address.node_id == this_node() and all(os.stat(path).st_ino == ino for path, ino in address.inodes.items()):
            paths = zip(address.inodes, ("r+", "r", "w"), strict=True)
            end = _End(*(files.enter_context(FileIO(path, mode)) for path, mode in paths))
            if os.fstat(end.memory.fileno()).st_size >= LARGE_BYTES:
                arguments = end, push, files.pop_all(), asyncio.get_running_loop()
                threading.Thread(target=_serve_in_thread, args=arguments, daemon=True).start()
            else:
                task = asyncio.create_task(_serve(end, push, files.pop_all()))
                _serving.add(task)
                task.add_done_callback(_serving.discard)
            return True
    return False


def _connect(actor: "ActorProxy[Any]", size: int, files: contextlib.ExitStack) -> _End | None:
    try:
        memory = SharedFile.create(size + METADATA_BYTES)
    except OSError:
        return None
    far_in, near_out = os.pipe()
    near_in, far_out = os.pipe()
    near = [memory, FileIO(near_in, "r"), FileIO(near_out, "w")]
    end = _End(*map(files.enter_context, near))
    with FileIO(far_in, "r"), FileIO(far_out, "w"):  # once these are closed, each side sees the other's death
        descriptors = (end.memory.fileno(), far_in, far_out)
        inodes = {descriptor_path(number): os.fstat(number).st_ino for number in descriptors}
        return end if ray.get(actor.open_channel.remote(Address(this_node(), inodes))) else None


async def _serve(end: _End, push: Handler, files: contextlib.ExitStack) -> None:
    turns = asyncio.StreamReader()
    with files, contextlib.suppress(BrokenPipeError):
        loop = asyncio.get_running_loop()
        pipe, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(turns), end.incoming)
        files.callback(pipe.close)
        while await turns.read(1):
            end.write(await _answer(push, end.read()))


def _serve_in_thread(end: _End, push: Handler, files: contextlib.ExitStack, loop: asyncio.AbstractEventLoop) -> None:
    """Copy large messages in and out beside the event loop, which meanwhile goes on updating."""
    with files, contextlib.suppress(BrokenPipeError):
        while end.incoming.read(1):
            end.write(asyncio.run_coroutine_threadsafe(_answer(push, end.read()), loop).result())


async def _answer(push: Handler, message: tuple[Push, Versions]) -> Reply | Exception:
    try:
        return await push(*message)
    except Exception as error:
        return RuntimeError(f"its push failed: {error!r}\n{traceback.format_exc()}")
