"""The limit on start-up: `ray.init`, and one actor that imports torch."""

import ray
from protocol import Progress


@ray.remote
class Actor:
    def load(self) -> None:
        import torch  # noqa: F401


ray.init(address="local", include_dashboard=False)
actor = Actor.remote()
ray.get(actor.load.remote())
Progress()(0, 0, None)
