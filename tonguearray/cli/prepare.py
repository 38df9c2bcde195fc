"""``tonguearray contours prepare``."""

from typing import Annotated

import tonguearray as ta
from tonguearray.cli.app import Output, Overwrite, contours_app
from tonguearray.cli.parsing import Argument, Option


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
            bite_plane=_angle_or_path(bite_plane),
            polar=polar,
            origin=origin,
        )
        stage.seal(prepared)
    for name, angle in prepared.attrs["settings"]["bite_plane"].items():
        own = prepared.sel(subject=name)
        unsure = f", {own['unsure_points']:,} points of low confidence" if min_confidence else ""
        levelled = f"; levelled a bite plane of {angle:.1f} degrees" if angle else ""
        print(
            f"{name}: points {own['first_point']:d} to {own['last_point']:d}; dropped "
            f"{own['stray_points']:,} stray points, {own['collapsed_splines']:,} collapsed splines"
            f"{unsure}{levelled}"
        )
    print(f"Wrote {output}: {prepared.sizes['point']} points.")


def _angle_or_path(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text
