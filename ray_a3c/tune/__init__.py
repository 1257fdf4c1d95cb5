"""Searches with Ray Tune. `A3CTrainable` loads on first use, so that a bad search file need not wait for Ray."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
