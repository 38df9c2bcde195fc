"""The kind that holds each token's gesture."""

from functools import partial

from tonguearray.schema.spec import Variable, index, optional
from tonguearray.schema.tokens import TOKENS

_each_token = partial(optional, ("subject", "token"), "float64")

LANDMARKS = {
    "onset": _each_token(doc="When the closing movement starts", units="s"),
    "peak_speed_time": _each_token(doc="When it is fastest", units="s"),
    "target": _each_token(doc="When it arrives", units="s"),
    "greatest_constriction": _each_token(doc="When the articulator is slowest, after that", units="s"),
    "release": _each_token(doc="When it leaves", units="s"),
    "release_peak_speed_time": _each_token(doc="When the release is fastest", units="s"),
    "offset": _each_token(doc="When the release ends", units="s"),
}
GESTURE = LANDMARKS | {
    "peak_speed": _each_token(doc="Highest speed of the closing movement", units="mm/s"),
    "release_peak_speed": _each_token(doc="Highest speed of the release", units="mm/s"),
    "amplitude": _each_token(doc="Distance from onset to greatest constriction", units="mm"),
    "release_amplitude": _each_token(doc="Distance from greatest constriction to offset", units="mm"),
    "gesture_duration": _each_token(doc="From onset to offset", units="s"),
    "closing_duration": _each_token(doc="From onset to target", units="s"),
    "plateau_duration": _each_token(doc="From target to release", units="s"),
    "stiffness": _each_token(doc="Peak speed over the length of the closing path", units="1/s"),
}
_curve = partial(optional, ("subject", "token", "step"), "float32")
CURVES = {
    "movement": _curve(doc="The measure, or the sensor's height", units="mm"),
    "speed": _curve(doc="Its speed", units="mm/s"),
    "token_movement": _curve(doc="The same from the token's start to its end, gesture or not", units="mm"),
}

GESTURES = {
    **TOKENS,
    **GESTURE,
    **CURVES,
    **index("step", "Share of the time from onset to offset", "float64"),
    "signal": Variable(("subject", "token"), "text", "The sensor or measure", coordinate=True),
    "cutoff": _each_token(doc="Highest frequency left in the signal", units="Hz", coordinate=True),
    "found": Variable(("subject", "token"), "bool", "Whether the token has a clear gesture"),
    "shared": optional(("subject", "token"), "bool", "Whether another token has the same", coordinate=True),
}
