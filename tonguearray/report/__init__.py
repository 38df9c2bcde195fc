"""Figures for notebooks, and the HTML report that holds them.

Start with `page`, which writes the sections that each kind has in `pages`, beside its figures.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
