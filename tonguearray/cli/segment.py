"""``tonguearray segment`` and ``tonguearray surface``."""

from pathlib import Path
from typing import Annotated

import tonguearray as ta
from tonguearray.cli.app import Cluster, Output, Overwrite, app
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.session import session


@app.add()
def segment(
    store: Annotated[str, Argument(help="A cine store with at least one traced frame.")],
    output: Output,
    add: Annotated[
        list[tuple[str, int, str]] | None,
        Option(
            help="A further tracing. In an earlier result, only that subject's speaker is done again.",
            metavar="SUBJECT FRAME FILE",
        ),
    ] = None,
    overwrite: Overwrite = False,
    cluster: Cluster = None,
) -> None:
    """Make masks for every frame, from one traced frame a speaker or one traced speaker."""
    cine = ta.open_store(store, kind="cine")
    tracings = {(subject, frame): file for subject, frame, file in add or ()}
    with session(cluster):
        result = ta.cine.segment(cine, output, add=tracings, overwrite=overwrite)
    masked, traced = (int(result[name].sum()) for name in ("has_mask", "traced"))
    print(f"Wrote {output}: masks in {masked:,} frames, of which you traced {traced:,}.")
    for line in ta.cine.advice(result, frames=True):
        print(line)


@app.add()
def surface(
    store: Annotated[str, Argument(help="A cine store with masks.")],
    output: Output,
    marks: Annotated[
        Path | None,
        Option(
            help="For masks that are neither the tongue nor the three regions: a table of subject, frame, "
            "point (tip or root) and x, y, z in LPS mm, on one frame."
        ),
    ] = None,
    points: Annotated[int, Option(help="Points on each contour.")] = 24,
    label: Annotated[
        int | None, Option(help="The tongue's label. Default: the lowest of three regions, or all.")
    ] = None,
    overwrite: Overwrite = False,
    cluster: Cluster = None,
) -> None:
    """Trace the tongue's midsagittal surface in the masks, as a store of contours."""
    from tonguearray.store import staging

    cine = ta.open_store(store, kind="cine")
    table = None if marks is None else ta.io.read_marks(marks)
    with session(cluster), staging(output, overwrite=overwrite) as stage:
        stage.seal(ta.cine.surface_contours(cine, marks=table, points=points, label=label))
    print(f"Wrote {output}: contours of {points} points in {int(cine['has_mask'].sum()):,} frames.")
