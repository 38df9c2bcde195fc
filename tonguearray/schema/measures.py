"""The kind that holds each frame's measures."""

from dataclasses import replace
from functools import partial

from tonguearray.schema.cine import DOUBTS
from tonguearray.schema.spec import FRAMES, SUBJECT, index, optional
from tonguearray.schema.speech import INTERVALS, RECORDINGS

_optional = partial(optional, dtype="float32")
_each_frame = partial(_optional, FRAMES)
_harmonics = partial(_optional, (*FRAMES, "harmonic"), units="rad")

SHAPE = {
    "length": _each_frame(doc="Length of the contour", units="mm"),
    "highest_x": _each_frame(doc="How far forward its highest point is", units="mm"),
    "highest_y": _each_frame(doc="How high that point is", units="mm"),
    "root_advancement": _each_frame(doc="How far forward the root is, at root_height", units="mm"),
    "curvature": _optional((*FRAMES, "along"), doc="Positive where the tongue bulges", units="1/mm"),
    "mci": _each_frame(doc="Modified curvature index", units="rad"),
    "ninfl": _each_frame(doc="Number of inflections, plus 1"),
    "fourier_real": _harmonics(doc="Fourier coefficient of the tangent's angle: real part"),
    "fourier_imaginary": _harmonics(doc="Its imaginary part"),
    "fourier_modulus": _harmonics(doc="Its modulus"),
    "constriction_degree": _each_frame(doc="Least distance from the contour to the palate", units="mm"),
    "constriction_place": _each_frame(doc="Where that is, along the palate from its front", units="mm"),
}
# These lie in a frame that the sessions of one call share, so they mean nothing beside another call's.
ALIGNED = {
    f"{name}_aligned": replace(SHAPE[name], doc=f"{name}, with all sessions laid over by their palates")
    for name in ("highest_x", "highest_y", "root_advancement")
}
_CONTOURS = {
    **SHAPE,
    **{f"{name}_sd": replace(spec, doc=f"Error bar of {name}") for name, spec in SHAPE.items()},
    **ALIGNED,
    **index("harmonic", "Number of the Fourier coefficient", required=False),
    "predicted_share": _each_frame(doc="Share of the contour's points that were predicted"),
    "root_height": _optional(("subject",), doc="The height at which the root is measured", units="mm"),
}

_EMA = index("point", "Name of the sensor", "text", required=False) | {
    "position": _optional((*FRAMES, "point", "space"), doc="Low-pass filtered position", units="mm"),
    "velocity": _optional((*FRAMES, "point", "space"), doc="Its rate of change", units="mm/s"),
    "speed": _optional((*FRAMES, "point"), doc="Length of the velocity", units="mm/s"),
    "palate_distance": _optional((*FRAMES, "point"), doc="Least distance to the palate", units="mm"),
}

TRACT = {
    "airway": _optional((*FRAMES, "along"), doc="Distance across the airway, lips to larynx", units="mm"),
    "lip_aperture": _each_frame(doc="Distance between the lips, or between their sensors", units="mm"),
    "tip_degree": _each_frame(doc="Narrowest gap at the tongue's tip", units="mm"),
    "tip_place": _each_frame(doc="How far that is from the lips", units="mm"),
    "body_degree": _each_frame(doc="Narrowest gap at the tongue's body", units="mm"),
    "body_place": _each_frame(doc="How far that is from the lips", units="mm"),
    "root_degree": _each_frame(doc="Narrowest gap at the tongue's root", units="mm"),
    "root_place": _each_frame(doc="How far that is from the lips", units="mm"),
    "velum_opening": _each_frame(doc="Narrowest gap between the velum and the rear wall", units="mm"),
}
_GRIDLINES = index("zone", "Lips, tip, body or root", "text", required=False) | {
    "tract_length": _optional(("subject",), doc="Length of the midline from lips to larynx", units="mm"),
    "zone_start": _optional(("subject", "zone"), doc="Where the zone starts, from the lips", units="mm"),
    "zone_end": _optional(("subject", "zone"), doc="Where it ends", units="mm"),
    "floor": _optional(("subject", "along", "space"), doc="Usual place of the lower wall", units="mm"),
    "roof": _optional(("subject", "along", "space"), doc="Usual place of the wall opposite", units="mm"),
}
_BRIGHTNESS = index("region", "Name of the region of interest", "text", required=False) | {
    "brightness": _optional((*FRAMES, "region"), doc="Mean intensity in the region"),
    "relative_brightness": _optional((*FRAMES, "region"), doc="The same, over the whole frame's mean"),
}

MEASURES = {
    **SUBJECT,
    **index("frame", "Frame number"),
    **index("along", "Share of the way from the front, 0 to 1", "float64", required=False),
    **index("space", "x is forward, y is up, and z, if present, is sideways", "text", required=False),
    **INTERVALS,
    **RECORDINGS,
    **_CONTOURS,
    **_EMA,
    **TRACT,
    **_GRIDLINES,
    **DOUBTS,
    **_BRIGHTNESS,
}
