"""``atlas label``, ``atlas strain`` and ``atlas muscles``."""

from pathlib import Path
from typing import Annotated, Any, Literal

import tonguearray as ta
from tonguearray.cli.app import Atlas, Cluster, Output, Overwrite, atlas_app
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.session import session
from tonguearray.errors import InputError


@atlas_app.add()
def label(
    atlas: Atlas,
    muscles: Annotated[Path, Argument(help="A structural atlas's labels: NIfTI, NRRD or MetaImage.")],
    mask: Annotated[Path, Argument(help="That atlas's tongue mask.")],
    output: Output,
    frame: Annotated[
        int | None, Option(help="The frame to match, best at rest. Default: the first with a mask.")
    ] = None,
    tongue: Annotated[
        Path | None, Option(help="A mask of the tongue in that frame, in place of the atlas's own.")
    ] = None,
    name: Annotated[
        list[str] | None, Option(help="A label's name, such as 1=genioglossus. Repeat it for each.")
    ] = None,
    fibres: Annotated[
        Path | None, Option(help="That atlas's fibre directions, as three volumes in one file.")
    ] = None,
    fibre_axes: Annotated[
        Literal["voxel", "fsl", "ras", "lps"] | None,
        Option(help="Their axes: voxel for ANTs, fsl for FSL, ras for MRtrix."),
    ] = None,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Carry a structural atlas's muscles into every frame, and measure how they move."""
    read, pairs = ta.io.read_volume, [text.partition("=")[::2] for text in name or ()]
    if not all(number.strip().isdecimal() and text for number, text in pairs):
        raise InputError(f"Each --name must be a label and its name, such as 1=genioglossus. Got {name}.")
    inputs = ta.open_store(atlas, kind="atlas"), read(muscles), read(mask)
    with session(cluster):
        result = ta.atlas.label(
            *inputs,
            output,
            frame=frame,
            tongue=read(tongue) if tongue else None,
            names={int(number): text for number, text in pairs},
            fibres=ta.atlas.read_fibres(fibres, axes=fibre_axes or "") if fibres else None,
            overwrite=overwrite,
        )
    print(
        f"Wrote {output}. In frame {result.labelled_frame:d} the tongues' Dice is {result.surface_dice:.2f}."
    )
    steps = (result.muscle_displacement**2).sum("component", skipna=False) ** 0.5
    _print_muscles(result, {"largest mean step (mm)": steps.max("frame")}, "%.1f")
    print("Cine cannot show strain. Add it from tagged MRI with `track` and `atlas strain`.")


@atlas_app.add()
def strain(
    atlas: Annotated[str, Argument(help="An atlas or a comparison, best with muscles.")],
    tracked: Annotated[str, Argument(help="What `track` gave for some or all of its subjects.")],
    output: Output,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Carry strain from tagged MRI into an atlas, and give each muscle's strain over time."""
    inputs = ta.open_store(atlas, kind=("atlas", "comparison")), ta.open_store(tracked, kind="tagged")
    with session(cluster):
        result = ta.atlas.strain(*inputs, output, overwrite=overwrite)
    count = int(result.has_strain.any("frame").sum())
    print(f"Wrote {output}, with strain for {count} of {result.sizes['subject']} subjects.")
    if result.attrs["kind"] == "atlas" and "muscles" in result:
        columns = {
            "most lengthening": result.muscle_principal_strain.max(("frame", "principal")),
            "most shortening": result.muscle_principal_strain.min(("frame", "principal")),
            "least readable": result.muscle_readable.min("frame"),
        }
        if "fibres" in result:
            columns["most shortening along fibres"] = result.muscle_fibre_strain.min("frame")
        _print_muscles(result, columns, "%.2f")


def _print_muscles(result: Any, columns: dict[str, Any], number: str) -> None:
    table = result.muscle_name.to_dataset(name="name").assign(columns).to_pandas()
    print(table[["name", *columns]].to_string(float_format=number))


@atlas_app.add("muscles")
def subject_muscles(
    atlas: Annotated[str, Argument(help="A labelled atlas, or a comparison with one.")],
    store: Annotated[str, Argument(help="The cine store of its subjects.")],
    output: Output,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the subjects' movies with the muscles on their own voxels and frames."""
    labelled, cine = ta.open_store(atlas, kind=("atlas", "comparison")), ta.open_store(store, kind="cine")
    with session(cluster):
        ta.write_store(
            cine.assign(muscles=ta.atlas.subject_muscles(labelled, cine)), output, overwrite=overwrite
        )
    print(f"Wrote {output}, with the variable muscles for {cine.sizes['subject']} subjects.")
