"""Measure and compare speaking tongues in ultrasound, EMA and cine MRI."""

import lazy_loader

__version__ = "0.3.0"

# The names are listed in __init__.pyi and imported on first use: the libraries behind them take seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
