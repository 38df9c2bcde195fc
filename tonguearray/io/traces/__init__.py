"""Contour and fleshpoint files.

`sources` turns paths into files with their options. A module for each format reads one file into `Traces`,
as the file has them. `contours` and `ema` convert units and axes, and `gather` pools them into a dataset.
"""
