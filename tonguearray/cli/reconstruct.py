"""``tonguearray reconstruct``."""

from typing import Annotated

import tonguearray as ta
from tonguearray.cli.app import Cluster, Output, Overwrite, app
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.session import session


@app.add()
def reconstruct(
    stacks: Annotated[
        list[str], Argument(help="Cine stores, one an orientation. The first gives the axes and times.")
    ],
    output: Output,
    spacing: Annotated[float | None, Option(help="Voxel size in mm. Default: the finest pixels.")] = None,
    frames: Annotated[int | None, Option(help="Use only this many frames from the start.")] = None,
    correct: Annotated[bool, Option(help="Correct distortion, movement and timing between stacks.")] = True,
    keep_first: Annotated[
        bool,
        Option("--keep-first", help="Keep the first stack's geometry, even if it seems distorted."),
    ] = False,
    overwrite: Overwrite = False,
    cluster: Cluster = None,
) -> None:
    """Combine stacks of thick slices into one isotropic movie for each subject."""
    from tonguearray.cli.cine_summary import print_subjects

    datasets = [ta.open_store(url, kind="cine") for url in stacks]
    with session(cluster):
        cine = ta.cine.reconstruct(
            datasets,
            output,
            spacing=spacing,
            frames=frames,
            correct=correct,
            keep_first=keep_first,
            overwrite=overwrite,
        )
    moved, late = (
        [" / ".join(f"{each:.1f}" for each in row).replace("nan", "-") for row in cine[name].values]
        for name in ("stack_distortion", "stack_lag")
    )
    rows = zip(cine.subject.values, moved, late, strict=True)
    remarks = {name: f"stacks moved by {mm} mm and {lag} frames" for name, mm, lag in rows}
    print_subjects(cine, remarks, output)
