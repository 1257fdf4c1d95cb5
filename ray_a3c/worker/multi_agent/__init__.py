"""Learning in multi-agent envs, and self-play."""
