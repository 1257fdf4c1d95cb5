"""The modules that a network is built from."""
