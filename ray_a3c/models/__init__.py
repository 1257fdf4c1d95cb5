"""The network and its parts. Only `moments` is free of torch."""
