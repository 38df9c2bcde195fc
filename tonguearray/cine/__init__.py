"""Within one speaker: reconstruction from thick slices, masks and the tongue's surface.

Start with `movies`, through which the other steps read their frames. `segmentation` runs `tracking` on each
run of frames, which carries labels (`matching`, `fusion`) and fits them to the image (`scene`, `edges`).
`reconstruction` runs the solver in `superres`, and `surface` turns masks into contours.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
