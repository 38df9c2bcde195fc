"""Stores as files for other programs: images, warps, meshes, animations and tables."""

from tonguearray.export.files import write_files as write_files
from tonguearray.export.meshes import surface as surface
from tonguearray.export.tables import tables as tables
