"""What was said in a subject's recordings: annotation tiers and sound. Contours, EMA and cine share these.

Times are on the clock of the recording's own ``time``. A cine subject is one recording, whose name is empty.
Subjects with fewer intervals, takes or samples are padded with empty text, NaN or 0.
"""

from functools import partial

from tonguearray.schema.spec import FRAMES, optional

_interval = partial(optional, ("subject", "interval"))
_take = partial(optional, ("subject", "take"))

RECORDINGS = {
    "time": optional(FRAMES, "float64", "Time in the recording", "s", coordinate=True),
    "recording": optional(FRAMES, "text", "Name of the recording", coordinate=True),
    "prompt": optional(FRAMES, "text", "What the speaker was asked", coordinate=True),
    "label": optional(FRAMES, "text", "Phone or annotation", coordinate=True),
}

INTERVALS = {
    "interval_recording": _interval("text", "The recording that the interval belongs to"),
    "interval_tier": _interval("text", "Name of its tier"),
    "interval_label": _interval("text", "Its label"),
    "interval_start": _interval("float64", "When it starts", "s"),
    "interval_end": _interval("float64", "When it ends; the same as the start for a point", "s"),
}

AUDIO = {
    "audio": optional(("subject", "audio_sample"), "int16", "Mono sound, one take after another"),
    "audio_recording": _take("text", "The recording that the take belongs to"),
    "audio_count": _take("int64", "Number of its samples"),
    "audio_rate": _take("float64", "Its samples a second", "Hz"),
    "audio_start": _take("float64", "Time of its first sample", "s"),
}
