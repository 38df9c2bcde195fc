"""``tonguearray report``."""

from pathlib import Path
from typing import Annotated

import tonguearray as ta
from tonguearray.cli.app import Overwrite, app
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.selection import Frames, Recordings, Subjects, selected


@app.add()
def report(
    store: Annotated[str, Argument(help="A store of any kind.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The page. Default: NAME.html beside NAME.zarr.")
    ] = None,
    subjects: Subjects = None,
    recordings: Recordings = None,
    frames: Frames = None,
    cine: Annotated[
        str | None,
        Option(
            help="For an atlas or a comparison, the cine store with its speakers' own movies. "
            "The page then holds their images."
        ),
    ] = None,
    no_cine: Annotated[
        bool, Option("--no-cine", help="Leave those movies out, which is the default.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Draw a store as one HTML page, which works offline."""
    from tonguearray.store.describing import in_bytes

    dataset = selected(ta.open_store(store), store, subjects=subjects, recordings=recordings, frames=frames)
    name, movies = beside(store), ta.open_store(cine, kind="cine") if cine and not no_cine else None
    page = ta.report.write_page(
        dataset, output or f"{name}.html", cine=movies, title=name.name, overwrite=overwrite
    )
    print(f"Wrote {page} ({in_bytes(page.stat().st_size)}). Open it in a browser.")


def beside(store: str) -> Path:
    """Return a store's path without its suffix or, for a remote store, that name in this folder."""
    path = Path(Path(store.split("?")[0]).name if "://" in store else store).expanduser()
    path = path.resolve() if path.name in ("", "..") else path
    return path.with_name(path.name.removesuffix(".zip").removesuffix(".zarr") or "store")
