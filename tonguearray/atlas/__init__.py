"""Across speakers: the reference space, timing, the atlas of every frame, its modes, and its uses.

Start with `pipeline`, which runs the stages in `core`, `reference`, `screening`, `timing`, `frames` and
`modes`. `maps` takes points and images between an atlas and its speakers.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
