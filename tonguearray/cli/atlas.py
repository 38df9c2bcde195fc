"""``atlas build``, ``atlas reference`` and ``atlas timing``."""

import time
import warnings
from typing import Annotated, Any, Literal

import tonguearray as ta
from tonguearray.cli.app import Cluster, Output, Overwrite, atlas_app
from tonguearray.cli.parsing import Argument, Option, comma_list
from tonguearray.cli.register import Metric, Smoothness
from tonguearray.cli.session import session
from tonguearray.errors import InputError, StoreError

Cine = Annotated[str, Argument(help="A cine store.")]
Roi = Annotated[str | None, Option(help="mask, or a box x0,x1,y0,y1,z0,z1 in the atlas's LPS mm.")]
KeepAll = Annotated[
    bool, Option("--keep-all", help="Keep copies, and subjects who say something else or do not move.")
]


@atlas_app.add()
def build(
    store: Cine,
    output: Annotated[str | None, Option("--output", "-o", help="Where to write the atlas.")] = None,
    reference: Annotated[
        str,
        Option(help="Any template from `atlas reference` or atlas, or else mean, first or a frame number."),
    ] = "mean",
    timing: Annotated[
        Literal["scores", "fourier", "deformation", "lipschitz", "events", "linear"],
        Option(help="What aligns the speakers in time."),
    ] = "scores",
    frames: Annotated[int | None, Option(help="Atlas frames. Default: the subjects' median.")] = None,
    roi: Roi = None,
    metric: Metric = "cc",
    smoothness: Smoothness = 1.0,
    modes: Annotated[int, Option(help="The most modes to keep for each frame.")] = 10,
    motion: Annotated[
        Literal["tracked", "independent"],
        Option(
            help="tracked follows each speaker's movie; independent registers each frame as the paper does."
        ),
    ] = "tracked",
    keep_all: KeepAll = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the tasks, memory and disk, and stop.")] = False,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Build the 4D atlas of a cohort, with its modes of variation."""
    start, cine = time.monotonic(), ta.open_store(store, kind="cine")
    if dry_run:
        return _print_needs(ta.atlas.estimate(cine, frames=frames, modes=modes, motion=motion))
    if output is None:
        raise InputError("Say where to write the atlas, with -o.")
    with session(cluster), warnings.catch_warnings(action="ignore", category=ta.atlas.AlignmentWarning):
        atlas = ta.atlas.build(
            cine,
            output,
            reference=_reference(reference),
            timing=timing,
            frames=frames,
            roi=_region(roi),
            metric=metric,
            smoothness=smoothness,
            modes=modes,
            motion=motion,
            keep_all=keep_all,
            overwrite=overwrite,
        )
    print(f"Wrote {output} in {time.monotonic() - start:.0f} s.")
    _print_summary(atlas)
    print(f"See it with `tonguearray report {output}`.")


@atlas_app.add("reference")
def reference_space(
    store: Cine,
    output: Output,
    reference: Annotated[
        str, Option(help="Each subject's reference image: mean, first or a frame number.")
    ] = "mean",
    roi: Roi = None,
    metric: Metric = "cc",
    smoothness: Smoothness = 1.0,
    keep_all: KeepAll = False,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a cohort's template, in which `atlas build --reference` can then build each of its utterances."""
    cine = ta.open_store(store, kind="cine")
    with session(cluster):
        space = ta.atlas.reference_space(
            cine,
            output,
            reference=int(reference) if reference.isdecimal() else reference,
            roi=_region(roi),
            metric=metric,
            smoothness=smoothness,
            keep_all=keep_all,
            overwrite=overwrite,
        )
    print(f"Wrote {output}: the template of {(space.weight > 0).sum():d} subjects.")


@atlas_app.add("timing")
def compare_timing(
    atlas: Annotated[str, Argument(help="The cohort's atlas.")],
    store: Cine,
    scratch: Annotated[str, Option(help="A folder for temporary files, shared by all workers.")] = ".",
    cluster: Cluster = None,
) -> None:
    """Compare the ways of aligning time by where the cohort's events fall, as in the paper's Table 3."""
    reference, cine = ta.open_store(atlas, kind=("atlas", "reference")), ta.open_store(store, kind="cine")
    with session(cluster):
        found = ta.atlas.compare_timing(reference, cine, scratch=scratch)
    means, spreads = (found[name].to_pandas().T for name in ("mean", "sd"))
    print("Atlas frame of each event, mean ± SD over subjects:")
    print((means.map("{:.1f} ± ".format) + spreads.map("{:.2f}".format)).to_string())


def _reference(text: str) -> Any:
    if text in ("mean", "first") or text.isdecimal():
        return int(text) if text.isdecimal() else text
    try:
        return ta.open_store(text, kind=("reference", "atlas"))
    except StoreError as error:
        raise InputError(f"--reference must be mean, first, a frame number or a store. {error}") from None


def _region(text: str | None) -> str | list[float] | None:
    if text in (None, "mask"):
        return text
    try:
        return [float(number) for number in comma_list(text)]
    except ValueError:
        raise InputError(f"--roi must be mask, or six numbers x0,x1,y0,y1,z0,z1, but is {text!r}.") from None


def _print_needs(needs: Any) -> None:
    print(
        f"The atlas will have {needs.frames} frames of about {' x '.join(map(str, needs.shape))} voxels "
        "(z, y, x)."
    )
    print(
        f"Tasks: about {sum(needs.tasks.values()):,} "
        f"({', '.join(f'{n:,} {name}' for name, n in needs.tasks.items())})."
    )
    print(f"Memory a worker: about {needs.worker_memory / 1e9:.2f} GB.")
    print(
        f"Disk: up to {needs.store_disk / 1e9:.2f} GB, and {needs.scratch_disk / 1e9:.2f} GB more while "
        "building."
    )


def _print_summary(atlas: Any) -> None:
    from tonguearray.atlas.screening import left_out
    from tonguearray.schema.atlas import RELIABLE

    similarity = atlas.similarity.mean("frame")
    size = " x ".join(map(str, atlas.image.shape[1:]))
    print(f"{atlas.sizes['subject']} subjects, {atlas.sizes['frame']} frames of {size} voxels (z, y, x).")
    print(
        f"Similarity of the subjects to the atlas, from 0 to 1: median {similarity.median():.2f}, lowest "
        f"{similarity.min():.2f} ({similarity.idxmin().item()})."
    )
    least = float(atlas.least_jacobian.min())
    print(
        f"{'No' if least > 0 else 'A'} map folds tissue over (smallest Jacobian {least:.2f}). Points that "
        f"are mapped there and back return to within {atlas.inverse_error.max():.1g} mm."
    )
    print(
        f"Sharpness, which rises with better alignment: intensity variance "
        f"{atlas.intensity_variance.mean():.4g}, gradient energy {atlas.gradient_energy.mean():.4g} /mm²."
    )
    if "mode_reliability" in atlas:
        reliable = (atlas.mode_reliability >= RELIABLE).sum("mode").median()
        print(f"Of {atlas.sizes['mode']} modes, {reliable:.0f} stand above noise in a typical frame.")
    if (moved := atlas.head_movement.max("frame")).max() >= 0.05:
        print(
            f"Heads move by up to {moved.max():.1f} mm ({moved.idxmax().item()}). The modes leave that out."
        )
    if "phones" in atlas:
        print(f"The boundaries of the phones anchor the timing: {atlas.phones.item()}.")
    if names := left_out(atlas):
        print(names)
