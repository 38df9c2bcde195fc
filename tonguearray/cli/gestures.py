"""``tonguearray gestures`` and ``tonguearray coordination``."""

from typing import Annotated, Literal

import tonguearray as ta
from tonguearray.cli.app import Cluster, Following, Match, Output, Overwrite, Previous, app
from tonguearray.cli.measures import print_table
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.session import session
from tonguearray.cli.tokens import counted, print_counts


@app.add()
def gestures(
    store: Annotated[str, Argument(help="A store of measures, or of EMA or other data to measure.")],
    output: Output,
    signal: Annotated[
        str | None,
        Option(
            "--signal",
            "--sensor",
            help="A sensor such as TT, or a measure such as lip_aperture. Default: each consonant's own.",
        ),
    ] = None,
    tier: Annotated[str | None, Option(help="Default: the phones, or else whole recordings.")] = None,
    match: Match = None,
    previous: Previous = None,
    following: Following = None,
    direction: Annotated[
        Literal["up", "down", "forward", "back"] | None, Option(help="Default: gaps go down, and sensors up.")
    ] = None,
    threshold: Annotated[float, Option(help="The share of peak speed that bounds a movement.")] = 0.2,
    tangential: Annotated[
        bool, Option(help="Use a sensor's speed along its path, or only that in the direction.")
    ] = False,
    cutoff: Annotated[
        float | None,
        Option(help="The filter's cutoff in Hz. Default: that of measure, or 20, or less if noisy."),
    ] = None,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Find each token's gesture: its onset, target, release and offset, amplitude and peak speed."""
    from tonguearray.store import staging

    with staging(output, overwrite=overwrite, kind="gestures") as stage, session(cluster):
        result = ta.measures.gestures(
            ta.open_store(store),
            signal=signal,
            tier=tier,
            match=match,
            previous=previous,
            following=following,
            direction=direction,
            threshold=threshold,
            tangential=tangential,
            cutoff=cutoff,
        )
        stage.seal(result)
    found, unclear = int(result["found"].sum()), result.attrs["without_gesture"]
    print(f"Wrote {output}: {counted(found, 'gesture')}.")
    if unclear:
        print(
            f"There is no clear gesture in {counted(unclear, 'more token')}, whose values are missing (NaN)."
        )
    if unclear > found / 4:
        print(
            f"To find more, check --signal and --direction{', or try --no-tangential' if tangential else ''}."
        )
    if shared := int(result["shared"].sum()):
        print(f"{shared:,} tokens share one movement with a neighbour. The column shared marks them.")
    print_table(ta.measures.summary(result))


@app.add()
def coordination(
    stores: Annotated[
        list[str], Argument(help="Gestures, or several sets of them from the same recordings.")
    ],
    output: Output,
    first: Annotated[
        str | None, Option(help="Only pairs whose first label fits this, as in --match.")
    ] = None,
    second: Annotated[str | None, Option(help="Only pairs whose second label fits this.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Time each gesture with the next: lags, overlap and c-centre, as tokens."""
    pairs = ta.measures.coordination([*map(ta.open_store, stores)], first=first, second=second)
    ta.write_store(pairs, output, overwrite=overwrite)
    print_counts(pairs, output)
    for name, reason in {
        "without_gesture": "a gesture is lacking",
        "one_movement": "both are one movement",
    }.items():
        if count := pairs.attrs[name]:
            print(f"In {counted(count, 'pair')} {reason}, so the values are missing (NaN).")
