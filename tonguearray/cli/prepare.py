"""``tonguearray contours prepare``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tonguearray as ta
from tonguearray.cli.app import Output, Overwrite, contours_app
from tonguearray.cli.parsing import Argument, Option

if TYPE_CHECKING:
    import xarray as xr


@contours_app.add()
def prepare(
    stores: Annotated[list[str], Argument(help="Stores of contours, whose point counts may differ.")],
    output: Output,
    points: Annotated[int, Option(help="How many points, at equal arc length.")] = 24,
    keep_points: Annotated[bool, Option("--keep-points", help="Do not resample.")] = False,
    span: Annotated[
        tuple[int, int] | None,
        Option(metavar="FIRST LAST", help="The points to use, from 0. Default: all that was traced."),
    ] = None,
    usual_span: Annotated[
        bool, Option("--usual-span", help="Keep only the stretch that nearly every frame has.")
    ] = False,
    smooth: Annotated[
        bool, Option("--smooth/--straight", help="Resample along a spline, or along straight segments.")
    ] = True,
    min_confidence: Annotated[float, Option(help="Drop points of lower confidence, 0 to 1.")] = 0.0,
    bite_plane: Annotated[
        str | None,
        Option(help="Level the bite plane: its rise towards the lips in degrees, or a trace of it."),
    ] = None,
    polar: Annotated[bool, Option("--polar", help="Add each point's radius and angle.")] = False,
    origin: Annotated[
        tuple[float, float] | None, Option(metavar="X Y", help="The polar origin. Default: the fan's.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Clean traced contours, give them evenly spaced points, and join stores."""
    from tonguearray.store import staging

    with staging(output, overwrite=overwrite) as stage:
        datasets = [ta.open_store(store, kind="contours") for store in stores]
        prepared = ta.contours.prepare(
            datasets,
            points=None if keep_points else points,
            span=span or ("usual" if usual_span else None),
            smooth=smooth,
            min_confidence=min_confidence,
            bite_plane=_bite_plane(
                bite_plane, [name for each in datasets for name in each["subject"].values]
            ),
            polar=polar,
            origin=origin,
        )
        stage.seal(prepared)
    for name, angle in prepared.attrs["settings"]["bite_plane"].items():
        own = prepared.sel(subject=name)
        print(
            f"{name}: points {own['first_point']:d} to {own['last_point']:d}; dropped "
            f"{own['stray_points']:,} stray points, {own['collapsed_splines']:,} collapsed splines"
            + f", {own['unsure_points']:,} points of low confidence" * bool(min_confidence)
            + f"; levelled a bite plane of {angle:.1f} degrees" * bool(angle)
        )
    print(f"Wrote {output}: {prepared.sizes['point']} points.")


def _bite_plane(given: str | None, subjects: list[str]) -> "float | xr.Dataset | None":
    """An angle, a store of traces, or a file of them. A lone subject's file need not name the subject."""
    try:
        return None if given is None else float(given)
    except ValueError:
        path = Path(str(given))
        traces = ta.io.read_contours(path) if path.is_file() else ta.open_store(str(given), kind="contours")
    alone = len(subjects) == traces.sizes["subject"] == 1
    return traces.assign_coords(subject=subjects) if alone else traces
