"""The table of all kinds."""

from tonguearray.schema.atlas import ATLAS, REFERENCE
from tonguearray.schema.cine import CINE
from tonguearray.schema.comparison import COMPARISON, NORMS
from tonguearray.schema.components import COMPONENTS
from tonguearray.schema.contours import CONTOURS, EMA
from tonguearray.schema.gestures import GESTURES
from tonguearray.schema.measures import MEASURES
from tonguearray.schema.models import EVALUATION, MODEL
from tonguearray.schema.muscles import MUSCLES, OWN_MUSCLES
from tonguearray.schema.spec import Kind
from tonguearray.schema.stats import CONTRAST
from tonguearray.schema.tagged import TAGGED
from tonguearray.schema.tokens import STEP, TOKENS

KINDS = {
    "reference": Kind("A cohort's common space, and the one map from it to each subject.", REFERENCE),
    "atlas": Kind(
        "The mean movie of a cohort, the maps from it to each subject, and their modes of variation.",
        ATLAS | MUSCLES | OWN_MUSCLES | NORMS,
    ),
    "cine": Kind("Movies of a cohort, each subject on its own grid and padded with NaN.", CINE),
    "comparison": Kind("New speakers placed in an atlas, and how they differ from its speakers.", COMPARISON),
    "components": Kind(
        "Principal components of all frames of all speakers, on a template, and each frame's scores.",
        COMPONENTS,
    ),
    "contours": Kind(
        "Tongue contours with one point count. Subjects with fewer frames are padded with NaN.", CONTOURS
    ),
    "ema": Kind("Tracks of sensors or pellets. Subjects with fewer frames are padded with NaN.", EMA),
    "gestures": Kind(
        "Each token's kinematic landmarks, on the recording's clock. NaN where it has no clear gesture.",
        GESTURES,
    ),
    "measures": Kind(
        "Each frame's measures. Which are present depends on `attrs['source_kind']`: contours, EMA, or a "
        "cine or atlas with masks. NaN where a measure's data are missing.",
        MEASURES,
    ),
    "contour-model": Kind(
        "Predicts a contour as [1, u, φ(u)] @ weights, where u = (x - origin) @ metric, x is the landmarks' "
        "coordinates in a row, and φ are Gaussians. Any adaptation is folded into these.",
        MODEL,
    ),
    "contour-evaluation": Kind("Errors of training and adaptation on held-out recordings.", EVALUATION),
    "contrast": Kind(
        "A comparison of conditions. `difference`, its simultaneous 95% band `low` to `high`, the corrected "
        "`p_value`, `t`, `se`, `df`, and the counts `speakers` and `agreeing` have the data's dimensions, "
        "after `pair` if there are more than two levels. `speaker_difference` has `speaker` before those, "
        "`level_mean` has `level`, and `speaker_mean` has both. For an interaction, `difference` is that "
        "between differences, and `simple_difference`, `simple_low` and so on give each "
        "`interaction_level`'s own, after `simple_pair` if there are several. For contours and EMA, "
        "`speaker_radius` is the 95% error of a speaker's mean as a distance. Images are placed by `affine` "
        "and fields by `node_affine`, and an atlas leaves its `mean_image` at the peak. `attrs['summary']` "
        "gives the finding in words.",
        CONTRAST,
    ),
    "tagged": Kind(
        "Motion and strain of the tissue that lies at each voxel in the first frame. Each subject has its "
        "own grid, with about three voxels to a tag, and is padded with NaN.",
        TAGGED,
    ),
    "tokens": Kind(
        "Labelled intervals, or whole recordings. Each variable of the source that had `frame` has `token` "
        "in its place, and then `step` if several moments were taken. `attrs['source_kind']` names the "
        "source's kind. Subjects with fewer tokens are padded with NaN.",
        TOKENS | STEP,
    ),
}
