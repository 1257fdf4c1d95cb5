"""The Ray actors, and the driver's handles to them."""
