"""The kind that holds motion and strain from tagged MRI."""

from tonguearray.schema.cine import CINE, each_stack
from tonguearray.schema.spec import FRAMES, MATRIX, VOLUME, Variable, index
from tonguearray.schema.speech import INTERVALS

_AS_IN_CINE = ("subject", "frame", *VOLUME, "time", "affine", "extent", "length", "event", "event_time")

TAGGED = {
    **{name: CINE[name] for name in _AS_IN_CINE},
    **INTERVALS,
    **index("tag", "Number of the set of parallel tags"),
    "displacement": Variable(
        (*FRAMES, "component", *VOLUME),
        "float32",
        "LPS step since the first frame. Where strain is NaN, it is filled in from nearby tissue",
        "mm",
    ),
    "strain": Variable(
        (*FRAMES, "component", "along", *VOLUME),
        "float32",
        "Green-Lagrange strain tensor in LPS; NaN where the tags cannot be read",
    ),
    "principal_strain": Variable(
        (*FRAMES, "principal", *VOLUME),
        "float32",
        "Its eigenvalues, most lengthening first: three in a volume, and two in a slice",
    ),
    "volume_change": Variable(
        (*FRAMES, *VOLUME), "float32", "Volume over that in the first frame, less 1; in a slice, area"
    ),
    "readable": Variable(FRAMES, "float64", "Share of the tagged tissue whose tags can still be read"),
    "tag_spacing": Variable(("subject", "tag"), "float64", "Distance from one tag to the next", "mm"),
    "tag_direction": Variable(
        ("subject", "tag", "component"), "float64", "LPS unit vector that crosses the tags"
    ),
    "tag_stack": Variable(("subject", "tag"), "float64", "The input that shows them, from 0"),
    "stack_shift": each_stack("How far the input was moved to meet the first", "mm"),
    "stack_lag": each_stack("Frames by which it is later than the first"),
    "stack_likeness": each_stack("Correlation of its anatomy with the first's; NaN if not compared"),
    "picture": Variable(
        (*FRAMES, "picture_z", "picture_y", "picture_x"),
        "float32",
        "The tags in one slice of the first input, for figures. picture_z has length 1",
    ),
    "picture_affine": Variable(
        ("subject", *MATRIX), "float64", "From (picture_x, picture_y, 0, 1) to LPS", "mm"
    ),
}
