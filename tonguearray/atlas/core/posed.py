"""Moved to `own_motion`."""

from tonguearray.atlas.core.own_motion import whole_map as whole_map
