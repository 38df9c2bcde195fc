"""What every image format is reduced to: a header, and a function that reads frames on demand."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from nibabel import orientations

from tonguearray.errors import InputError
from tonguearray.grid import Grid
from tonguearray.io.file_names import readable
from tonguearray.io.options import Options
from tonguearray.io.speech.sound import Sound

MAX_VOXELS = 2**32  # in one movie: 256 x 256 x 256 for 256 frames
_NO_CLOCK = "frames are 1 s apart where a file has no timing; give --frame-rate or a frame_rate column"


@dataclass(frozen=True, eq=False)
class MovieFile:
    """One subject's frames on disk. It holds no voxels, so it is cheap to send to a worker."""

    source: str  # for messages only: a path may name a person, so it never enters a store
    stored: Grid  # in the file's own axis order
    length: int
    dtype: np.dtype
    load: Callable[[int, int], np.ndarray]  # frames start:stop, as (frame, *stored.shape)
    digest: Callable[[], str]  # changes when the voxels do
    time: np.ndarray | None = None  # seconds, if the file says
    thickness: float | None = None  # mm, if the file says
    seekable: bool = False  # whether a frame can be read without decoding those before it
    assumed: tuple[str, ...] = ()
    code: str = ""  # a name for the subject that does not identify them
    index: np.ndarray | None = None  # the numbers by which a 3D Slicer sequence knows its frames
    open_sound: Callable[[], Sound] | None = None  # a video's own track

    def __post_init__(self) -> None:
        shape = (self.length, *self.stored.shape)
        if min(shape) < 1 or math.prod(shape) > MAX_VOXELS:
            raise InputError(
                f"{self.source} declares {self.length} frames of {describe(self.stored)}, but a movie holds "
                f"1 to {MAX_VOXELS:,} voxels. Check the file, or split it."
            )
        affine = self.stored.affine
        if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
            raise InputError(
                f"{self.source} has no usable geometry: its voxel-to-world matrix is {affine[:3].tolist()}. "
                "Mend the spacing and orientation in its header."
            )

    @cached_property
    def _orientation(self) -> np.ndarray:
        return orientations.io_orientation(self.stored.affine)

    @cached_property
    def grid(self) -> Grid:
        """The same voxels, with axes permuted and flipped to lie nearest to LPS."""
        size = self.stored.size
        affine = self.stored.affine @ orientations.inv_ornt_aff(self._orientation, size)
        return Grid(tuple(int(n) for n in size[np.argsort(self._orientation[:, 0])][::-1]), affine + 0.0)

    @property
    def clock(self) -> np.ndarray:
        """The frames' times, which are 1 s apart if the file does not say."""
        return np.arange(float(self.length)) if self.time is None else self.time

    def with_options(self, options: Options) -> "MovieFile":
        """Return the movie with the frame rate and slice thickness that the user asked for."""
        time, assumed = self.time, self.assumed
        if options.frame_rate:
            time = np.arange(self.length) / options.frame_rate
            assumed = tuple(note for note in assumed if not note.startswith("a frame "))
        if time is None and self.length > 1:
            assumed += (_NO_CLOCK,)
        thickness = options.slice_thickness or self.thickness or self.grid.spacing.max()
        return replace(self, time=time, thickness=thickness, assumed=assumed)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Read frames ``start:stop`` as ``(frame, z, y, x)`` on ``grid``."""
        with readable(self.source):
            return orientations.apply_orientation(self.load(start, stop).T, self._orientation).T


def describe(grid: Grid) -> str:
    """Put a grid into words, for messages."""
    size, spacing = " x ".join(map(str, grid.size)), " x ".join(f"{step:.3g}" for step in grid.spacing)
    return f"{size} voxels of {spacing} mm centred at ({', '.join(f'{at:.1f}' for at in grid.centre)})"


def upright_slice(shape: tuple[int, ...], display: np.ndarray, facing: str, source: object) -> Grid:
    """Place a picture as a sagittal slice with the head upright.

    ``display`` is the 2 x 2 matrix from a pixel's (column, row) to mm rightwards and downwards on a screen.
    """
    if facing.lower() not in ("left", "right"):
        raise InputError(f"{source}: facing must be left or right, but is {facing!r}.")
    affine = np.zeros((4, 4))
    affine[0, 2], affine[3, 3] = np.linalg.norm(display, axis=0).max(), 1
    # To the right of a face that looks left is its back, which is +y.
    affine[1:3, :2] = np.diag([1 if facing.lower() == "left" else -1, -1]) @ display
    affine[1:3, 3] = -np.minimum(affine[1:3, :2] * (np.array(shape[::-1]) - 1), 0).sum(axis=1)
    return Grid((1, *shape), affine + 0.0)


def lossless(dtype: np.dtype) -> np.dtype:
    """Return float32 if that holds every value of ``dtype``, or else float64."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def frame_times(length: int, step: float) -> tuple[np.ndarray | None, tuple[str, ...]]:
    """Return times from a header's frame step, and what was assumed. Headers often mix up s and ms."""
    if length == 1 or not 0 < step < np.inf or step == 1:  # 1 is what writers put when they do not know
        return None, ()
    if 1e-3 <= step < 5:
        return np.arange(length) * step, ()
    mended = step / 1000 if step >= 5 else step * 1000
    return np.arange(length) * mended, (f"a frame step of {step:g} s in a header means {mended:g} s",)


def digest_of(*paths: Path) -> str:
    """Return a checksum of the files' bytes."""
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()
