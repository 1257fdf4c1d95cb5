"""From the `env` setting to a factory that builds such envs."""
