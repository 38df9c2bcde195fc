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
    overwrite: Overwrite = False,
    cluster: Cluster = None,
) -> None:
    """Make masks for every frame, from one traced frame a subject or one traced subject."""
    cine = ta.open_store(store, kind="cine")
    with session(cluster):
        result = ta.cine.segment(cine, output, overwrite=overwrite)
    given, masked = (each.has_mask.sum("frame").values for each in (cine, result))
    for name, before, after in zip(result.subject.values, given, masked, strict=True):
        source = (
            f"its {before} traced frame{'s' * int(before > 1)}" if before else "other subjects; check them"
        )
        print(f"{name}: {after - before} new masks, from {source}")
    print(f"Wrote {output}.")


@app.add()
def surface(
    store: Annotated[str, Argument(help="A cine store with masks.")],
    output: Output,
    marks: Annotated[
        Path | None,
        Option(
            help="For masks that cover more than the tongue: a table of subject, frame, point (tip or root) "
            "and x, y, z in LPS mm, on one frame."
        ),
    ] = None,
    points: Annotated[int, Option(help="Points on each contour.")] = 24,
    label: Annotated[int | None, Option(help="The tongue's label. Default: all labels.")] = None,
    overwrite: Overwrite = False,
    cluster: Cluster = None,
) -> None:
    """Trace the tongue's midsagittal surface in the masks, as a store of contours."""
    from tonguearray.store import staging

    cine = ta.open_store(store, kind="cine")
    table = None if marks is None else ta.io.read_marks(marks)
    with session(cluster), staging(output, overwrite=overwrite) as stage:
        contours = stage.seal(ta.cine.surface_contours(cine, marks=table, points=points, label=label))
    counts = contours.contour.isel(point=0, space=0).count("frame").values
    for name, count, length in zip(cine.subject.values, counts, cine.length.values, strict=True):
        print(f"{name}: contours in {count} of {length} frames")
    print(f"Wrote {output}: {points} points a contour.")
