"""The env contract and its adapters. Nothing here imports Ray, and torch loads only once envs are built."""
