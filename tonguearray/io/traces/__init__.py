"""Read contour and EMA files.

`sources` turns paths into `parts`, each one subject's frames from one file, and `subjects` names them. A
module for each format reads one file into `Traces`, as the file has them. `contours` and `ema` drop `slips`,
and convert units and axes. `palates` and `recordings` add palates, times, labels and sound, and `gather`
makes the dataset.
"""
