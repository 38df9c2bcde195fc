"""``tonguearray demo``."""

from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

import tonguearray as ta
from tonguearray.cli.app import app
from tonguearray.cli.parsing import Argument
from tonguearray.cli.session import session

_PAGES = ("voicing.html", "atlas.html", "model.html", "predicted.html")


@app.add()
def demo(
    folder: Annotated[Path, Argument(help="Where to leave the results.")] = Path("tonguearray-demo"),
) -> None:
    """Simulate a small study, and take it from files to a finding, an atlas and a contour model."""
    from tonguearray.outputs import renewing
    from tonguearray.phantom.demo import MADE

    with session(), renewing(folder, _PAGES) as pages:
        outcome = ta.phantom.run_demo(folder)
        for page in _PAGES:
            cine = ta.open_store(folder / "cine.zarr") if page == "atlas.html" else None
            ta.report.write_page(ta.open_store((folder / page).with_suffix(".zarr")), pages / page, cine=cine)
    _print_outcome(outcome)
    print(f"\nIn {folder}:")
    for name, about in MADE.items():
        print(f"  {name:<16}{about}")
    print("\nOpen the reports in a browser:", *(folder / page for page in _PAGES), sep="\n  ")


def _print_outcome(outcome: Any) -> None:
    from tonguearray.phantom.demo import FEW, FRAMES, LANDMARKS, MISSING, SUBJECTS
    from tonguearray.phantom.voicing import ADVANCE

    atlas = outcome.atlas
    print(
        f"\nUltrasound, in which the root is truly {ADVANCE:g} mm further forward in /d/ than in /t/:\n"
        f"{indent(outcome.finding, '  ')}\n"
        f"Atlas of {SUBJECTS} speakers in {FRAMES} frames, against the truth:\n"
        f"  the same tongue tissue meets within {atlas.tissue_spread:.2f} mm of its mean "
        f"({atlas.tissue_spread_before:.1f} mm unaligned)\n"
        f"  the worst event's SD is {max(atlas.event_sd.values()):.2f} frames "
        f"({max(atlas.event_sd_before.values()):.2f} unaligned)\n"
        f"Contours from {len(LANDMARKS)} landmarks, against the truth of held-out recordings:\n"
        f"  {outcome.predicted:.2f} mm, learnt with {MISSING:.0%} of the other points missing "
        f"({outcome.mean_shape:.1f} mm for the mean shape)\n"
        f"  {outcome.adapted:.2f} mm for a new speaker, adapted from {FEW} contours with a shadow in each"
    )
