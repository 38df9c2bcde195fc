"""What every step of an atlas works with.

Start with `intake`, which reads the recordings and follows their motion. `registered` gives each its map
from the reference space, and `groupwise` registers images to their own mean.
"""
