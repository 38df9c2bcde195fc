"""``register``."""

from pathlib import Path
from typing import Annotated

from tonguearray.cli.app import Overwrite, app
from tonguearray.cli.parsing import Argument, Option
from tonguearray.errors import InputError

Metric = Annotated[str, Option(help="cc (local correlation), mi (for unlike contrasts) or ssd.")]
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
    from tonguearray.io.images.volume import read_voxels as read
    from tonguearray.io.images.volume import write_voxels
    from tonguearray.registration.pair import register_voxels

    inputs = [path.resolve() for path in (fixed, moving, fixed_mask, moving_mask) if path]
    outputs = [path.resolve() for path in (output, inverse, warped) if path]
    for path in filter(None, (output, inverse, warped)):
        if (inputs + outputs).count(path.resolve()) > 1:
            raise InputError(f"{path} is named twice. Give each output a name of its own.")
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. Choose another name, or add --overwrite.")
    first, second = read(fixed, frame=fixed_frame), read(moving, frame=moving_frame)
    found = register_voxels(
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
        write_voxels(found.sampler(first[1])(*second), first[1], warped)
    print(
        f"Wrote {', '.join(str(path) for path in (output, inverse, warped) if path)}. Similarity "
        f"{found.similarity:.2f}."
    )
