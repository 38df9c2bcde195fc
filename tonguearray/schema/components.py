"""The kind that holds the main patterns of movement in running speech, and each frame's scores on them."""

from functools import partial

from tonguearray.schema.atlas import REFERENCE
from tonguearray.schema.cine import CINE
from tonguearray.schema.spec import Variable, index
from tonguearray.schema.speech import INTERVALS

REPEATS = 0.9  # the least reliability of a component that repeats between halves
TEMPLATE = ("z", "y", "x", "affine", "node_affine", "reference_image")
_FROM_CINE = ("subject", "frame", "time", "event", "event_time")
_each = partial(Variable, ("component",), "float64")

COMPONENTS = {
    **{name: CINE[name] for name in _FROM_CINE},
    **{name: REFERENCE[name] for name in TEMPLATE},
    **INTERVALS,
    **index("component", "Rank of the component, from 1"),
    "score": Variable(
        ("subject", "frame", "component"),
        "float32",
        "How far the frame lies from its speaker's mean, in SDs of the frames that made the model",
    ),
    "pattern": Variable(("component", "z", "y", "x"), "float32", "Share of tissue that a score of 1 adds"),
    "reference_likeness": Variable(
        (), "float64", "How well the template's own subjects fit it; 0 if unknown"
    ),
    "explained_variance": _each("Share of the variance in the voxels that move"),
    "reliability": _each("Correlation of its pattern in the even frames with that in the odd"),
}
