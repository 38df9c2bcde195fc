"""From a template and any recordings to a store of components and scores."""

import os

import numpy as np
import xarray as xr

from tonguearray.atlas.articulation.fitting import Speaker, fit
from tonguearray.atlas.core.cohort import recordings_by_speaker
from tonguearray.atlas.maps import transport
from tonguearray.blocks import padded
from tonguearray.cine.movies import movies_of
from tonguearray.errors import InputError
from tonguearray.schema import KINDS, validate
from tonguearray.schema.components import TEMPLATE
from tonguearray.store import fingerprint, provenance, staging
from tonguearray.store.stage import Stage
from tonguearray.tasks import task

MOST_COMPONENTS = 100
_VARIABLES = KINDS["components"].variables
_MODEL = ("pattern", "explained_variance", "reliability")


def components(
    template: xr.Dataset,
    cine: xr.Dataset,
    url: str | os.PathLike[str],
    *,
    count: int = 12,
    overwrite: bool = False,
) -> xr.Dataset:
    """Find the main patterns of movement over all frames of all speakers, and score every frame on them.

    Each frame is placed on the template, and turned into each voxel's share of tissue. The patterns are the
    principal components of those shares, less each speaker's mean. The speakers may say anything.

    Parameters
    ----------
    template
        A reference space or an atlas, of any speakers and words. Or an earlier result of this function, whose
        components are then kept as they are, and only score the recordings.
    cine
        The recordings: single slices or volumes. Subjects with the same ``speaker`` column share a mean.
    url
        Where to write the store. After an interruption, the same call does only the rest.
    count
        The most components to find, up to 100. A finished model keeps its own number.
    overwrite
        Replace an earlier store, once the new one is whole.

    Returns
    -------
    xarray.Dataset
        The ``components`` store, opened: ``score(subject, frame, component)`` in SDs, with the recordings'
        times, labels and columns, and each one's ``pattern``, ``explained_variance`` and ``reliability``.

    Examples
    --------
    >>> atlas, cine = ta.open_store("atlas.zarr"), ta.open_store("cine.zarr")
    >>> ta.atlas.components(atlas, cine, "components.zarr", count=2).score.shape
    (3, 4, 2)
    """
    template, cine = validate(template), validate(cine, "cine")
    if (kind := template.attrs["kind"]) not in ("reference", "atlas", "components"):
        raise InputError(f"The template must be a reference, an atlas or components, but is of kind {kind}.")
    if count not in range(1, MOST_COMPONENTS + 1):
        raise InputError(f"count must be a whole number from 1 to {MOST_COMPONENTS}, but is {count}.")
    finished = kind == "components"
    with staging(url, overwrite=overwrite, kind="components") as stage:
        settings = {
            "count": template.sizes["component"] if finished else count,
            "template": fingerprint(template),
        }
        attrs = {"kind": "components"} | provenance(settings, fingerprint(cine))
        stage.resume(attrs)
        model = template[[*TEMPLATE, *(_MODEL if finished else ())]].compute()
        model["reference_likeness"] = template.get("reference_likeness", xr.DataArray(0.0)).median()
        moved = transport(
            model.drop_dims("component") if finished else template,
            cine.drop_vars(["mask", "has_mask"], errors="ignore"),
        )
        speakers = _surveyed(stage, moved)
        if finished:
            patterns = model.pattern.values.reshape(settings["count"], -1)
            stage.parts.save("moving", {"where": (moving := patterns.any(axis=0))})
            stage.parts.save("model", {"pattern": patterns[:, moving]})
            scores = _scores(stage, speakers)
        else:
            fit(stage, speakers, int(count))
            scores, found = _scores(stage, speakers), stage.parts.load("model")
            # Each pattern is made as large as one SD of its scores.
            spread = np.sqrt(np.nanmean(np.square(scores), axis=(0, 1), dtype=float)).astype(np.float32)
            moving = stage.parts.load("moving")["where"].reshape(model.reference_image.shape)
            pattern = np.zeros((len(spread), *moving.shape), np.float32)
            pattern[:, moving] = spread[:, None] * found["pattern"]
            found |= {"pattern": pattern, "component": np.arange(1, len(spread) + 1)}
            model = model.assign({name: (_VARIABLES[name].dims, values) for name, values in found.items()})
            scores /= spread
        columns = [name for name, each in moved.coords.items() if set(each.dims) <= {"subject", "frame"}]
        labels = moved[[name for name in (*_VARIABLES, *columns) if name in moved and name not in TEMPLATE]]
        result = labels.merge(model).assign(score=(_VARIABLES["score"].dims, scores))
        attrs["not_placed"] = moved.attrs["not_placed"]
        return stage.seal(result.drop_attrs(deep=False).assign_attrs(attrs))


def _surveyed(stage: Stage, moved: xr.Dataset) -> list[Speaker]:
    movies = movies_of(moved, stage)
    speakers = [
        Speaker({row: movies[row] for row in rows}, stage.parts, f"speakers/{n}")
        for n, rows in enumerate(recordings_by_speaker(moved).values())
    ]
    stage.run("Surveying the speakers", {one.part: task(one.survey) for one in speakers})
    return speakers


def _scores(stage: Stage, speakers: list[Speaker]) -> np.ndarray:
    """Return ``(subject, frame, component)`` scores, with the subjects in the dataset's order."""
    tasks = {f"{one.part}/scores": task(one.scores) for one in speakers}
    stage.run("Scoring frames", tasks)
    found = {int(row): own for name in tasks for row, own in stage.parts.load(name).items()}
    return padded([found[row] for row in sorted(found)])
