"""The reference model that comes with the package. ``benchmarks/contours_reference.py`` trains it."""

from pathlib import Path

import xarray as xr

from tonguearray.store import open_store

PATH = Path(__file__).with_name("reference.zip")


def reference_model() -> xr.Dataset:
    """Return the built-in model of an average tongue, from the tip to the vallecula, to ``adapt``.

    It was trained on Stefano Coretta's ultrasound of 10 speakers of Italian (CC BY 4.0), so please credit
    Coretta. They said only the vowels /a o u/ and the consonants /p b t d k g/. Expect larger errors for
    front vowels, sibilants and liquids.

    Returns
    -------
    xarray.Dataset
        A ``contour-model`` of 24 points. Its attributes ``credit`` and ``limits`` repeat the above.

    Examples
    --------
    >>> ta.contours.reference_model().mean_contour.shape
    (24, 2)
    """
    return open_store(PATH, kind="contour-model").compute(scheduler="synchronous")
