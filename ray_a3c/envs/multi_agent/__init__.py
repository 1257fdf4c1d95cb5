"""PettingZoo envs. Only `ids` loads before a run has one."""
