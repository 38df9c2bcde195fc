"""Draw docs/picture.png, with findings in real ultrasound and simulated MRI, and docs/patient.png.

The ultrasound is from Stefano Coretta's coretta2018itapol (CC BY 4.0), which the picture credits.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib.figure import Figure

import tonguearray as ta
from benchmarks import studies
from tonguearray.cine.planes import planes_of
from tonguearray.grid import Grid
from tonguearray.phantom.demo import FRAMES, SHAPE, SUBJECTS
from tonguearray.report.pages.contrast_curves import draw_difference, draw_tongues
from tonguearray.report.pages.contrast_maps import draw_map
from tonguearray.report.style import COLOURS, GREY

DOCS = Path(__file__).parents[1] / "docs"


def ultrasound(part):
    words = ta.annotations.tokens(studies.knots(), steps=41)
    found = ta.stats.contrast(words, by="place", levels=["coronal", "velar"], within="vowel")
    up = found["difference"].sel(space="y").where(found["p_value"].sel(space="y") <= 0.05)
    peak = {dim: int(n) for dim, n in up.argmax(...).items()}
    where, when = part.subplots(1, 2)
    draw_tongues(where, found.isel(step=peak["step"]))
    for row, name in enumerate(("coronal /t, d/", "velar /k, g/")):
        where.text(0.95, 0.06 + 0.09 * row, name, color=COLOURS[row], ha="right", transform=where.transAxes)
    draw_difference(when, found.isel(point=peak["point"]).sel(space="y"))
    where.set_title("Where: the mean tongues", size=11)
    when.set_title("When: the dorsum's height, with a 95% band", size=11)
    for axes in (where, when):
        axes.spines[["top", "right"]].set_visible(False)
    size, p = float(up.max()), float(found["overall_p"])
    part.suptitle(
        f"Ultrasound: the dorsum is {size:.0f} mm higher in velar stops (p = {p:.1g})", weight="bold"
    )
    part.supxlabel("Ten speakers of Italian. Data: Stefano Coretta, CC BY 4.0", color=GREY, size=9)


def mri(part):
    speakers = [ta.phantom.Speaker(n, frames=12, shape=(80, 80, 1), patient=n >= 8) for n in range(16)]
    cohort = ta.phantom.movies(speakers).assign_coords(group=("subject", ["control"] * 8 + ["patient"] * 8))
    with TemporaryDirectory() as folder:
        found = ta.stats.contrast(ta.atlas.build(cohort, Path(folder, "atlas.zarr")), by="group")
    grid, axes = Grid(found["mean_image"].shape, found["affine"].values), part.subplots()
    draw_map(axes, found, planes_of(grid, found["peak_position"].values)[0])
    axes.set_title("Patients minus controls; red is significant", size=11)
    part.suptitle(f"MRI: a weak tongue tip (p = {float(found['overall_p']):.1g})", weight="bold")
    part.supxlabel("An atlas of 16 simulated speakers", color=GREY, size=9)


def picture():
    figure = Figure(figsize=(12, 4.2), dpi=116, layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(2.2, 1), wspace=0.03)
    ultrasound(left)
    mri(right)
    return figure


def patient():
    """The cine tutorial's figure, of the demo's speakers."""
    normal = ta.phantom.speakers(SUBJECTS, frames=FRAMES, shape=SHAPE)
    stiff = ta.phantom.Speaker(SUBJECTS, FRAMES, SHAPE, patient=True, tip=0)
    with TemporaryDirectory() as folder:
        atlas = ta.atlas.build(ta.phantom.movies(normal), Path(folder, "atlas.zarr"))
        found = ta.atlas.compare(atlas, ta.phantom.movies([stiff]), Path(folder, "comparison.zarr"))
        figure = ta.report.motion_range_maps(found)
    figure.set_dpi(80)
    return figure


def main():
    for draw in (picture, patient):
        path, figure = DOCS / f"{draw.__name__}.png", draw()
        figure.savefig(path, dpi=figure.dpi, pil_kwargs={"optimize": True})
        print(f"Wrote docs/{path.name}: {path.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
