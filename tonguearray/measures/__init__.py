"""The numbers that speech papers report: tongue shape, kinematics, gestures and the vocal tract.

Start with `pipeline`, which hands contours to `shape`, EMA to `kinematics` and MRI masks to `tract`.
`gaps` serves `tract`, and `brightness` needs no masks. `movements` finds each token's gesture, with
`landmarks`, and `lags` times neighbouring gestures.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
