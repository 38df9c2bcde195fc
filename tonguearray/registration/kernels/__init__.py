"""The compiled inner loops. They know nothing of xarray, Dask or millimetres.

Images are float32 ``(z, y, x)`` and fields ``(3, z, y, x)``, with components x, y, z. Most kernels take
stacks of them, with one more axis in front: a small frame takes less time than a call does. An input with
one item serves the whole stack. Hot loops run over
whole flat planes, since a row is too short to fill the vector units, and take float32 constants and unsigned
offsets, since anything else stops LLVM from vectorising them.
"""
