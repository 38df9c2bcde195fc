"""``register``."""

from pathlib import Path
from typing import Annotated, Literal

import tonguearray as ta
from tonguearray.cli.app import Overwrite, app
from tonguearray.cli.parsing import Argument, Option
from tonguearray.outputs import check_free

Metric = Annotated[
    Literal["cc", "mi", "ssd"],
    Option(help="Local correlation, mutual information (for unlike contrasts) or squared differences."),
]
Smoothness = Annotated[float, Option(help="Above 1 for stiffer maps, below for looser ones.")]
_Mask = Annotated[Path | None, Option(help="Only voxels where this is not 0 count.")]
_Frame = Annotated[int | None, Option(help="Which frame, if the file holds several.")]


@app.add()
def register(
    fixed: Annotated[Path, Argument(help="The image that stays: NIfTI, NRRD or MetaImage.")],
    moving: Annotated[Path, Argument(help="The image that is brought onto it.")],
    output: Annotated[Path, Option("--output", "-o", help="The ITK warp to write, such as warp.nii.gz.")],
    inverse: Annotated[Path | None, Option(help="Also write the warp for the other direction.")] = None,
    warped: Annotated[Path | None, Option(help="Also write the moving image on the fixed grid.")] = None,
    affine: Annotated[bool, Option(help="Without the affine stage, the headers are trusted.")] = True,
    metric: Metric = "cc",
    smoothness: Smoothness = 1.0,
    fixed_mask: _Mask = None,
    moving_mask: _Mask = None,
    fixed_frame: _Frame = None,
    moving_frame: _Frame = None,
    overwrite: Overwrite = False,
) -> None:
    """Register one pair of images, and write a warp that ANTs and SimpleITK can apply."""
    read = ta.io.read_volume
    check_free(output, inverse, warped, overwrite=overwrite, inputs=(fixed, moving, fixed_mask, moving_mask))
    first, second = read(fixed, frame=fixed_frame), read(moving, frame=moving_frame)
    found = ta.registration.register(
        first,
        second,
        affine=affine,
        metric=metric,
        fixed_mask=read(fixed_mask) if fixed_mask else None,
        moving_mask=read(moving_mask) if moving_mask else None,
        smoothness=smoothness,
    )
    found.save(output, overwrite=overwrite)
    if inverse:
        found.inverse.save(inverse, overwrite=overwrite)
    if warped:
        ta.io.write_volume(found.resample(second), warped)
    written = ", ".join(str(path) for path in (output, inverse, warped) if path)
    print(f"Wrote {written}. Similarity {found.similarity:.2f}.")
