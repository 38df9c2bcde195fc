"""A subject's frames with their maps from the reference space."""

from dataclasses import dataclass, replace

import numpy as np

from tonguearray.atlas.core.own_motion import LINK, carried
from tonguearray.atlas.core.recording import Moments
from tonguearray.grid import Grid
from tonguearray.registration.field import Field
from tonguearray.registration.pyramid import levels


@dataclass(frozen=True, eq=False)
class Posed:
    """Moments with their maps to the scanner: the field saved as ``base``, and then a matrix for each."""

    moments: Moments
    matrices: np.ndarray
    base: str | None = None

    def __len__(self) -> int:
        return len(self.matrices)

    def __getitem__(self, some: slice) -> "Posed":
        return replace(self, moments=self.moments[some], matrices=self.matrices[some])

    def base_field(self, grid: Grid) -> Field | None:
        """Return that field, on the nodes of the reference grid."""
        if self.base is None:
            return None
        return Field(self.moments.saved.parts.load(self.base, "steps")["steps"], levels(grid)[0].nodes)

    def own_fields(self, grid: Grid) -> Field:
        """Return the speaker's own motion in the reference space. Without an image, a moment has none."""
        moments, fields = self.moments, Field.zero(levels(grid)[0].nodes, len(self))
        if self.base is not None and moments.seen.any():
            fields.steps[moments.seen] = carried(
                moments.own_steps(), moments.saved.parts.load(self.base, *LINK)
            )
        return fields


def whole_map(field: Field, base: Field | None) -> Field:
    """Return a frame's field followed by the subject's reference field, as one field that does not fold."""
    return field if base is None else field.then(base).unfolded()
