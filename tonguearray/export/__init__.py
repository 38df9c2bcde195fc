"""Stores as files for other programs: images, warps, meshes, animations, tables and sound.

Start with `files`, which plans and writes an export.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
