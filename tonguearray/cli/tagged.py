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
    start: Annotated[int, Option(help="Skip this many frames, if the first has no tags.")] = 0,
    frames: Annotated[int | None, Option(help="Use only this many frames.")] = None,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure motion and strain from tagged MRI."""
    import numpy as np

    from tonguearray.store.describing import printable
    from tonguearray.tagged.pattern import Tags

    datasets = [ta.open_store(url, kind="cine") for url in stores]
    with session(cluster):
        result = ta.tagged.track(datasets, output, start=start, frames=frames, overwrite=overwrite)
    tables = result[["tag_stack", "tag_spacing", "tag_direction", "readable", "length"]].compute()
    for name in tables.subject.values:
        one = tables.sel(subject=name).dropna("tag")
        last = one.readable.values[one.length.item() - 1]
        print(f"{printable(name)}: {one.length:d} frames. By the last, {last:.0%} of the tags can be read.")
        for store, spacing, way in zip(one.tag_stack, one.tag_spacing, one.tag_direction, strict=True):
            tags = Tags((2 * np.pi * way / spacing).values, 0)
            print(f"  {stores[int(store)]} has tags {tags.described()}")
    print(f"Wrote {output}.")
