"""The parts of the algorithm: rollouts, losses, optimisers, the worker and the learner. Nothing here imports Ray."""
