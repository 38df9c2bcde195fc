"""Whole tongue contours from a few landmarks.

In the order of use: `preparation`, `training`, `adaptation`, `prediction` and `evaluation`. `ema` does
the last steps at once for a speaker of whom there is only EMA. docs/contours.md gives the methods.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
