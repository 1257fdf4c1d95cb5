"""The driver's line to one hub actor."""

from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from ray_a3c.config import Config
from ray_a3c.errors import TrainingError
from ray_a3c.runtime.actors import ANY_CONCURRENCY, describe, kill, own_error, waiting_for_a_place
from ray_a3c.runtime.cluster import Cluster
from ray_a3c.runtime.crew import POLL_SECONDS, LearnerLost
from ray_a3c.runtime.hub import Hub
from ray_a3c.runtime.processes import Home, Process

SILENCE_SECONDS = 60.0
START_SECONDS = 600.0


class HubHandle:
    def __init__(self, config: Config, mode: type[Hub], cluster: Cluster, home: Home) -> None:
        options = {"max_concurrency": ANY_CONCURRENCY, "enable_task_events": False, **cluster.learner_options(config)}
        actor_class: Any = ray.remote(mode)
        self.actor = actor_class.options(**options).remote()
        self.process: Process | None = None
        self.loss: LearnerLost | None = None
        self._cluster = cluster
        self._placed, self._loaded = self.actor.settle.remote(home), self.actor.load.remote()

    def wait_until_ready(self) -> None:
        for _ in waiting_for_a_place("the learner", self._cluster):
            if ray.wait([self._placed], timeout=POLL_SECONDS)[0]:
                break
        self.process = self._get(self._placed, SILENCE_SECONDS)
        self._get(self._loaded, START_SECONDS)

    def ask(self, method: str, *arguments: Any, patience: float = SILENCE_SECONDS) -> Any:
        if self.loss is not None:
            raise self.loss
        return self._get(getattr(self.actor, method).remote(*arguments), patience)

    def _get(self, call: Any, patience: float) -> Any:
        try:
            return ray.get(call, timeout=patience)
        except GetTimeoutError:
            self.loss = LearnerLost(f"it gave no answer for {patience:g} s")
        except RayTaskError as error:
            if not isinstance(error.cause, LearnerLost):
                raise own_error(error) or TrainingError(f"the learner failed: {describe(error)}") from None
            self.loss = error.cause
        except RayError:
            self.loss = LearnerLost("its process died")
        kill([(self.actor, self.process)])
        self.process = None
        raise self.loss
