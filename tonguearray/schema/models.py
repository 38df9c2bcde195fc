"""The kinds that hold a landmark-to-contour model, and the experiments made on such models."""

from tonguearray.schema.spec import Kind, Variable, index

_SHAPE = ("point", "space")
_TRIAL = ("subject", "repeat", "case", "approach")


def _numbers(dims: tuple[str, ...], doc: str, units: str = "", *, required: bool = True) -> Variable:
    return Variable(dims, "float64", doc, units, required=required)


def _names(dim: str, doc: str) -> Variable:
    return Variable((dim,), "text", doc, required=False)


KINDS = {
    "contour-model": Kind(
        "Predicts a contour as [1, u, φ(u)] @ weights, where u = (x - origin) @ metric, x is the landmarks' "
        "coordinates in a row, and φ are Gaussians. Any adaptation is folded into these.",
        index("point", "Place along the contour, tip first")
        | index("space", "x is forward, y is up, and z, if present, is sideways", "text")
        | index("subject", "The speakers of a pooled model", "text", required=False)
        | {
            "landmarks": Variable(("landmark",), "int64", "The points that are given"),
            "origin": _numbers(("input",), "The landmarks at which u is 0", "mm"),
            "metric": _numbers(("input", "axis"), "From landmarks to u", "1/mm"),
            "centres": _numbers(("centre", "axis"), "Of the Gaussians; absent if linear", required=False),
            "width": _numbers(("centre",), "Of the Gaussians, in units of u", required=False),
            "weights": _numbers(("feature", *_SHAPE), "Bias, linear term and Gaussians' weights", "mm"),
            "variance": _numbers(_SHAPE, "Of the error for typical landmarks; NaN if never seen", "mm2"),
            "point_seen": _numbers(("point",), "Share of training frames with the point", required=False),
            "steadiness": _numbers((), "ν: variance grows as ν plus the squared Mahalanobis distance"),
            "mean_contour": _numbers(_SHAPE, "The mean contour", "mm"),
            "covariance": _numbers(("row", "column"), "Of the contour's coordinates in a row", "mm2"),
            "component_share": _numbers(("component",), "Weight in the mixture that fills gaps"),
            "component_mean": _numbers(("component", "row"), "Centre of the component", "mm"),
            "component_scatter": _numbers(("component", "row", "column"), "Its scatter matrix", "mm2"),
            "subject_mean": _numbers(("subject", *_SHAPE), "A speaker's mean contour", "mm", required=False),
            "subject_pose": _numbers(
                ("subject", "space", "direction"), "Turns and scales it to the model's", required=False
            ),
            "sensor": Variable(("landmark",), "text", "The sensor at each landmark", required=False),
            "sensor_error": _numbers(
                ("landmark",), "From the sensor to a contour made without it", "mm", required=False
            ),
            "palate": _numbers(("palate_point", "space"), "Upper bound of contours", "mm", required=False),
            "source_subject": _names("source", "A subject that it was made for; empty if not named"),
            "source_session": _names("source", "That subject's session; empty if not named"),
            "outlier_subject": _names("outlier", "Whose point was left out, as it cannot be right"),
            "outlier_frame": Variable(("outlier",), "int64", "That point's frame", required=False),
            "outlier_point": Variable(("outlier",), "int64", "That point", required=False),
            "cv_width": Variable(("cv_width",), "float64", "Widths tried", required=False, coordinate=True),
            "cv_penalty": Variable(("cv_penalty",), "float64", "λ tried", required=False, coordinate=True),
            "cv_error": _numbers(("cv_width", "cv_penalty"), "Mean held-out distance", "mm", required=False),
        },
    ),
    "contour-evaluation": Kind(
        "Errors of training and adaptation on held-out recordings.",
        index("subject", "The speaker adapted to and tested", "text")
        | index("repeat", "Number of the random draw")
        | index("case", "Number of the experimental condition")
        | index("approach", "How the model was made", "text")
        | {
            "contours": Variable(("case",), "int64", "N, the contours given", coordinate=True),
            "landmark_count": Variable(("case",), "int64", "K, the landmarks", coordinate=True),
            "gaps": Variable(("case",), "text", "random or runs", coordinate=True),
            "missing": Variable(("case",), "float64", "Share of other points hidden", coordinate=True),
            "error": _numbers(_TRIAL, "Mean distance over the predicted points; NaN where not run", "mm"),
            "paper_error": _numbers(_TRIAL, "The same, landmarks included", "mm", required=False),
            "example": _numbers(
                ("version", "sample", *_SHAPE),
                "A few contours, whole, with gaps and filled",
                "mm",
                required=False,
            ),
        },
    ),
}
