"""``tonguearray tokens`` and ``tonguearray cut``."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tonguearray as ta
from tonguearray.cli.app import Cluster, Following, Match, Output, Overwrite, Previous, app
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.session import session

if TYPE_CHECKING:
    import xarray as xr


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
        Option(
            help="onset, middle (the default), offset or a share from 0 to 1; several with commas.",
            commas=True,
        ),
    ] = None,
    steps: Annotated[int | None, Option(help="Or this many moments, from onset to offset.")] = None,
    table: Annotated[
        Path | None,
        Option(help="A table of stimuli or speakers to join, by subject, recording, prompt or label."),
    ] = None,
    on: Annotated[
        list[str] | None,
        Option(help="The table's columns to match by, as in word or item=recording.", commas=True),
    ] = None,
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
        found = ta.annotations.tokens(
            data,
            tier=tier,
            match=match,
            previous=previous,
            following=following,
            at=at[0] if at and len(at) == 1 else at or None,
            steps=steps,
            table=table,
            on=on or None,
            time_offset=time_offset,
        )
        stage.seal(found)
    print_counts(found, output)


def counted(count: int, noun: str, ending: str = "s") -> str:
    """Return a count with its noun, which has this ending unless there is just one."""
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def print_counts(found: "xr.Dataset", output: str) -> None:
    """Say how many tokens were written, and by what they can be compared."""
    from tonguearray.blocks import is_filled
    from tonguearray.names import listed
    from tonguearray.recordings import columns

    real = found["start"].notnull().values
    counts = real.sum(axis=1)
    print(f"Wrote {output}: {counted(counts.sum(), 'token')} of {counted((counts > 0).sum(), 'subject')}.")
    if labels := Counter(filter(None, found["label"].values[real])).most_common():
        print(f"Labels: {listed([f'{label} ({count:,})' for label, count in labels], 12)}.")
    if not counts.all():
        print(f"No tokens in: {listed([*found['subject'].values[counts == 0]])}.")
    if outside := found.attrs.get("tokens_without_frames"):
        print(f"Left out for lying outside the frames: {counted(outside, 'matching interval')}.")
    names = set(columns(found, ("subject", "token"))) & set(found.coords) - {"token", "start", "end", "time"}
    filled = [name for name in sorted(names) if is_filled(found[name].values).any()]
    print(f"Columns to compare by: {listed(filled, 30)}.")


@app.add()
def cut(
    store: Annotated[str, Argument(help="A store of cine, contours, EMA or measures, with labels.")],
    output: Output,
    tier: Annotated[str | None, Option(help="Default: the tier that has these labels.")] = None,
    match: Match = None,
    previous: Previous = None,
    following: Following = None,
    margin: Annotated[float, Option(help="Seconds to keep before and after each stretch.")] = 0.0,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Cut each matching word or phrase out, as a recording of its own with its labels and sound."""
    from tonguearray.names import listed
    from tonguearray.recordings import recordings

    with session(cluster):
        data = ta.open_store(store)
        data = ta.annotations.cut(
            data, tier=tier, match=match, previous=previous, following=following, margin=margin
        )
        ta.write_store(data, output, overwrite=overwrite)
    speakers = counted(len(set(data["speaker"].values)), "speaker")
    print(f"Wrote {output}: {counted(len(recordings(data)), 'stretch', 'es')} of {speakers}.")
    if data.attrs["without_stretch"]:
        print(f"Left out, as nothing matches: {listed(data.attrs['without_stretch'])}.")
    if missed := data.attrs["tokens_without_frames"]:
        print(f"Left out for holding under two frames: {counted(missed, 'matching interval')}.")
