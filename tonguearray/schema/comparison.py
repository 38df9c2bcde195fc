"""The norms that an atlas keeps for comparing speakers, and the kind that holds a comparison."""

from dataclasses import replace
from functools import partial

from tonguearray.schema import atlas
from tonguearray.schema.muscles import MUSCLES, OWN_MUSCLES
from tonguearray.schema.spec import Kind, Variable, index

CELLS = ("cell_z", "cell_y", "cell_x")
_VOLUME = ("z", "y", "x")
_EACH = ("subject", "frame")
_optional = partial(Variable, required=False)

NORMS = {
    "normal_motion": _optional(
        ("frame", "pattern", "component", *CELLS),
        "float32",
        "The speakers' mean departure from the atlas's motion, then its leading patterns at one SD",
        "mm",
    ),
    "normal_variance": _optional(
        ("frame", *CELLS), "float32", "What the patterns leave; NaN where nothing moves", "mm2"
    ),
    "normal_speakers": _optional((), "int64", "Number of speakers behind the norms"),
    "normal_peak": _optional(("moment",), "float64", "Mean and SD of left-out speakers' log peak deviation"),
    "normal_range": _optional(("moment", *CELLS), "float32", "Mean and SD of the log of their range in mm"),
    "normal_tested": _optional(CELLS, "bool", "Where too small a range counts towards the p-value"),
    "normal_deficit": _optional(
        ("moment",), "float64", "Mean and SD of left-out speakers' largest shortfall"
    ),
    "normal_overall_sd": _optional((), "float64", "SD of the log of the speakers' overall range"),
    "normal_similarity": _optional(("stage",), "float64", "The speakers' median likeness, and similarity"),
    "mean_event_frame": _optional(("event",), "float64", "Atlas frame on which the event falls on average"),
}

_ATLAS = atlas.KINDS["atlas"]
_KEPT = (
    *("z", "y", "x", "frame", "time", "mode", "event", "affine", "node_affine", "reference_image", "image"),
    *("mask", "has_mask", "reference_displacement", "to_scanner", "scanner_affine", "scanner_shape"),
    *("intensity_range", "reference_similarity", "reference_likeness", "source_frame", "displacement"),
    *("similarity", "scores", "event_frame", "event_source_frame", "source_time", "head_motion"),
    *("head_movement", "moving", "mean_motion"),
    *("mode_reliability", "own_frame_number", "artefact", "probe_position", "probe_value"),
)
_COMPARISON = (
    index("subject", "Name of the new speaker", "text")
    | {name: _ATLAS.variables[name] for name in _KEPT}
    | MUSCLES
    | OWN_MUSCLES
    | {"normal_speakers": NORMS["normal_speakers"]}
    | {
        "placed": Variable(("subject",), "bool", "Whether it could be aligned. If not, its results are NaN"),
        "exclusion": _optional(("subject",), "text", "Why it has no p-value; empty if it is tested"),
        "deviation": _optional(
            (*_EACH, *_VOLUME), "float32", "Departure from normal motion, in the normal speakers' SD"
        ),
        "overall_deviation": _optional(
            ("subject", *_VOLUME), "float32", "Its root mean square over frames", run="subject"
        ),
        "peak_deviation": Variable(("subject",), "float64", "The largest overall deviation"),
        "peak_position": Variable(
            ("subject", "component"), "float64", "Where that is, in the atlas's LPS", "mm"
        ),
        "peak_frame": Variable(("subject",), "float64", "The frame in which that place deviates most"),
        "motion_range": _optional(
            ("subject", *_VOLUME), "float32", "Range of motion as a share of normal", run="subject"
        ),
        "motion_deviation": _optional(
            ("subject", *_VOLUME), "float32", "The same in SD; negative is too little", run="subject"
        ),
        "overall_range": _optional(("subject",), "float64", "That share over all the articulators"),
        "least_range": _optional(("subject",), "float64", "That share where it falls most clearly short"),
        "least_range_position": _optional(
            ("subject", "component"), "float64", "Where that is, in the atlas's LPS", "mm"
        ),
        "pattern_p": _optional(("subject",), "float64", "Corrected p-value of the peak deviation"),
        "range_p": _optional(("subject",), "float64", "Corrected p-value of too little motion"),
        "p_value": Variable(("subject",), "float64", "Chance that a normal speaker strays as far in any way"),
        "threshold": Variable((), "float64", "The overall deviation above which p_value is under 0.05"),
        "left_out_peak": _optional(("normal",), "float64", "peak_deviation of the atlas's speakers, sorted"),
        "shortfall": _optional(("subject",), "float64", "The largest local shortfall of range, in SD"),
        "shortfall_threshold": _optional((), "float64", "The shortfall above which range_p is under 0.05"),
        "overall_range_threshold": _optional((), "float64", "The overall range below which it is too"),
        "left_out_shortfall": _optional(("normal",), "float64", "shortfall of the atlas's speakers, sorted"),
        "left_out_overall_range": _optional(("normal",), "float64", "Their overall_range, sorted"),
    }
)

KINDS = {
    "atlas": replace(_ATLAS, variables={**_ATLAS.variables, **MUSCLES, **OWN_MUSCLES, **NORMS}),
    "comparison": Kind(
        "New speakers placed in an atlas, and how they differ from its speakers.", _COMPARISON
    ),
}
