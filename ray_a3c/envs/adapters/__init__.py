"""The implementations of the env contract for single-agent envs."""
