"""The kinds that hold a cohort's common space, and its atlas. A copy may lack what is per subject."""

from tonguearray.schema.spec import FRAMES, MATRIX, VOLUME, VOXELS, Variable, index, optional

NODES = ("component", "node_z", "node_y", "node_x")
RELIABLE = 0.5  # the least mode_reliability of a mode that stands above noise
_OWN = ("subject", "own_frame")

REFERENCE = {
    **VOXELS,
    **index("subject", "Name of the subject", "text", required=False),
    "affine": Variable(MATRIX, "float64", "From (x, y, z, 1) to the atlas's LPS", "mm"),
    "node_affine": Variable(MATRIX, "float64", "From (node_x, node_y, node_z, 1) to the same", "mm"),
    "reference_image": Variable(VOLUME, "float32", "Unbiased mean of the subjects' reference images"),
    "reference_displacement": optional(
        ("subject", *NODES),
        "float32",
        "LPS x, y, z step from the reference to the subject",
        "mm",
        run="subject",
    ),
    "to_scanner": optional(("subject", *MATRIX), "float64", "The affine that follows that step", "mm"),
    "scanner_affine": optional(("subject", *MATRIX), "float64", "The subject's own voxels to LPS", "mm"),
    "scanner_shape": optional(("subject", "axis"), "int64", "The subject's own size along z, y and x"),
    "intensity_range": optional(("subject", "end"), "float64", "The intensities that became 0 and 1"),
    "weight": optional(("subject",), "float64", "Share in means and modes; 0 if it is left out"),
    "exclusion": optional(("subject",), "text", "Why the subject is left out; empty if it counts"),
    "duplicate_of": optional(("subject",), "text", "The subject whose recording this is a copy of"),
    "reference_likeness": optional(("subject",), "float64", "Edges' agreement under the affine alone"),
    "reference_similarity": optional(("subject",), "float64", "Agreement with the reference, 0 to 1"),
}

ATLAS = {
    **REFERENCE,
    **index("frame", "Frame number"),
    **index("mode", "Rank of the mode, from 0", required=False),
    **index("event", "Name of the event", "text", required=False),
    "time": Variable(("frame",), "float64", "Mean time since the start", "s", coordinate=True),
    "image": Variable(("frame", *VOLUME), "float32", "Mean intensity; NaN where no subject has data"),
    "mask": optional(("frame", *VOLUME), "uint8", "The label that most subjects have here"),
    "coverage": optional(("frame", *VOLUME), "uint8", "Share of the speakers with data here", "%"),
    "has_mask": optional(("frame",), "bool", "Whether any subject is traced at this frame"),
    "intensity_variance": optional(("frame",), "float64", "Sharpness M1"),
    "gradient_energy": optional(("frame",), "float64", "Sharpness M2", "1/mm2"),
    "source_frame": optional(FRAMES, "float64", "The subject's own fractional frame shown here"),
    "source_time": optional(FRAMES, "float64", "The same, from the subject's first frame", "s"),
    "head_motion": optional(
        (*FRAMES, *MATRIX), "float64", "The head's rigid movement, which follows to_scanner", "mm"
    ),
    "head_movement": optional(FRAMES, "float64", "The head's distance from its mean position", "mm"),
    "moving": optional(VOLUME, "bool", "The moving tissue, which the modes cover"),
    "mean_motion": optional(
        ("frame", *NODES),
        "float32",
        "The speakers' mean LPS step from the reference image to this frame",
        "mm",
    ),
    "mode_reliability": optional(
        ("frame", "mode"), "float64", "Share of the mode's variance that stands above noise"
    ),
    "noise_variance": optional((), "float64", "Of a typical speaker's frames, on the scale of image"),
    "agreement": optional(("subject",), "float64", "Correlation of its speech with the others'"),
    "repetitive": optional((), "bool", "Whether the speech fits about as well in another order"),
    "words": optional((), "text", "What the subjects say, by their labels"),
    "phones": optional((), "text", "The phones whose boundaries anchor the timing"),
    "own_frame_number": optional(_OWN, "float64", "The frames of the subject's own movie"),
    "artefact": optional(_OWN, "bool", "Whether that frame is an artefact, and is not used"),
    "probe_position": optional(
        ("subject", "probe", "component"), "float64", "A few voxels, in the scanner's LPS", "mm"
    ),
    "probe_value": optional((*_OWN, "probe"), "float32", "Their values, which identify the movie"),
    "displacement": optional(
        (*FRAMES, *NODES),
        "float32",
        "LPS step from the atlas frame to the transported subject",
        "mm",
        run="subject",
    ),
    "included": optional(FRAMES, "bool", "Whether the subject counts in this frame"),
    "similarity": optional(FRAMES, "float64", "Agreement with the atlas frame, 0 to 1"),
    "least_jacobian": optional(FRAMES, "float64", "Smallest volume ratio of the map to the scanner"),
    "inverse_error": optional(FRAMES, "float64", "Largest miss of sampled points, there and back", "mm"),
    "modes": optional(
        ("frame", "mode", *NODES), "float32", "Displacement for a score of 1", "mm", run="mode"
    ),
    "scores": optional((*FRAMES, "mode"), "float64", "Place along the mode, in standard deviations"),
    "explained_variance": optional(("frame", "mode"), "float64", "Share of the displacements' variance"),
    "timing_basis": optional(
        ("feature", "coarse_z", "coarse_y", "coarse_x"),
        "float32",
        "Images that score a frame's shape",
        run="feature",
    ),
    "timing_mean": optional(("frame", "feature"), "float64", "Karcher mean of the timing signals"),
    "timing_signal": optional(("subject", "own_frame", "feature"), "float64", "Before alignment"),
    "event_frame": optional(("subject", "event"), "float64", "Atlas frame on which the event falls"),
    "event_source_frame": optional(("subject", "event"), "float64", "The subject's own frame of it"),
}
