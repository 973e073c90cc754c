"""Stochastic bilevel optimization, its stability and its generalization.

`__init__.pyi` lists the public API, for type checkers and for this file alike. Each name is
imported on first use, so that the commands start without PyTorch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
