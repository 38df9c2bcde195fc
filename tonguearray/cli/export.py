"""``tonguearray export``."""

from typing import Annotated

import typer

import tonguearray as ta
from tonguearray.cli.app import Output, Overwrite, app

_TABLE_KINDS = ("contours", "ema", "contour-model", "contour-evaluation")


@app.command()
def export(
    store: Annotated[str, typer.Argument(help="The store to export.")],
    output: Output,
    overwrite: Overwrite = False,
) -> None:
    """Write a store as files for other programs.

    Contours, fleshpoints, contour models and evaluations become long CSV tables. The output is a .csv file,
    with further tables beside it, or a folder.
    """
    dataset = ta.open_store(store, kind=_TABLE_KINDS)
    for path in ta.io.write_tables(ta.io.tables_of(dataset), output, overwrite=overwrite):
        print(f"Wrote {path}.")
