"""The level of significance."""

from tonguearray.stats.rotation import ALPHA as ALPHA
