"""Getting the crew that a config asks for. Ray and torch load only if it needs them."""

import contextlib
from collections.abc import Callable, Iterator

from ray_a3c.config import Config
from ray_a3c.runtime.crew import Crew
from ray_a3c.runtime.placement import with_workers


@contextlib.contextmanager
def hire(config: Config, interrupted: Callable[[], bool]) -> Iterator[tuple[Crew, Config]]:
    """The crew, and `config` with its number of workers settled."""
    if config.workers == 0:
        from ray_a3c.runtime.in_process import InProcess

        with contextlib.closing(InProcess(interrupted)) as crew:
            yield crew, config
        return

    from ray_a3c.modes import MODES
    from ray_a3c.runtime.cluster import Cluster
    from ray_a3c.runtime.fleet import Fleet
    from ray_a3c.runtime.session import ray_session

    with ray_session(config.address):
        cluster = Cluster(config.mode)
        config = with_workers(config, cluster.capacity)
        with contextlib.closing(Fleet(config, MODES[config.mode], cluster)) as fleet:
            yield fleet, config
