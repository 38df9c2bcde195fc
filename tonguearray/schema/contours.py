"""The kinds that hold traced tongue contours and tracked fleshpoints."""

from tonguearray.schema.spec import FRAMES, SUBJECT, Variable, index, optional
from tonguearray.schema.speech import AUDIO, INTERVALS, RECORDINGS

_POINTS = (*FRAMES, "point")
_POSITIONS = (*_POINTS, "space")

_SHARED = {
    **SUBJECT,
    **index("frame", "Frame number; a subject's recordings follow one another"),
    **index("space", "x is forward, y is up, and z, if present, is sideways", "text"),
    **INTERVALS,
    **AUDIO,
    **RECORDINGS,
    "palate": optional(("subject", "palate_point", "space"), "float", "Palate, front first", "mm"),
}

CONTOURS = {
    **_SHARED,
    **index("point", "Place along the contour, tip first"),
    "contour": Variable(_POSITIONS, "float", "Position; NaN where not measured", "mm"),
    "sd": optional(_POSITIONS, "float", "Standard deviation of a prediction", "mm"),
    "filled": optional(_POINTS, "bool", "Whether a model gave the position"),
    "surprise": optional(_POINTS, "float", "How unlikely the traced point was; over 1 is mistracked"),
    "confidence": optional(_POINTS, "float", "The tracker's confidence, 0 to 1"),
    "point_name": optional(("point",), "text", "The tracker's name for it", coordinate=True),
    "marker": optional(("marker",), "text", "Name of a point off the contour", coordinate=True),
    "marker_position": optional(
        (*FRAMES, "marker", "space"), "float", "Position of the hyoid or the like", "mm"
    ),
    "radius": optional(_POINTS, "float", "Distance from the polar origin", "mm"),
    "angle": optional(_POINTS, "float", "From forward towards up", "rad"),
    "origin": optional(("subject", "space"), "float64", "The polar origin", "mm"),
}
EMA = {
    **_SHARED,
    **index("point", "Name of the sensor", "text"),
    "position": Variable(_POSITIONS, "float", "Position; NaN where not measured", "mm"),
}
