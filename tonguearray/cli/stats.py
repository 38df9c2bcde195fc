"""``tonguearray tokens`` and ``tonguearray contrast``."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tonguearray as ta
from tonguearray.cli.app import Cluster, Following, Match, Output, Overwrite, Previous, app
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.session import session

if TYPE_CHECKING:
    import xarray as xr

Table = Annotated[
    Path | None,
    Option(help="A table of stimuli or speakers to join, by subject, recording, prompt or label."),
]


@app.add()
def tokens(
    store: Annotated[str, Argument(help="A store of contours, EMA, cine or measures.")],
    output: Output,
    tier: Annotated[
        str | None, Option(help="Default: the phones, or whole recordings if there is no pattern.")
    ] = None,
    match: Match = None,
    previous: Previous = None,
    following: Following = None,
    at: Annotated[
        list[str] | None,
        Option(help="onset, middle (the default), offset or a share from 0 to 1; several with commas."),
    ] = None,
    steps: Annotated[int | None, Option(help="Or this many moments, from onset to offset.")] = None,
    table: Table = None,
    time_offset: Annotated[float, Option(help="Seconds to add to the annotations' times.")] = 0.0,
    atlas: Annotated[
        str | None, Option(help="An atlas or reference space into which to bring cine frames.")
    ] = None,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Take labelled intervals, or whole recordings, at chosen moments or in normalised time."""
    from tonguearray.store import staging

    with staging(output, overwrite=overwrite, kind="tokens") as stage, session(cluster):
        data = ta.open_store(store)
        data = data if atlas is None else ta.atlas.transport(ta.open_store(atlas), data)
        moments = _several(at)
        found = ta.annotations.tokens(
            data,
            tier=tier,
            match=match,
            previous=previous,
            following=following,
            at=moments[0] if moments and len(moments) == 1 else moments,
            steps=steps,
            table=table,
            time_offset=time_offset,
        )
        stage.seal(found)
    _print_counts(found, output)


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
            levels=_several(levels),
            within=_several(within),
            where={
                name: _several([wanted]) for name, _, wanted in (each.partition("=") for each in where or ())
            },
            variable=_several(variable),
            permutations=permutations,
            seed=seed,
            align=align,
            predicted=predicted,
        )
        stage.seal(result)
    print(result.attrs["summary"])
    print(f"Wrote {output}. See its figures with `tonguearray report`.")


def _several(given: list[str] | None) -> list[str] | None:
    """The values of an option that is repeated, or given once with commas."""
    return [each.strip() for each in given[0].split(",")] if given and len(given) == 1 else given


def _print_counts(found: "xr.Dataset", output: str) -> None:
    from tonguearray.annotations.recordings import columns, listed

    real = found["start"].notnull().values
    counts = real.sum(axis=1)
    print(f"Wrote {output}: {counts.sum():,} tokens of {(counts > 0).sum():,} subjects.")
    if labels := Counter(filter(None, found["label"].values[real])).most_common():
        print(f"Labels: {listed([f'{label} ({count:,})' for label, count in labels], 12)}.")
    if not counts.all():
        print(f"No tokens in: {listed([*found['subject'].values[counts == 0]])}.")
    if outside := found.attrs["tokens_without_frames"]:
        print(f"{outside:,} more intervals match, but lie outside the frames.")
    names = set(columns(found, ("subject", "token"))) & set(found.coords) - {"token", "start", "end", "time"}
    print(f"Columns to compare by: {listed(sorted(names), 30)}.")
