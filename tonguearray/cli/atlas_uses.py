"""``atlas modes``, ``synthesise``, ``compare`` and ``publish``."""

import warnings
from pathlib import Path
from typing import Annotated

import tonguearray as ta
from tonguearray.cli.app import Atlas, Cluster, Output, Overwrite, atlas_app
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.session import session
from tonguearray.outputs import check_free


@atlas_app.add()
def modes(atlas: Atlas) -> None:
    """Print the percentage of variance in each mode, at each event or frame, as in the paper's Table 4."""
    from tonguearray.schema.atlas import RELIABLE

    table = ta.atlas.mode_table(ta.open_store(atlas, kind="atlas"))
    print("Percentage of the displacements' variance:")
    rows = table.to_pandas().map("{:.2f}".format)
    if "reliability" in table.coords:
        rows += table.reliability.to_pandas().map(lambda share: "?" if share < RELIABLE else " ")
    rows = rows.rename(columns=lambda mode: f"PC{mode + 1}").rename_axis(columns=None)
    if "event" in table.dims:
        rows.insert(0, "frame", table.frame.values)
    print(rows.reset_index().to_string(index=False))
    if "reliability" in table.coords and (table.reliability < RELIABLE).any():
        print("? marks a mode of which over half may be noise.")


@atlas_app.add()
def synthesise(
    atlas: Atlas,
    output: Annotated[Path, Option("--output", "-o", help="A folder for the NIfTI files.")],
    frame: Annotated[int, Option(help="The atlas frame.")],
    scores: Annotated[list[float], Option(help="SDs along the leading modes, such as 3,0,-1.", commas=True)],
    overwrite: Overwrite = False,
) -> None:
    """Write the volume, mask and muscles of a frame at a combination of modes."""
    volumes = ta.atlas.synthesise(ta.open_store(atlas, kind="atlas"), frame, scores).drop_vars("affine")
    files = {output / f"{name}.nii.gz": volume for name, volume in volumes.items()}
    check_free(*files, overwrite=overwrite)
    for path, volume in files.items():
        ta.io.write_volume(volume, path)
    print(f"Wrote {', '.join(map(str, files))}.")


@atlas_app.add()
def compare(
    atlas: Annotated[str, Argument(help="An atlas of normal speakers: built, labelled or published.")],
    store: Annotated[str, Argument(help="A cine store of new speakers.")],
    output: Output,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Place new speakers in an atlas, and map how their motion differs from the normal group's."""
    from tonguearray.atlas.comparison.chances import LEVEL
    from tonguearray.atlas.comparison.pipeline import not_tested

    normal, cine = ta.open_store(atlas, kind="atlas"), ta.open_store(store, kind="cine")
    with session(cluster), warnings.catch_warnings(action="ignore", category=ta.atlas.AlignmentWarning):
        result = ta.atlas.compare(normal, cine, output, overwrite=overwrite)
    print(f"Wrote {output}. Against {result.normal_speakers:d} normal speakers:")
    for subject in result.subject.values[result.exclusion.values == ""]:
        one = result.sel(subject=subject)
        peak, least = (
            ", ".join(str(round(mm)) for mm in one[name].values)
            for name in ("peak_position", "least_range_position")
        )
        print(
            f"{subject}: p = {one.p_value:.2g}{' *' if one.p_value < LEVEL else ''}. It moves "
            f"{one.overall_range:.0%} as far as normal overall, and {one.least_range:.0%} as far at "
            f"({least}) mm. Its peak deviation is {one.peak_deviation:.2f} SD at ({peak}) mm in frame "
            f"{one.peak_frame:.0f}. Its head moves by {one.head_movement.max():.1f} mm."
        )
    if result.threshold.isnull():
        print("There are no p-values, as those need at least three normal speakers who differ.")
    else:
        flagged = f"{(result.p_value < LEVEL).sum():d} of {result.p_value.count().item():d}"
        print(f"{flagged} differ from normal at p < {LEVEL:g} (marked *).")
        print(f"By chance alone, {LEVEL:.0%} of normal speakers would be marked.")
    if names := not_tested(result):
        print(names)


@atlas_app.add()
def publish(atlas: Atlas, output: Output, cluster: Cluster = None, overwrite: Overwrite = False) -> None:
    """Write the population's atlas, modes and norms, with nothing of any one subject."""
    built = ta.open_store(atlas, kind="atlas")
    with session(cluster):
        public = ta.atlas.publish(built, output, overwrite=overwrite)
    print(f"Wrote {output}: {public.normal_speakers:d} speakers' atlas, with {public.sizes['mode']} modes.")
    print(f"It holds only {', '.join(sorted(map(str, public.data_vars)))}.")
