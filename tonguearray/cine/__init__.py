"""Within one speaker: reconstruction from thick slices, masks and the tongue's surface.

Start with `movies`, through which the other steps read their frames. `segmentation` brings `tracings` to each
recording's template, has `carrying` take them to every frame and `scene` fit them to its edges, and ranks
its `doubts`. `regions`, `gridlines` and `speakers` find each speaker's vocal tract in masks.
`reconstruction` runs the solver in `superres`, and `surface` turns masks into contours. What a step
learns is a dataclass, which `packing` saves for the next.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
