"""A cohort with its place in a reference space: one map a subject, for all of its frames (eq. 7)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.core.cohort import speaker_weights
from tonguearray.atlas.core.intake import model_of
from tonguearray.atlas.core.job import Round
from tonguearray.atlas.core.own_motion import carried, link
from tonguearray.atlas.core.posed import Posed
from tonguearray.atlas.core.reading import copy_to_parts
from tonguearray.atlas.core.recording import Moments, Recording
from tonguearray.atlas.settings import Settings
from tonguearray.errors import InputError
from tonguearray.grid import grid_of
from tonguearray.registration.field import Field
from tonguearray.registration.pyramid import Image
from tonguearray.schema import KINDS, require, validate
from tonguearray.store import Stage
from tonguearray.store.identity import digest
from tonguearray.tasks import blocks_of, call

NOT_ALIGNED = "could not be aligned"
_REMARKS = {"exclusion", "duplicate_of"}  # a reference of version 0.1.0 has neither


@dataclass(frozen=True, eq=False)
class RegisteredCohort:
    """Recordings, each with its map from the reference space.

    ``offsets`` move each head from where that map puts it to its mean position in this recording.
    """

    stage: Stage
    reference: xr.Dataset
    space: Space
    recordings: Sequence[Recording]
    offsets: np.ndarray

    @property
    def usable(self) -> np.ndarray:
        """Which subjects count in the atlas."""
        return self.reference.weight.values > 0

    @property
    def key(self) -> str:
        """A name for saved work that must be done again whenever other subjects count."""
        return digest(self.usable.tolist())[:12]

    def posed(self, subject: int, positions: ArrayLike) -> Posed:
        """Return one subject at these fractional positions, with its map and its head's movement."""
        recording, matrix = (
            self.recordings[subject],
            self.offsets[subject] @ self.reference.to_scanner.values[subject],
        )
        return Posed(recording.at(positions), recording.head_motion(positions) @ matrix, f"base/{subject}")

    def without(self, reasons: Mapping[int, str]) -> "RegisteredCohort":
        """Return the cohort with no weight for these subjects, and with the reasons on record."""
        said = [reasons.get(n, own) for n, own in enumerate(self.reference.exclusion.values)]
        weight = speaker_weights(self.reference, np.array([not each for each in said]))
        changed = {"exclusion": ("subject", np.array(said, object)), "weight": ("subject", weight)}
        return replace(self, reference=self.reference.assign(changed))


def place_cohort(
    stage: Stage, reference: xr.Dataset, recordings: Sequence[Recording], settings: Settings, *, fitted: bool
) -> RegisteredCohort:
    """Join the recordings to their maps in a reference space, which may be a whole atlas.

    ``fitted`` says that the maps were learnt on these very recordings' means. Otherwise each mean is matched
    to the reference image again, since the head and the tongue's mean posture differ between utterances.
    """
    declared = [name for name in KINDS["reference"].variables if name != "subject" and name not in _REMARKS]
    require(reference, "subject", *declared)
    names = [each.name for each in recordings]
    if unknown := sorted(set(names) - set(reference.subject.values)):
        raise InputError(f"The reference does not know {', '.join(unknown)}. Make it from the same cohort.")
    reference = reference[declared].drop_attrs(deep=False)
    if names != list(reference.subject.values):
        reference = reference.sel(subject=names)
    reference = validate(reference, "reference")
    reference["exclusion"] = "subject", np.where(reference.weight > 0, "", NOT_ALIGNED).astype(object)
    space = Space(grid_of(reference))
    if not np.allclose(space.nodes.affine, reference.node_affine):
        raise InputError(
            "The reference was cropped. Use it whole, or make it again with a region of interest."
        )
    ranges, matrices = reference.intensity_range.values, reference.to_scanner.values
    recordings = [each.ranged(*ends) for each, ends in zip(recordings, ranges, strict=True)]
    if not fitted:
        copy_to_parts(stage, "template/reference", reference.reference_image)
    tasks = {
        f"base/{n}": call(
            partial(_linked, space, recordings[n].mean, matrices[n], None if fitted else settings), block
        )
        for n, block in enumerate(blocks_of(reference.reference_displacement, subject=1))
    }
    stage.run("", tasks)
    offsets = np.stack([stage.parts.load(name, "offset")["offset"] for name in tasks])
    return RegisteredCohort(stage, reference, space, recordings, offsets)


def _linked(
    space: Space, mean: Moments, matrix: np.ndarray, rematch: Settings | None, displacement: np.ndarray
) -> dict[str, np.ndarray]:
    (model, _), base = model_of(mean.saved), space.field(displacement[0])
    parts, remainder, brightness = mean.saved.parts, None, None
    if rematch is not None:
        template = Image.of(parts.load("template/reference")["values"], space.grid)
        remainder = Round((1,)).run(rematch, template, mean.images()[0], matrix, Field.zero(base.grid), base)
        brightness = np.nan_to_num(template.at(2 * space.ladder[0].side).values).clip(1e-3, 0.3)
    linked = link(model, base, matrix, remainder, brightness)
    noise = carried(parts.load(f"noise/{mean.saved.number}", "steps")["steps"], linked)
    return linked | {"noise": noise - linked["posture"] if remainder else noise}
