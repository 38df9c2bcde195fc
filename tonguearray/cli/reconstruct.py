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
    remarks = {
        name: f"stacks moved by {' / '.join(f'{mm:.1f}' for mm in moved)} mm".replace("nan", "-")
        + f" and {' / '.join(f'{frames:.1f}' for frames in lag)} frames".replace("nan", "-")
        for name, moved, lag in zip(
            cine.subject.values, cine.stack_distortion.values, cine.stack_lag.values, strict=True
        )
    }
    print_subjects(cine, remarks, output)
