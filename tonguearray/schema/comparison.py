"""The norms that an atlas keeps for comparing speakers, and the kind that holds a comparison."""

from functools import partial

from tonguearray.schema.atlas import ATLAS
from tonguearray.schema.muscles import MUSCLES, OWN_MUSCLES
from tonguearray.schema.spec import FRAMES, VOLUME, Variable, index, optional

CELLS = ("cell_z", "cell_y", "cell_x")
_own_map = partial(optional, ("subject", *VOLUME), "float32", run="subject")
_mean_and_sd = partial(optional, ("moment",), "float64")

NORMS = {
    "normal_motion": optional(
        ("frame", "pattern", "component", *CELLS),
        "float32",
        "The speakers' mean departure from the atlas's motion, then its leading patterns at one SD",
        "mm",
    ),
    "normal_variance": optional(
        ("frame", *CELLS), "float32", "What the patterns leave; NaN where nothing moves", "mm2"
    ),
    "normal_speakers": optional((), "int64", "Number of speakers behind the norms"),
    "normal_peak": _mean_and_sd("Mean and SD of left-out speakers' log peak deviation"),
    "normal_range": optional(("moment", *CELLS), "float32", "Mean and SD of the log of their range in mm"),
    "normal_tested": optional(CELLS, "bool", "Where too small a range counts towards the p-value"),
    "normal_deficit": _mean_and_sd("Mean and SD of left-out speakers' largest shortfall"),
    "normal_overall_sd": optional((), "float64", "SD of the log of the speakers' overall range"),
    "normal_similarity": optional(("stage",), "float64", "The speakers' median likeness, and similarity"),
    "mean_event_frame": optional(("event",), "float64", "Atlas frame on which the event falls on average"),
}

_KEPT = (
    *("z", "y", "x", "frame", "time", "mode", "event", "affine", "node_affine", "reference_image", "image"),
    *("mask", "has_mask", "reference_displacement", "to_scanner", "scanner_affine", "scanner_shape"),
    *("intensity_range", "reference_similarity", "reference_likeness", "source_frame", "displacement"),
    *("similarity", "scores", "event_frame", "event_source_frame", "source_time", "head_motion"),
    *("head_movement", "moving", "mean_motion"),
    *("mode_reliability", "own_frame_number", "artefact", "probe_position", "probe_value"),
)
COMPARISON = {
    **index("subject", "Name of the new speaker", "text"),
    **{name: ATLAS[name] for name in _KEPT},
    **MUSCLES,
    **OWN_MUSCLES,
    "normal_speakers": NORMS["normal_speakers"],
    "placed": Variable(("subject",), "bool", "Whether it could be aligned. If not, its results are NaN"),
    "exclusion": optional(("subject",), "text", "Why it has no p-value; empty if it is tested"),
    "deviation": optional(
        (*FRAMES, *VOLUME), "float32", "Departure from normal motion, in the normal speakers' SD"
    ),
    "overall_deviation": _own_map("Its root mean square over frames"),
    "peak_deviation": Variable(("subject",), "float64", "The largest overall deviation"),
    "peak_position": Variable(("subject", "component"), "float64", "Where that is, in the atlas's LPS", "mm"),
    "peak_frame": Variable(("subject",), "float64", "The frame in which that place deviates most"),
    "motion_range": _own_map("Range of motion as a share of normal"),
    "motion_deviation": _own_map("The same in SD; negative is too little"),
    "overall_range": optional(("subject",), "float64", "That share over all the articulators"),
    "least_range": optional(("subject",), "float64", "That share where it falls most clearly short"),
    "least_range_position": optional(
        ("subject", "component"), "float64", "Where that is, in the atlas's LPS", "mm"
    ),
    "pattern_p": optional(("subject",), "float64", "Corrected p-value of the peak deviation"),
    "range_p": optional(("subject",), "float64", "Corrected p-value of too little motion"),
    "p_value": Variable(("subject",), "float64", "Chance that a normal speaker strays as far in any way"),
    "threshold": Variable((), "float64", "The overall deviation above which p_value is under 0.05"),
    "left_out_peak": optional(("normal",), "float64", "peak_deviation of the atlas's speakers, sorted"),
    "shortfall": optional(("subject",), "float64", "The largest local shortfall of range, in SD"),
    "shortfall_threshold": optional((), "float64", "The shortfall above which range_p is under 0.05"),
    "overall_range_threshold": optional((), "float64", "The overall range below which it is too"),
    "left_out_shortfall": optional(("normal",), "float64", "shortfall of the atlas's speakers, sorted"),
    "left_out_overall_range": optional(("normal",), "float64", "Their overall_range, sorted"),
}
