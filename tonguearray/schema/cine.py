"""The kind that holds a cohort's movies."""

from functools import partial

from tonguearray.schema.spec import FRAMES, SUBJECT, VOLUME, VOXELS, Variable, index, optional
from tonguearray.schema.speech import AUDIO, INTERVALS

_MOVIE = (*FRAMES, *VOLUME)
each_stack = partial(optional, ("subject", "stack"), "float64")

# What `segment` says about its masks. Their measures keep it.
DOUBTS = {
    "traced": optional(FRAMES, "bool", "Whether `segment` was given the mask"),
    "confidence": optional(FRAMES, "float32", "From 0 for a doubtful mask to 1 for a traced"),
    "trace_next": optional(FRAMES, "bool", "Whether the frame is most worth tracing next"),
    "borrowed": optional(("subject",), "bool", "Whether the masks come from another speaker's tracing"),
}

CINE = {
    **SUBJECT,
    **index("frame", "Frame number"),
    **VOXELS,
    **INTERVALS,
    **AUDIO,
    **DOUBTS,
    **index("event", "Name of the event", "text", required=False),
    **index("mark", "Name of the marked point", "text", required=False),
    "image": Variable(_MOVIE, "float", "Intensity; NaN where not measured"),
    "affine": Variable(("subject", "row", "column"), "float64", "From (x, y, z, 1) to LPS", "mm"),
    "time": Variable(FRAMES, "float64", "Time of the frame", "s", coordinate=True),
    "extent": Variable(("subject", "axis"), "int64", "Voxels along z, y and x before padding"),
    "length": Variable(("subject",), "int64", "Frames before padding"),
    "slice_thickness": Variable(("subject",), "float64", "Thickness of the acquired slices", "mm"),
    "mask": optional(_MOVIE, "uint8", "Traced labels; 0 is background"),
    "tissue": optional(_MOVIE, "uint8", "Share of tissue in and beside the labels, of 255"),
    "has_mask": optional(FRAMES, "bool", "Whether the frame is traced"),
    "event_time": optional(("subject", "event"), "float64", "When it happens", "s"),
    "mark_position": optional(
        ("subject", "mark", "component"), "float64", "LPS place of a point that was marked on an atlas", "mm"
    ),
    "stack_distortion": each_stack("RMS correction of a stack in reconstruction", "mm"),
    "stack_lag": each_stack("Frames by which it is later than the first, on average"),
    "stack_noise": each_stack("SD of its noise, as a share of tissue's intensity"),
}
