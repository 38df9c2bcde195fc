"""The kind that holds a cohort's movies."""

from functools import partial

from tonguearray.schema.spec import VOXELS, Kind, Variable, index
from tonguearray.schema.speech import AUDIO, INTERVALS

_optional = partial(Variable, required=False)
_MOVIE = ("subject", "frame", "z", "y", "x")

# What `segment` says about its masks. Their measures keep it.
DOUBTS = {
    "traced": _optional(("subject", "frame"), "bool", "Whether `segment` was given the mask"),
    "confidence": _optional(("subject", "frame"), "float32", "From 0 for a doubtful mask to 1 for a traced"),
    "trace_next": _optional(("subject", "frame"), "bool", "Whether the frame is most worth tracing next"),
    "borrowed": _optional(("subject",), "bool", "Whether the masks come from another speaker's tracing"),
}

KINDS = {
    "cine": Kind(
        "Movies of a cohort, each subject on its own grid and padded with NaN.",
        index("subject", "Name of the subject", "text")
        | index("frame", "Frame number")
        | VOXELS
        | INTERVALS
        | AUDIO
        | DOUBTS
        | index("event", "Name of the event", "text", required=False)
        | index("mark", "Name of the marked point", "text", required=False)
        | {
            "image": Variable(_MOVIE, "float", "Intensity; NaN where not measured"),
            "affine": Variable(("subject", "row", "column"), "float64", "From (x, y, z, 1) to LPS", "mm"),
            "time": Variable(("subject", "frame"), "float64", "Time of the frame", "s", coordinate=True),
            "extent": Variable(("subject", "axis"), "int64", "Voxels along z, y and x before padding"),
            "length": Variable(("subject",), "int64", "Frames before padding"),
            "slice_thickness": Variable(("subject",), "float64", "Thickness of the acquired slices", "mm"),
            "mask": _optional(_MOVIE, "uint8", "Traced labels; 0 is background"),
            "tissue": _optional(_MOVIE, "uint8", "Share of tissue in and beside the labels, of 255"),
            "has_mask": _optional(("subject", "frame"), "bool", "Whether the frame is traced"),
            "event_time": _optional(("subject", "event"), "float64", "When it happens", "s"),
            "mark_position": _optional(
                ("subject", "mark", "component"),
                "float64",
                "LPS place of a point that was marked on an atlas",
                "mm",
            ),
            "stack_distortion": _optional(
                ("subject", "stack"), "float64", "RMS correction of a stack in reconstruction", "mm"
            ),
            "stack_lag": _optional(
                ("subject", "stack"), "float64", "Frames by which it is later than the first, on average"
            ),
            "stack_noise": _optional(
                ("subject", "stack"), "float64", "SD of its noise, as a share of tissue's intensity"
            ),
        },
    )
}
