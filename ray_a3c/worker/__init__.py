"""The worker: it collects rollouts and computes their gradients. Nothing here imports Ray."""
