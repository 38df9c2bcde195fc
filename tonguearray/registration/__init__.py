"""Affine and symmetric diffeomorphic registration, and the maps that they find."""

from tonguearray.registration.pair import register
from tonguearray.registration.transform import Transform, read_transform

__all__ = ["Transform", "read_transform", "register"]
