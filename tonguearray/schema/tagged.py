"""The kind that holds motion and strain from tagged MRI."""

from functools import partial

from tonguearray.schema import cine
from tonguearray.schema.spec import Kind, Variable, index
from tonguearray.schema.speech import INTERVALS

_EACH = ("subject", "frame")
_VOLUME = ("z", "y", "x")
_AS_IN_CINE = ("subject", "frame", *_VOLUME, "time", "affine", "extent", "length", "event", "event_time")
_each_stack = partial(Variable, ("subject", "stack"), "float64", required=False)

KINDS = {
    "tagged": Kind(
        "Motion and strain of the tissue that lies at each voxel in the first frame. Each subject has its "
        "own grid, with about three voxels to a tag, and is padded with NaN.",
        {name: cine.KINDS["cine"].variables[name] for name in _AS_IN_CINE}
        | INTERVALS
        | index("tag", "Number of the set of parallel tags")
        | {
            "displacement": Variable(
                (*_EACH, "component", *_VOLUME),
                "float32",
                "LPS step since the first frame. Where strain is NaN, it is filled in from nearby tissue",
                "mm",
            ),
            "strain": Variable(
                (*_EACH, "component", "along", *_VOLUME),
                "float32",
                "Green-Lagrange strain tensor in LPS; NaN where the tags cannot be read",
            ),
            "principal_strain": Variable(
                (*_EACH, "principal", *_VOLUME),
                "float32",
                "Its eigenvalues, most lengthening first: three in a volume, and two in a slice",
            ),
            "volume_change": Variable(
                (*_EACH, *_VOLUME), "float32", "Volume over that in the first frame, less 1; in a slice, area"
            ),
            "readable": Variable(_EACH, "float64", "Share of the tagged tissue whose tags can still be read"),
            "tag_spacing": Variable(("subject", "tag"), "float64", "Distance from one tag to the next", "mm"),
            "tag_direction": Variable(
                ("subject", "tag", "component"), "float64", "LPS unit vector that crosses the tags"
            ),
            "tag_stack": Variable(("subject", "tag"), "float64", "The input that shows them, from 0"),
            "stack_shift": _each_stack("How far the input was moved to meet the first", "mm"),
            "stack_lag": _each_stack("Frames by which it is later than the first"),
            "stack_likeness": _each_stack("Correlation of its anatomy with the first's; NaN if not compared"),
            "picture": Variable(
                (*_EACH, "picture_z", "picture_y", "picture_x"),
                "float32",
                "The tags in one slice of the first input, for figures. picture_z has length 1",
            ),
            "picture_affine": Variable(
                ("subject", "row", "column"), "float64", "From (picture_x, picture_y, 0, 1) to LPS", "mm"
            ),
        },
    )
}
