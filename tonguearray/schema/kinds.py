"""The table of all kinds."""

from tonguearray.schema import (
    atlas,
    cine,
    comparison,
    components,
    contours,
    gestures,
    measures,
    models,
    stats,
    tagged,
    tokens,
)
from tonguearray.schema.spec import Kind

KINDS: dict[str, Kind] = {
    **cine.KINDS,
    **atlas.KINDS,
    **comparison.KINDS,
    **components.KINDS,
    **contours.KINDS,
    **models.KINDS,
    **measures.KINDS,
    **gestures.KINDS,
    **tokens.KINDS,
    **stats.KINDS,
    **tagged.KINDS,
}
