"""The kinds of dataset. One table drives validation, encoding and the format page."""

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
from tonguearray.schema.validation import require as require
from tonguearray.schema.validation import validate as validate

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
