"""Sealed, checksummed Zarr stores: a store is whole or it is absent."""

from tonguearray.store.identity import fingerprint, provenance
from tonguearray.store.reading import open_store
from tonguearray.store.stage import Stage, staging, write_store

__all__ = ["Stage", "fingerprint", "open_store", "provenance", "staging", "write_store"]
