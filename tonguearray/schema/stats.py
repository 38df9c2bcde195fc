"""The kind that holds a contrast. Its main variables take their dimensions from the data compared."""

from functools import partial

from tonguearray.schema.spec import Variable, index, optional

_own = partial(optional, ("speaker",), "float64")

CONTRAST = {
    **index("level", "The conditions; for a number, its lowest and highest value", "text"),
    **index("pair", "Which two levels, as 'second - first'", "text", required=False),
    **index("speaker", "Name of the speaker", "text", required=False),
    "overall_p": Variable((), "float64", "The p-value of there being any difference at all"),
    "smallest_p": Variable((), "float64", "The smallest p that the test could give; 0 if it has no limit"),
    "peak_position": optional(
        ("component",), "float64", "LPS place of the largest difference in an image or field", "mm"
    ),
    "peak_frame": optional((), "int64", "The frame of the largest difference"),
    "speaker_agrees": _own("1 if the speaker goes with the difference at the peak, -1 if against it"),
    "speaker_p": _own("The speaker's own p-value of any difference; for images, at the peak"),
    "speaker_peak_difference": _own("The difference at the peak in the speaker's own test"),
    "speaker_peak_t": _own("Its t"),
    "speaker_peak_se": _own("Its standard error"),
    "speaker_peak_df": _own("Its degrees of freedom"),
    "speaker_peak_p": _own("Its p-value, as one test"),
}
