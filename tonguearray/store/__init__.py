"""Sealed, checksummed Zarr stores: a store is whole or it is absent."""

import lazy_loader

# Lazy, so that describing a store does not wait for xarray and Dask.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
