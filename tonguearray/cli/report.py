"""``tonguearray report``."""

from pathlib import Path
from typing import Annotated

import typer

import tonguearray as ta
from tonguearray.cli.app import Overwrite, app


@app.command()
def report(
    store: Annotated[str, typer.Argument(help="A store of any kind.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The page. Default: NAME.html beside NAME.zarr.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a store as one HTML page, which works offline."""
    from tonguearray.store.describing import in_bytes

    dataset, name = ta.open_store(store), beside(store)
    page = ta.report.write_page(dataset, output or f"{name}.html", title=name.name, overwrite=overwrite)
    print(f"Wrote {page} ({in_bytes(page.stat().st_size)}). Open it in a browser.")


def beside(store: str) -> Path:
    """A store's path without its suffix. For a remote store, that name in the current folder."""
    path = Path(Path(store.split("?")[0]).name if "://" in store else store).expanduser()
    path = path.resolve() if path.name in ("", "..") else path
    return path.with_name(path.name.removesuffix(".zip").removesuffix(".zarr") or "store")
