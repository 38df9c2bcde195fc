"""The kinds that hold traced tongue contours and tracked fleshpoints."""

from functools import partial

from tonguearray.schema.spec import Kind, Variable, index
from tonguearray.schema.speech import AUDIO, INTERVALS

_optional = partial(Variable, required=False)
_FRAMES = ("subject", "frame")
_POINTS = (*_FRAMES, "point")
_POSITIONS = (*_POINTS, "space")

_SHARED = (
    index("subject", "Name of the subject", "text")
    | index("frame", "Frame number; a subject's recordings follow one another")
    | index("space", "x is forward, y is up, and z, if present, is sideways", "text")
    | INTERVALS
    | AUDIO
    | {
        "time": _optional(_FRAMES, "float64", "Time in the recording", "s", coordinate=True),
        "recording": _optional(_FRAMES, "text", "Name of the recording", coordinate=True),
        "prompt": _optional(_FRAMES, "text", "What the speaker was asked", coordinate=True),
        "label": _optional(_FRAMES, "text", "Phone or annotation", coordinate=True),
        "palate": _optional(("subject", "palate_point", "space"), "float", "Palate, front first", "mm"),
    }
)

KINDS = {
    "contours": Kind(
        "Tongue contours with one point count. Subjects with fewer frames are padded with NaN.",
        _SHARED
        | index("point", "Place along the contour, tip first")
        | {
            "contour": Variable(_POSITIONS, "float", "Position; NaN where not measured", "mm"),
            "sd": _optional(_POSITIONS, "float", "Standard deviation of a prediction", "mm"),
            "filled": _optional(_POINTS, "bool", "Whether a model gave the position"),
            "surprise": _optional(
                _POINTS, "float", "How unlikely the traced point was; over 1 is mistracked"
            ),
            "confidence": _optional(_POINTS, "float", "The tracker's confidence, 0 to 1"),
            "point_name": _optional(("point",), "text", "The tracker's name for it", coordinate=True),
            "marker": _optional(("marker",), "text", "Name of a point off the contour", coordinate=True),
            "marker_position": _optional(
                (*_FRAMES, "marker", "space"), "float", "Position of the hyoid or the like", "mm"
            ),
            "radius": _optional(_POINTS, "float", "Distance from the polar origin", "mm"),
            "angle": _optional(_POINTS, "float", "From forward towards up", "rad"),
            "origin": _optional(("subject", "space"), "float64", "The polar origin", "mm"),
        },
    ),
    "ema": Kind(
        "Tracks of sensors or pellets. Subjects with fewer frames are padded with NaN.",
        _SHARED
        | index("point", "Name of the sensor", "text")
        | {"position": Variable(_POSITIONS, "float", "Position; NaN where not measured", "mm")},
    ),
}
