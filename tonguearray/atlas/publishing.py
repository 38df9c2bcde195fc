"""An atlas that can leave the lab: what describes the population, and nothing of any one speaker."""

import os

import numpy as np
import xarray as xr
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist, squareform

from tonguearray.atlas.comparison.deviation import coarser
from tonguearray.atlas.comparison.norms import dominated, with_norms
from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.core.cohort import speaker_numbers, speaker_weights
from tonguearray.atlas.core.reading import registration_settings, space_of
from tonguearray.atlas.muscles.strain import without_strain
from tonguearray.errors import InputError
from tonguearray.registration.pyramid import finest_side, typical_size
from tonguearray.schema import require, validate
from tonguearray.schema.comparison import NORMS
from tonguearray.schema.muscles import MUSCLES
from tonguearray.store import fingerprint, provenance, staging

LEAST_SPEAKERS = 10
SPEAKERS_A_MODE = 4
_MOST_SHARE = 0.17
_SAME_ANATOMY = 0.005  # of the field of view: two people's maps differ by four times as much
_COVERED = 50  # per cent of the speakers, so at least five

# Only what is named here is published, whatever else an atlas has or comes to have.
_PUBLIC = (
    *("z", "y", "x", "frame", "time", "component", "along", "mode", "event", "affine", "node_affine"),
    *("reference_image", "image", "mask", "has_mask", "intensity_variance", "gradient_energy"),
    *("modes", "explained_variance", "timing_basis", "timing_mean"),
    *("words", "phones", "repetitive", "noise_variance"),
    *("moving", "mean_motion", "mode_reliability", *MUSCLES, *NORMS),
)


def publish(atlas: xr.Dataset, url: str | os.PathLike[str], *, overwrite: bool = False) -> xr.Dataset:
    """Write the population's atlas, leading modes, muscles and norms: enough for `compare`.

    No subject's image, field, scores, name or covariate goes with it, nor any variable or attribute of your
    own. Voxels that under half of the speakers cover are blank, as is a mode that shows mainly one speaker.
    Strain goes with it only if at least 10 speakers were tagged.

    Parameters
    ----------
    atlas
        As built or labelled, with at least 10 speakers in every frame. One mode is kept for every four.
    url
        A folder, a ``.zip`` file or an ``s3://`` address.
    overwrite
        Replace an earlier store, once the new one is whole.

    Returns
    -------
    xarray.Dataset
        An atlas with no ``subject``, opened.

    Examples
    --------
    >>> atlas = ta.atlas.build(ta.phantom.cohort(10, frames=3, shape=(24, 24, 1)), "atlas.zarr")
    >>> "subject" in ta.atlas.publish(atlas, "public.zip").dims
    False
    """
    atlas = validate(atlas, "atlas")
    require(atlas, "subject", "included", "coverage", "weight", "modes", "scores", "reference_displacement")
    space, speakers = space_of(atlas), _people(atlas)
    _check_enough(min(len(set(speakers[frame])) for frame in atlas.included.values.T))
    for frame in atlas.included.values.T:
        shares = np.bincount(speakers, speaker_weights(atlas, frame))
        if shares.max() > _MOST_SHARE:
            names = ", ".join(atlas.subject.values[speakers == shares.argmax()])
            raise InputError(
                f"{names} have the same anatomy, and make up {shares.max():.0%} of the atlas. Give one "
                "person's recordings the same speaker in the cohort's table, and build the atlas again."
            )
    tagged = atlas.has_strain.values.T if "has_strain" in atlas else np.zeros((0, 0), bool)
    if min((len(set(speakers[frame])) for frame in tagged if frame.any()), default=0) < LEAST_SPEAKERS:
        atlas = without_strain(atlas)
    with staging(url, overwrite=overwrite, kind="atlas") as stage:
        attrs = provenance(registration_settings(atlas), fingerprint(atlas))
        stage.resume(attrs | {"published": True})
        atlas = with_norms(stage, atlas, space)
        _check_enough(count := int(atlas.normal_speakers))
        atlas = _blanked(atlas.isel(mode=slice(count // SPEAKERS_A_MODE)), space, speakers)
        public = {name: atlas[name].variable for name in _PUBLIC if name in atlas.variables}
        result = xr.Dataset(public).drop_attrs().assign_attrs(attrs, kind="atlas")
        return stage.seal(result)


def _people(atlas: xr.Dataset) -> np.ndarray:
    """Number the subjects by person. Those with one anatomy are one person, whatever their names."""
    space, speakers = space_of(atlas), speaker_numbers(atlas)
    every = max(round((np.prod(space.nodes.shape) / 1000) ** (1 / 3)), 1)
    tissue = coarser(atlas.reference_image.values, space.grid, space.nodes)[::every, ::every, ::every] > 0.1
    maps = atlas.reference_displacement[..., ::every, ::every, ::every].values[..., tissue]
    apart = squareform(pdist(maps.reshape(len(maps), -1))) / np.sqrt(tissue.sum() or 1)
    same = apart < _SAME_ANATOMY * typical_size(space.grid) * finest_side(space.grid)
    counted = atlas.weight.values > 0
    return connected_components(same & counted & counted[:, None] | (speakers == speakers[:, None]))[1]


def _check_enough(speakers: int) -> None:
    if speakers < LEAST_SPEAKERS:
        raise InputError(
            f"Publishing needs at least {LEAST_SPEAKERS} speakers in every frame, as the mean and modes of "
            f"fewer give them away. This atlas has {speakers}; repetitions and copies count once. Build it "
            "from more."
        )


def _blanked(atlas: xr.Dataset, space: Space, speakers: np.ndarray) -> xr.Dataset:
    """Without the voxels and modes in which a few speakers would show."""
    covered, usually = atlas.coverage >= _COVERED, atlas.coverage.mean("frame").compute() >= _COVERED
    scores = atlas.scores.where(atlas.included, 0).transpose("frame", ...).values
    own = xr.Variable(
        ("frame", "mode"), [dominated(frame, atlas.weight.values, speakers) for frame in scores]
    )
    changed = {
        "image": atlas.image.where(covered),
        "reference_image": atlas.reference_image.where(usually),
        "modes": atlas.modes.where(~own, 0),
    }
    if "mask" in atlas:
        changed["mask"] = atlas.mask.where(covered, 0)
    if "timing_basis" in atlas:
        blocks = 2 ** np.ceil(np.log2(np.divide(usually.shape, atlas.timing_basis.shape[1:]))).astype(int)
        shares = usually.variable.astype(float).coarsen(
            dict(zip(usually.dims, blocks, strict=True)), "mean", "pad"
        )
        changed["timing_basis"] = atlas.timing_basis * (shares.values > 0.5)
    return atlas.assign(changed)
