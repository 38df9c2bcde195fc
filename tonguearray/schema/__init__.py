"""The kinds of dataset. One table drives validation, encoding and the format page."""

from tonguearray.schema import cine, contours
from tonguearray.schema.spec import Kind

KINDS: dict[str, Kind] = {
    **cine.KINDS,
    **contours.KINDS,
}
