"""``measure``, and ``atlas trace``, which gives them a cohort's masks."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tonguearray as ta
from tonguearray.cli.app import Atlas, Cluster, Output, Overwrite, app, atlas_app
from tonguearray.cli.parsing import Argument, Option, comma_list
from tonguearray.cli.session import session
from tonguearray.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Marks = Annotated[
    Path | None,
    Option(
        help="MRI: a table of subject, frame, point (lips, tip, body, root or larynx) and x, y, z in LPS mm, "
        "which moves those zones. Marks on one subject serve all."
    ),
]


@app.add()
def measure(
    store: Annotated[str, Argument(help="A store of contours or EMA, or a cine or atlas with masks.")],
    output: Output,
    root_height: Annotated[
        float | None, Option(help="Contours: the root's height in mm. Default: one for each subject.")
    ] = None,
    cutoff: Annotated[
        float | None, Option(help="EMA: the low-pass filter's cutoff in Hz, or inf. Default: 20.")
    ] = None,
    lips: Annotated[
        list[str] | None, Option(help="EMA: the lips' sensors, if not UL,LL.", commas=True)
    ] = None,
    marks: Marks = None,
    region: Annotated[
        list[str] | None,
        Option(
            help="MRI: a name and its labels, such as lower=3,4. With lower, upper and rear it groups the "
            "vocal tract's labels. Other names give the brightness there. Repeat it for each."
        ),
    ] = None,
    discs: Annotated[
        Path | None,
        Option(
            help="MRI: give the brightness in discs, from a table of region, x, y, z and radius in LPS mm."
        ),
    ] = None,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure the tongue's shape, the sensors' movement or the vocal tract's gaps, in every frame."""
    from tonguearray.store import staging

    if discs and region:
        raise InputError("Give either --discs or --region.")
    with staging(output, overwrite=overwrite, kind="measures") as stage, session(cluster):
        result = ta.measures.measure(
            ta.open_store(store),
            root_height=root_height,
            cutoff=cutoff,
            lips=lips,
            marks=None if marks is None else ta.io.read_marks(marks),
            regions=discs or (_regions(region) if region else None),
        )
        result = stage.seal(result)
    print(f"Wrote {output}: measures of {result.attrs['rests_on']}.")
    print_table(ta.measures.summary(result))
    for line in ta.cine.advice(result):
        print(line)


@atlas_app.add()
def trace(
    atlas: Atlas,
    tracing: Annotated[Path, Argument(help="Labels drawn on the atlas: NIfTI, NRRD or MetaImage.")],
    output: Output,
    frame: Annotated[
        int | None, Option(help="The frame that was traced, if the file holds one volume.")
    ] = None,
    cine: Annotated[
        str | None, Option(help="The speakers' store. Default: give the atlas's own movie the masks.")
    ] = None,
    marks: Annotated[
        Path | None, Option(help="Points on the traced frame, as for `measure`, to carry along.")
    ] = None,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Make masks for every frame of every speaker, from one traced frame of the atlas."""
    with session(cluster):
        result = ta.atlas.trace(
            ta.open_store(atlas, kind="atlas"),
            tracing,
            output,
            frame=frame,
            cine=None if cine is None else ta.open_store(cine, kind="cine"),
            marks=None if marks is None else ta.io.read_marks(marks),
            overwrite=overwrite,
        )
    whose = "the atlas's mean movie" if cine is None else f"{result.sizes['subject']} subjects"
    print(f"Wrote {output}: masks in {int(result['has_mask'].sum()):,} frames of {whose}.")
    print("Check them with `tonguearray report`, and then run `tonguearray measure`.")


def _regions(given: list[str]) -> dict[str, list[int]]:
    try:
        pairs = [text.split("=") for text in given]
        return {name.strip().lower(): [*map(int, comma_list(labels))] for name, labels in pairs}
    except ValueError:
        raise InputError(f"Each --region is a name and its labels, such as lower=3,4. Got {given}.") from None


def print_table(table: "pd.DataFrame") -> None:
    print(table.head(30).to_string(index=False, float_format="%.3g", na_rep=""))
