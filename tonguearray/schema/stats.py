"""The kind that holds a contrast. Its main variables take their dimensions from the data compared."""

from functools import partial

from tonguearray.schema.spec import Kind, Variable, index

_optional = partial(Variable, required=False)

KINDS = {
    "contrast": Kind(
        "A comparison of conditions. `difference`, its simultaneous 95% band `low` to `high`, the corrected "
        "`p_value`, and the counts `speakers` and `agreeing` have the data's own dimensions, after `pair` if "
        "there are more than two levels. `speaker_difference` has `speaker` before those, `level_mean` has "
        "`level`, and `speaker_mean` has both. For contours and EMA, `speaker_radius` is the 95% error of "
        "that mean as a distance. Images are placed by `affine` and fields by `node_affine`, and an atlas "
        "leaves its `mean_image` at the peak. `attrs['summary']` gives the finding in words.",
        index("level", "The conditions; for a number, its lowest and highest value", "text")
        | index("pair", "Which two levels, as 'second - first'", "text", required=False)
        | index("speaker", "Name of the speaker", "text", required=False)
        | {
            "overall_p": Variable((), "float64", "The p-value of there being any difference at all"),
            "smallest_p": Variable((), "float64", "The smallest p that the design and permutations allow"),
            "peak_position": _optional(
                ("component",), "float64", "LPS place of the largest difference in an image or field", "mm"
            ),
            "peak_frame": _optional((), "int64", "The frame of the largest difference"),
        },
    ),
}
