"""What muscles and publishing add to an atlas, and the kind that holds new speakers placed in one."""

from dataclasses import replace
from functools import partial

from tonguearray.schema import atlas
from tonguearray.schema.atlas import NODES
from tonguearray.schema.spec import Kind, Variable, index

CELLS = ("cell_z", "cell_y", "cell_x")
_VOLUME = ("z", "y", "x")
_EACH = ("subject", "frame")
_optional = partial(Variable, required=False)

_MEASURES = {
    "muscle_displacement": _optional(
        ("frame", "muscle", "component"), "float64", "Mean LPS step since the labelled frame", "mm"
    ),
    "muscle_volume_change": _optional(("frame", "muscle"), "float64", "Volume over that frame's, less 1"),
    "muscle_strain": _optional(
        ("frame", "muscle", "component", "along"), "float64", "Mean Green-Lagrange strain tensor, in LPS"
    ),
    "muscle_principal_strain": _optional(
        ("frame", "muscle", "principal"), "float64", "Means of its eigenvalues, most lengthening first"
    ),
}
MEASURES = {name: spec.dims for name, spec in _MEASURES.items()}

MUSCLES = index("muscle", "The muscle's value in muscles", required=False) | {
    "muscle_name": _optional(("muscle",), "text", "Name of the muscle", coordinate=True),
    "muscles": _optional(("frame", *_VOLUME), "uint8", "Labels of a structural atlas; 0 is none"),
    "labelled_frame": _optional((), "int64", "The frame that got the labels, from which motion is measured"),
    "motion": _optional(("frame", *NODES), "float32", "LPS step from the labelled frame to this one", "mm"),
    "surface_dice": _optional(
        (), "float64", "Overlap of the two tongues once their surfaces were registered"
    ),
    **_MEASURES,
}
_OWN_MUSCLES = {
    f"subject_{name}": replace(spec, dims=("subject", *spec.dims), doc=f"{name} in the subject's own scanner")
    for name, spec in _MEASURES.items()
}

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
    "normal_similarity": _optional(("stage",), "float64", "The speakers' median likeness, and similarity"),
    "mean_event_frame": _optional(("event",), "float64", "Atlas frame on which the event falls on average"),
}

_ATLAS = atlas.KINDS["atlas"]
_KEPT = (
    *("z", "y", "x", "frame", "time", "mode", "event", "affine", "node_affine", "reference_image", "image"),
    *("mask", "has_mask", "reference_displacement", "to_scanner", "scanner_affine", "scanner_shape"),
    *(
        "intensity_range",
        "reference_similarity",
        "reference_likeness",
        "source_frame",
        "displacement",
        "similarity",
        "scores",
    ),
    *("event_frame", "event_source_frame"),
)
_COMPARISON = (
    index("subject", "Name of the new speaker", "text")
    | {name: _ATLAS.variables[name] for name in _KEPT}
    | MUSCLES
    | _OWN_MUSCLES
    | {"normal_speakers": NORMS["normal_speakers"]}
    | {
        "placed": Variable(("subject",), "bool", "Whether it could be aligned. If not, its results are NaN"),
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
        "p_value": Variable(("subject",), "float64", "Chance that a normal speaker peaks as high anywhere"),
        "threshold": Variable((), "float64", "The overall deviation that 5% of normal speakers exceed"),
        "left_out_peak": _optional(("normal",), "float64", "peak_deviation of the atlas's speakers, sorted"),
    }
)

KINDS = {
    "atlas": replace(_ATLAS, variables={**_ATLAS.variables, **MUSCLES, **_OWN_MUSCLES, **NORMS}),
    "comparison": Kind(
        "New speakers placed in an atlas, and how they differ from its speakers.", _COMPARISON
    ),
}
