"""The kinds that hold a landmark-to-contour model, and the experiments made on such models."""

from tonguearray.schema.spec import Variable, index, optional

_SHAPE = ("point", "space")
_TRIAL = ("subject", "repeat", "case", "approach")

MODEL = {
    **index("point", "Place along the contour, tip first"),
    **index("space", "x is forward, y is up, and z, if present, is sideways", "text"),
    **index("subject", "The speakers of a pooled model", "text", required=False),
    "landmarks": Variable(("landmark",), "int64", "The points that are given"),
    "origin": Variable(("input",), "float64", "The landmarks at which u is 0", "mm"),
    "metric": Variable(("input", "axis"), "float64", "From landmarks to u", "1/mm"),
    "centres": optional(("centre", "axis"), "float64", "Of the Gaussians; absent if linear"),
    "width": optional(("centre",), "float64", "Of the Gaussians, in units of u"),
    "weights": Variable(("feature", *_SHAPE), "float64", "Bias, linear term and Gaussians' weights", "mm"),
    "variance": Variable(_SHAPE, "float64", "Of the error for typical landmarks; NaN if never seen", "mm2"),
    "point_seen": optional(("point",), "float64", "Share of training frames with the point"),
    "steadiness": Variable((), "float64", "ν: variance grows as ν plus the squared Mahalanobis distance"),
    "mean_contour": Variable(_SHAPE, "float64", "The mean contour", "mm"),
    "covariance": Variable(("row", "column"), "float64", "Of the contour's coordinates in a row", "mm2"),
    "component_share": Variable(("component",), "float64", "Weight in the mixture that fills gaps"),
    "component_mean": Variable(("component", "row"), "float64", "Centre of the component", "mm"),
    "component_scatter": Variable(("component", "row", "column"), "float64", "Its scatter matrix", "mm2"),
    "subject_mean": optional(("subject", *_SHAPE), "float64", "A speaker's mean contour", "mm"),
    "subject_pose": optional(
        ("subject", "space", "direction"), "float64", "Turns and scales it to the model's"
    ),
    "sensor": optional(("landmark",), "text", "The sensor at each landmark"),
    "sensor_error": optional(("landmark",), "float64", "From the sensor to a contour made without it", "mm"),
    "palate": optional(("palate_point", "space"), "float64", "Upper bound of contours", "mm"),
    "source_subject": optional(("source",), "text", "A subject that it was made for; empty if not named"),
    "source_session": optional(("source",), "text", "That subject's session; empty if not named"),
    "outlier_subject": optional(("outlier",), "text", "Whose point was left out, as it cannot be right"),
    "outlier_frame": optional(("outlier",), "int64", "That point's frame"),
    "outlier_point": optional(("outlier",), "int64", "That point"),
    "cv_width": optional(("cv_width",), "float64", "Widths tried", coordinate=True),
    "cv_penalty": optional(("cv_penalty",), "float64", "λ tried", coordinate=True),
    "cv_error": optional(("cv_width", "cv_penalty"), "float64", "Mean held-out distance", "mm"),
}
EVALUATION = {
    **index("subject", "The speaker adapted to and tested", "text"),
    **index("repeat", "Number of the random draw"),
    **index("case", "Number of the experimental condition"),
    **index("approach", "How the model was made", "text"),
    "contours": Variable(("case",), "int64", "N, the contours given", coordinate=True),
    "landmark_count": Variable(("case",), "int64", "K, the landmarks", coordinate=True),
    "gaps": Variable(("case",), "text", "random or runs", coordinate=True),
    "missing": Variable(("case",), "float64", "Share of other points hidden", coordinate=True),
    "error": Variable(_TRIAL, "float64", "Mean distance over the predicted points; NaN where not run", "mm"),
    "paper_error": optional(_TRIAL, "float64", "The same, landmarks included", "mm"),
    "example": optional(
        ("version", "sample", *_SHAPE), "float64", "A few contours, whole, with gaps and filled", "mm"
    ),
}
