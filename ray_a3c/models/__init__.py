"""The network and its parts. `spec`, `images`, `moments` and `value_units` are free of torch."""
