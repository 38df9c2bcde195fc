"""The kinds that hold a cohort's common space, and its atlas. A copy may lack what is per subject."""

from functools import partial

from tonguearray.schema.spec import VOXELS, Kind, Variable, index

NODES = ("component", "node_z", "node_y", "node_x")
RELIABLE = 0.5  # the least mode_reliability of a mode that stands above noise
_VOLUME = ("z", "y", "x")
_MATRIX = ("row", "column")
_EACH = ("subject", "frame")
_OWN = ("subject", "own_frame")
_optional = partial(Variable, required=False)

_REFERENCE = (
    VOXELS
    | index("subject", "Name of the subject", "text", required=False)
    | {
        "affine": Variable(_MATRIX, "float64", "From (x, y, z, 1) to the atlas's LPS", "mm"),
        "node_affine": Variable(_MATRIX, "float64", "From (node_x, node_y, node_z, 1) to the same", "mm"),
        "reference_image": Variable(_VOLUME, "float32", "Unbiased mean of the subjects' reference images"),
        "reference_displacement": _optional(
            ("subject", *NODES),
            "float32",
            "LPS x, y, z step from the reference to the subject",
            "mm",
            run="subject",
        ),
        "to_scanner": _optional(("subject", *_MATRIX), "float64", "The affine that follows that step", "mm"),
        "scanner_affine": _optional(
            ("subject", *_MATRIX), "float64", "The subject's own voxels to LPS", "mm"
        ),
        "scanner_shape": _optional(("subject", "axis"), "int64", "The subject's own size along z, y and x"),
        "intensity_range": _optional(("subject", "end"), "float64", "The intensities that became 0 and 1"),
        "weight": _optional(("subject",), "float64", "Share in means and modes; 0 if it is left out"),
        "exclusion": _optional(("subject",), "text", "Why the subject is left out; empty if it counts"),
        "duplicate_of": _optional(("subject",), "text", "The subject whose recording this is a copy of"),
        "reference_likeness": _optional(("subject",), "float64", "Edges' agreement under the affine alone"),
        "reference_similarity": _optional(("subject",), "float64", "Agreement with the reference, 0 to 1"),
    }
)

KINDS = {
    "reference": Kind("A cohort's common space, and the one map from it to each subject.", _REFERENCE),
    "atlas": Kind(
        "The mean movie of a cohort, the maps from it to each subject, and their modes of variation.",
        _REFERENCE
        | index("frame", "Frame number")
        | index("mode", "Rank of the mode, from 0", required=False)
        | index("event", "Name of the event", "text", required=False)
        | {
            "time": Variable(("frame",), "float64", "Mean time since the start", "s", coordinate=True),
            "image": Variable(
                ("frame", *_VOLUME), "float32", "Mean intensity; NaN where no subject has data"
            ),
            "mask": _optional(("frame", *_VOLUME), "uint8", "The label that most subjects have here"),
            "coverage": _optional(("frame", *_VOLUME), "uint8", "Share of the speakers with data here", "%"),
            "has_mask": _optional(("frame",), "bool", "Whether any subject is traced at this frame"),
            "intensity_variance": _optional(("frame",), "float64", "Sharpness M1"),
            "gradient_energy": _optional(("frame",), "float64", "Sharpness M2", "1/mm2"),
            "source_frame": _optional(_EACH, "float64", "The subject's own fractional frame shown here"),
            "source_time": _optional(_EACH, "float64", "The same, from the subject's first frame", "s"),
            "head_motion": _optional(
                (*_EACH, *_MATRIX), "float64", "The head's rigid movement, which follows to_scanner", "mm"
            ),
            "head_movement": _optional(_EACH, "float64", "The head's distance from its mean position", "mm"),
            "moving": _optional(_VOLUME, "bool", "The moving tissue, which the modes cover"),
            "mean_motion": _optional(
                ("frame", *NODES),
                "float32",
                "The speakers' mean LPS step from the reference image to this frame",
                "mm",
            ),
            "mode_reliability": _optional(
                ("frame", "mode"), "float64", "Share of the mode's variance that stands above noise"
            ),
            "noise_variance": _optional(
                (), "float64", "Of a typical speaker's frames, on the scale of image"
            ),
            "agreement": _optional(("subject",), "float64", "Correlation of its speech with the others'"),
            "repetitive": _optional((), "bool", "Whether the speech fits about as well in another order"),
            "words": _optional((), "text", "What the subjects say, by their labels"),
            "phones": _optional((), "text", "The phones whose boundaries anchor the timing"),
            "own_frame_number": _optional(_OWN, "float64", "The frames of the subject's own movie"),
            "artefact": _optional(_OWN, "bool", "Whether that frame is an artefact, and is not used"),
            "probe_position": _optional(
                ("subject", "probe", "component"), "float64", "A few voxels, in the scanner's LPS", "mm"
            ),
            "probe_value": _optional((*_OWN, "probe"), "float32", "Their values, which identify the movie"),
            "displacement": _optional(
                (*_EACH, *NODES),
                "float32",
                "LPS step from the atlas frame to the transported subject",
                "mm",
                run="subject",
            ),
            "included": _optional(_EACH, "bool", "Whether the subject counts in this frame"),
            "similarity": _optional(_EACH, "float64", "Agreement with the atlas frame, 0 to 1"),
            "least_jacobian": _optional(_EACH, "float64", "Smallest volume ratio of the map to the scanner"),
            "inverse_error": _optional(
                _EACH, "float64", "Largest miss of sampled points, there and back", "mm"
            ),
            "modes": _optional(
                ("frame", "mode", *NODES), "float32", "Displacement for a score of 1", "mm", run="mode"
            ),
            "scores": _optional((*_EACH, "mode"), "float64", "Place along the mode, in standard deviations"),
            "explained_variance": _optional(
                ("frame", "mode"), "float64", "Share of the displacements' variance"
            ),
            "timing_basis": _optional(
                ("feature", "coarse_z", "coarse_y", "coarse_x"),
                "float32",
                "Images that score a frame's shape",
                run="feature",
            ),
            "timing_mean": _optional(("frame", "feature"), "float64", "Karcher mean of the timing signals"),
            "timing_signal": _optional(("subject", "own_frame", "feature"), "float64", "Before alignment"),
            "event_frame": _optional(("subject", "event"), "float64", "Atlas frame on which the event falls"),
            "event_source_frame": _optional(("subject", "event"), "float64", "The subject's own frame of it"),
        },
    ),
}
