"""What was said in the recordings, as something to select and compare by.

Start with `sampling`, whose `tokens` takes the data at moments of each token. `selection` finds the tokens
among the intervals of `tiers`, and `cutting` makes recordings of them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
