"""The compiled inner loops. They know nothing of xarray, Dask or millimetres.

Images are float32 ``(z, y, x)`` and fields ``(3, z, y, x)``, with components x, y, z. Hot loops run over
whole flat planes, since a row is too short to fill the vector units, and take float32 constants and unsigned
offsets, since anything else stops LLVM from vectorising them.
"""
