"""The variables that labelled muscles, and strain from tagged MRI, add to an atlas or a comparison."""

from collections.abc import Container
from dataclasses import replace

from tonguearray.schema.atlas import NODES
from tonguearray.schema.spec import FRAMES, VOLUME, index, optional

_EACH = ("frame", "muscle")

_FROM_CINE = {
    "muscle_displacement": optional(
        (*_EACH, "component"), "float64", "Mean LPS step since the labelled frame", "mm"
    ),
}
_FROM_TAGS = {
    "muscle_volume_change": optional(_EACH, "float64", "Volume over that in the labelled frame, less 1"),
    "muscle_strain": optional(
        (*_EACH, "component", "along"), "float64", "Mean Green-Lagrange strain tensor, in the atlas's LPS"
    ),
    "muscle_principal_strain": optional(
        (*_EACH, "principal"), "float64", "Means of its eigenvalues, most lengthening first"
    ),
    "muscle_fibre_strain": optional(_EACH, "float64", "Mean strain along the fibres; below 0 they shorten"),
    "muscle_readable": optional(
        _EACH,
        "float64",
        "Share of the muscle whose tags can be read. Without this variable, the muscles' strain and volume "
        "change were taken from cine by version 0.1.0, and are no measurements",
    ),
}
_MAPS = {
    "strain": optional(
        ("frame", "component", "along", *NODES[1:]),
        "float32",
        "Green-Lagrange strain since the labelled frame, from tags, in the atlas's LPS",
    ),
}
MEASURES = {name: spec.dims for name, spec in (_FROM_CINE | _FROM_TAGS).items()}

MUSCLES = {
    **index("muscle", "The muscle's value in muscles", required=False),
    "muscle_name": optional(("muscle",), "text", "Name of the muscle", coordinate=True),
    "muscles": optional(("frame", *VOLUME), "uint8", "Labels of a structural atlas; 0 is none"),
    "fibres": optional(
        ("component", *VOLUME), "float32", "LPS unit vector along the fibres in the labelled frame, or NaN"
    ),
    "labelled_frame": optional((), "int64", "The frame that got the labels, from which motion is measured"),
    "motion": optional(("frame", *NODES), "float32", "LPS step from the labelled frame to this one", "mm"),
    "surface_dice": optional((), "float64", "Overlap of the two tongues once their surfaces were registered"),
    **_FROM_CINE,
    **_FROM_TAGS,
    **_MAPS,
}
OWN_MUSCLES = {
    f"subject_{name}": replace(spec, dims=("subject", *spec.dims), doc=f"Each subject's own {name}")
    for name, spec in (_FROM_CINE | _FROM_TAGS | _MAPS).items()
} | {"has_strain": optional(FRAMES, "bool", "Whether tags gave the subject's strain here")}
FROM_TAGS = [start + name for name in _FROM_TAGS | _MAPS for start in ("", "subject_")] + ["has_strain"]


def measured(atlas: Container[str], prefix: str = "") -> list[str]:
    """Name the muscle figures that an atlas or comparison holds and that are measurements.

    With the ``prefix`` "subject_", name those of which it holds each subject's own, without that prefix.
    Version 0.1.0 also stored strain and volume change from cine, which cannot see them. Those are left out.
    """
    trusted = MEASURES if f"{prefix}muscle_readable" in atlas else _FROM_CINE
    return [name for name in trusted if prefix + name in atlas]
