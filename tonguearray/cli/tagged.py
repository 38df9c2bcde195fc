"""``track``."""

from typing import Annotated

import tonguearray as ta
from tonguearray.cli.app import Cluster, Output, Overwrite, app
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.session import session


@app.add()
def track(
    stores: Annotated[
        list[str], Argument(help="Cine stores of tagged movies: one for each direction, or one grid.")
    ],
    output: Output,
    start: Annotated[int, Option(help="Measure from this frame, as when the first has no tags.")] = 0,
    frames: Annotated[int | None, Option(help="Use only this many frames.")] = None,
    correct: Annotated[bool, Option(help="Correct movement and timing between the movies.")] = True,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure motion and strain from tagged MRI."""
    from tonguearray.store.describing import printable
    from tonguearray.tagged.pattern import described

    datasets = [ta.open_store(url, kind="cine") for url in stores]
    with session(cluster):
        result = ta.tagged.track(
            datasets, output, start=start, frames=frames, correct=correct, overwrite=overwrite
        )
    for name in result.subject.values:
        one = result.drop_dims(["z", "picture_z"]).sel(subject=name).compute().dropna("tag")
        last = one.readable.values[one.length.item() - 1]
        print(f"{printable(name)}: {one.length:d} frames. By the last, {last:.0%} of the tags can be read.")
        for n, spacing, way in zip(one.tag_stack, one.tag_spacing, one.tag_direction.values, strict=True):
            print(f"  {stores[int(n)]} has tags {described(float(spacing), way)}")
        for store, shift, lag in zip(stores[1:], one.stack_shift[1:], one.stack_lag[1:], strict=True):
            print(f"  {store} was moved by {shift:.1f} mm, and by {lag:.0f} frame(s) in time")
    print(f"Wrote {output}.")
