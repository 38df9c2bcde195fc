"""A figure of an atlas's muscles over time."""

import numpy as np
import xarray as xr
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from tonguearray.cine.movies import evenly
from tonguearray.cine.planes import MOST_LABELS, colour_of
from tonguearray.report.atlas_figures import MOST_POINTS
from tonguearray.report.style import checked, legend, panels, whole_ticks
from tonguearray.schema import require
from tonguearray.schema.muscles import measured

_PERCENTAGES = {
    "muscle_fibre_strain": "strain along the fibres (%)",
    "muscle_volume_change": "volume change (%)",
    "muscle_readable": "tags that can be read (%)",
}


def muscle_motion(atlas: xr.Dataset) -> Figure:
    """Draw each muscle's displacement over time, and its strain if that was measured from tags.

    Parameters
    ----------
    atlas
        An atlas with muscles. Motion is measured from the frame that was labelled.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> atlas = ta.open_store("labelled.zarr")
    >>> ta.report.muscle_motion(atlas).savefig("muscle-motion.pdf")
    """
    atlas = checked(atlas, "atlas")
    require(atlas, "muscle_displacement")
    atlas = atlas.isel(frame=evenly(atlas.sizes["frame"], MOST_POINTS), muscle=slice(MOST_LABELS))
    step, known = atlas["muscle_displacement"].values, measured([*map(str, atlas)])
    courses = {"forward (mm)": -step[..., 1], "up (mm)": step[..., 2], "to the left (mm)": step[..., 0]}
    if "muscle_principal_strain" in known:
        strain = atlas["muscle_principal_strain"].values
        courses |= {"most lengthening strain": strain[..., 0], "most shortening strain": strain[..., -1]}
    courses |= {label: 100 * atlas[name].values for name, label in _PERCENTAGES.items() if name in known}
    colours = [0.8 * np.array(to_rgb(colour_of("muscles", label))) for label in atlas["muscle"].values]
    figure, found = panels(len(courses), columns=3, height=2.5)
    for axes, (label, values) in zip(found, courses.items(), strict=True):
        axes.set_prop_cycle(color=colours, linestyle=np.repeat(["-", "--", ":"], 8)[: len(colours)])
        lines = axes.plot(atlas["frame"], values)
        axes.set(xlabel="frame", ylabel=label)
        whole_ticks(axes)
    for axes in found[1:3]:
        axes.sharey(found[0])
    legend(figure, lines, atlas.get("muscle_name", atlas["muscle"]).values.tolist())
    return figure
