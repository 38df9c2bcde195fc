"""``tonguearray gestures``."""

from typing import Annotated

import tonguearray as ta
from tonguearray.cli.app import Cluster, Following, Match, Output, Overwrite, Previous, app
from tonguearray.cli.measures import print_table
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.session import session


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
        str | None, Option(help="up, down, forward or back. Default: gaps go down, and sensors up.")
    ] = None,
    threshold: Annotated[float, Option(help="The share of peak speed that bounds a movement.")] = 0.2,
    tangential: Annotated[
        bool, Option(help="Use a sensor's speed along its path, or only that in the direction.")
    ] = True,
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
        )
        stage.seal(result)
    found, unclear = int(result["found"].sum()), result.attrs["without_gesture"]
    print(f"Wrote {output}: {found:,} gestures.")
    if unclear:
        print(f"{unclear:,} more tokens have no clear gesture, so their values are missing (NaN).")
    if unclear > found / 4:
        print("To find more, check --direction, or try --no-tangential for a sensor that moves in loops.")
    print_table(ta.measures.summary(result))
