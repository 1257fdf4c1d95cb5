"""A3C (Mnih et al. 2016): no worker ever waits for another.

Each worker runs `Hub.work`:

    while not reply.stop:
        reply = send(worker.work(reply))    # a rollout's gradient out, the newest weights back
"""

from ray_a3c.rl.messages import Push, Reply
from ray_a3c.runtime.hub import Hub


class A3C(Hub):
    async def exchange(self, push: Push) -> Reply:
        with self.learner.books.interval.learning():
            self.learner.apply_asynchronously(push)
            return self.reply()
