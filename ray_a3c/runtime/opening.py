"""Opening the runner that the settings ask for."""

import contextlib
from collections.abc import Callable, Iterator

from ray_a3c.config import Config
from ray_a3c.runtime.runner import Runner


@contextlib.contextmanager
def open_runner(config: Config, interrupted: Callable[[], bool]) -> Iterator[Runner]:
    """Ray and torch are imported only if this runner needs them."""
    if config.workers == 0:
        from ray_a3c.runtime.serial import SerialRunner

        with contextlib.closing(SerialRunner(config, interrupted)) as serial:
            yield serial
        return

    from ray_a3c.runtime.cluster.placement import Cluster
    from ray_a3c.runtime.cluster.session import ray_session
    from ray_a3c.runtime.ray_runner import RayRunner

    with (
        ray_session(config.address),
        contextlib.closing(RayRunner(config, Cluster(config.mode, interrupted))) as runner,
    ):
        yield runner
