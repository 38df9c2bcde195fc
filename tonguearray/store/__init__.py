"""Sealed, checksummed Zarr stores: a store is whole or it is absent.

Users call `summary`, `verify`, `select`, `copy` and `merge`. The steps write through `staging`, and
record what they were made from with `fingerprint` and `provenance`.
"""

import lazy_loader

# Lazy, so that describing a store does not wait for xarray and Dask.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
