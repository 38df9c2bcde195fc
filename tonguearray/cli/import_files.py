"""``tonguearray import contours``, ``import ema`` and ``import cine``. `io.options` has their options."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tonguearray as ta
from tonguearray.cli.app import Cluster, Output, Overwrite, import_app
from tonguearray.cli.cine_summary import print_subjects
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.session import session
from tonguearray.io.options import parameters

if TYPE_CHECKING:
    import xarray as xr

Paths = Annotated[list[Path], Argument(help="Files, folders, or a cohort table: subject,file[,...].")]
Images = Annotated[list[Path], Argument(help="Files, folders, or a cohort table: subject,image[,mask,...].")]
_SUBJECTS_LISTED = 40


def _command(kind: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Make a function the import of a kind, with that kind's options in place of its ``**options``."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        paths, output, *last, _ = inspect.signature(function).parameters.values()
        options = [
            p.replace(annotation=Annotated[p.annotation, Option(help=text)]) for p, text in parameters(kind)
        ]
        function.__signature__ = inspect.Signature([paths, output, *options, *last])  # type: ignore[attr-defined]
        return import_app.add(kind)(function)

    return register


@_command("contours")
def import_contours(paths: Paths, output: Output, *, overwrite: Overwrite = False, **options: Any) -> None:
    """Read tongue contours from AAA, DeepLabCut, EdgeTrak, SLURP, GetContours, tables or matrices."""
    contours, facts = ta.io.import_contours(paths, output, overwrite=overwrite, **options)
    _print_traces(contours, facts, output, f"{contours.sizes['point']} points")


@_command("ema")
def import_ema(paths: Paths, output: Output, *, overwrite: Overwrite = False, **options: Any) -> None:
    """Read fleshpoints from Carstens, NDI Wave, MVIEW, MOCHA, mngu0, X-ray microbeam, tables or matrices."""
    ema, facts = ta.io.import_ema(paths, output, overwrite=overwrite, **options)
    _print_traces(ema, facts, output, f"sensors {', '.join(ema['point'].values)}")


@_command("cine")
def import_cine(
    paths: Images, output: Output, *, overwrite: Overwrite = False, cluster: Cluster = None, **options: Any
) -> None:
    """Read cine MRI from NIfTI, NRRD, MetaImage, DICOM or video, with masks, labels and sound."""
    with session(cluster):
        cine, sources = ta.io.import_cine(paths, output, overwrite=overwrite, **options)
    print_subjects(cine, sources, output)


def _print_traces(dataset: "xr.Dataset", facts: dict[str, str], url: str, points: str) -> None:
    for subject in list(facts)[:_SUBJECTS_LISTED]:
        print(f"{subject}: {facts[subject]}")
    if len(facts) > _SUBJECTS_LISTED:
        print(f"and {len(facts) - _SUBJECTS_LISTED} more subjects")
    for note in dataset.attrs["assumed"]:
        print(f"Assumed: {note}.")
    if "interval_tier" in dataset:
        print(f"Tiers: {', '.join(filter(None, dict.fromkeys(dataset['interval_tier'].values.flat)))}.")
    described = ("subject",), ("subject", "frame")
    print(f"Columns: {', '.join(str(name) for name, c in dataset.coords.items() if c.dims in described)}.")
    print(f"Wrote {url}: {len(facts)} subject{'s' if len(facts) > 1 else ''}, {points}.")
