"""``tonguearray contrast``."""

from typing import Annotated

import tonguearray as ta
from tonguearray.cli.app import Cluster, Output, Overwrite, app
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.session import session
from tonguearray.cli.tokens import Table, several


@app.add()
def contrast(
    store: Annotated[str, Argument(help="A store of tokens, contours, EMA or measures, or an atlas.")],
    by: Annotated[str, Option(help="The column that holds the conditions, or a number such as age.")],
    output: Output,
    levels: Annotated[
        list[str] | None,
        Option(help="The conditions, with commas. The difference is the second minus the first."),
    ] = None,
    within: Annotated[
        list[str] | None, Option(help="Columns to balance, such as the vowel, with commas.")
    ] = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Use only tokens with this value, or several with commas."),
    ] = None,
    variable: Annotated[
        list[str] | None,
        Option(help="What to compare. For an atlas: position (the default), range or timing."),
    ] = None,
    table: Table = None,
    permutations: Annotated[int, Option(help="How many relabellings to draw.")] = 5000,
    seed: Annotated[int, Option(help="Fixes which are drawn.")] = 0,
    align: Annotated[
        bool | None,
        Option(help="Lay speakers' tongues over each other first. Default: if their frames differ."),
    ] = None,
    predicted: Annotated[bool, Option("--predicted", help="Use predicted points too.")] = False,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Test whether conditions or groups differ, and say where, when and by how much."""
    from tonguearray.store import staging

    with staging(output, overwrite=overwrite, kind="contrast") as stage, session(cluster):
        data = ta.open_store(store)
        result = ta.stats.contrast(
            data if table is None else ta.annotations.join(data, table),
            by=by,
            levels=several(levels),
            within=several(within),
            where={
                name: several([wanted]) for name, _, wanted in (each.partition("=") for each in where or ())
            },
            variable=several(variable),
            permutations=permutations,
            seed=seed,
            align=align,
            predicted=predicted,
        )
        stage.seal(result)
    print(result.attrs["summary"])
    print(f"Wrote {output}. See its figures with `tonguearray report`.")
