"""``atlas components``."""

from typing import Annotated

import tonguearray as ta
from tonguearray.cli.app import Cluster, Output, Overwrite, atlas_app
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.session import session


@atlas_app.add()
def components(
    template: Annotated[str, Argument(help="A reference or an atlas. Or finished components, to score on.")],
    store: Annotated[str, Argument(help="A cine store of any speech.")],
    output: Output,
    count: Annotated[int, Option(help="The most components to find.")] = 12,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the main patterns of movement in running speech, and score every frame on them."""
    inputs = (
        ta.open_store(template, kind=("reference", "atlas", "components")),
        ta.open_store(store, kind="cine"),
    )
    with session(cluster):
        result = ta.atlas.components(*inputs, output, count=count, overwrite=overwrite)
    names = {"explained_variance": "share of variance", "reliability": "r between halves"}
    table = result[list(names)].rename(names).to_pandas().reset_index()
    print(table.to_string(float_format="%.2f", index=False))
    print(f"Wrote {output}, with scores for {int(result.score[..., 0].count())} frames.")
    print(f"See it with `tonguearray report {output}`.")
