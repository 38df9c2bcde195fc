"""``tonguearray export``."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import tonguearray as ta
from tonguearray.cli.app import app
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.selection import Frames, Recordings, Subjects, selected
from tonguearray.cli.session import session


@app.add()
def export(
    store: Annotated[str, Argument(help="A store of any kind.")],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            help="A folder; for tables, a .csv or .parquet file; or for one recording, an .mp4 or .gif file.",
        ),
    ],
    only: Annotated[
        list[Literal["images", "meshes", "animation", "tables", "sound", "warps", "speaker-images"]] | None,
        Option(help="The parts to write. Default: all but warps and speaker-images.", commas=True),
    ] = None,
    subjects: Subjects = None,
    recordings: Recordings = None,
    frames: Frames = None,
    format: Annotated[
        Literal["csv", "parquet"] | None,
        Option(help="For tables: csv (the default), or parquet, which keeps text exact."),
    ] = None,
    speed: Annotated[
        float | None, Option(help="Of an .mp4 or .gif: 1 is true speed, and 0.25 a quarter of it.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the earlier export there, with all its files.")
    ] = False,
) -> None:
    """Write a store as files for other programs: tidy tables, NIfTI, ITK warps, meshes, movies and sound."""
    dataset = selected(ta.open_store(store), store, subjects=subjects, recordings=recordings, frames=frames)
    with session():
        paths = ta.export.write_files(
            dataset, output, only=only, format=format, speed=speed, overwrite=overwrite
        )
    if len(paths) <= 5:
        return print(f"Wrote {', '.join(map(str, paths))}.")
    counts = Counter("".join(path.suffixes) for path in paths)
    print(
        f"Wrote {len(paths):,} files in {output}: {', '.join(f'{n:,} {end}' for end, n in counts.items())}."
    )
