"""Read contour and EMA files.

`sources` turns paths into files with their options. A module for each format reads one file into `Traces`,
as the file has them. `contours` and `ema` drop `slips`, convert units and axes, and put the frames aside as
`parts`. `palates` and `recordings` add palates, times, labels and sound, and `gather` makes the dataset.
"""
