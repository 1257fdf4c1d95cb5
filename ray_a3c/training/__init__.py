"""Training as users call it, and the driver that ties a runner to a run folder."""
