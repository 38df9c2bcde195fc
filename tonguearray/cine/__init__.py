"""Within one speaker: reconstruction from thick slices, masks and the tongue's surface."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
