"""The env contract and its adapters. Nothing here imports torch or Ray."""
