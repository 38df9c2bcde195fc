"""The gap between two walls along fixed lines, to a fraction of a pixel.

The masks say between which walls a line runs. The gap is the air that lies on it between them, summed from
within one wall to within the other. So it does not depend on how generously the walls were traced, and a gap
that is narrower than a pixel still counts by how much it darkens that pixel.
"""

import numpy as np
from scipy import ndimage

from tonguearray.cine.gridlines import Lines
from tonguearray.cine.regions import Midsagittal
from tonguearray.cine.scene import unit_of
from tonguearray.curves import Pose
from tonguearray.jit import kernel

_NEIGHBOURS = 6  # lines on either side on which a wall's nearest point is sought


def walls(
    lines: Lines,
    reach: float,
    cut: Midsagittal,
    pose: Pose,
    roof: np.ndarray,
    floor: np.ndarray,
    tissue: np.ndarray,
) -> np.ndarray:
    """Return where each line leaves the roof and meets the floor, as complex ``(2, frame, line)``.

    The walls and the ``tissue`` are shares ``(frame, row, column)``. They are sampled ``reach`` mm to either
    side of the lines' centres, once ``pose`` has moved those. A line that misses either wall is NaN.
    """
    step = cut.pixel / 2
    offsets = np.arange(-reach, reach, step)
    points = lines.centres[:, None] + offsets[:, None] * lines.directions[:, None]
    pixels = cut.to_pixels(pose(points)).clip(0, np.subtract(cut.shape, 1.001)).astype(np.float32)
    samples = _crossings(pixels, roof, floor, tissue, round(unit_of(cut.grid) / step))
    centres, directions = ((each @ [1, 1j]).astype(np.complex64) for each in lines)
    return centres + (np.float32(step) * samples - np.float32(reach)) * directions


def across(roof: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """The distance from each line's roof to the nearest floor. Along a slanting line it would be longer."""
    count, nearest = roof.shape[1], np.abs(roof - floor)
    padded = np.pad(floor, ((0, 0), (_NEIGHBOURS, _NEIGHBOURS)), constant_values=np.nan)
    for shift in range(2 * _NEIGHBOURS + 1):
        nearest = np.fmin(nearest, np.abs(roof - padded[:, shift : shift + count]))
    return nearest


def steadied(gaps: np.ndarray) -> np.ndarray:
    """Average each of the gaps ``(frame, line)`` with the two beside it, where those were found.

    Lines lie closer than pixels. Along a channel as long as a high vowel's, the least of their noisy gaps is
    too small, and would read as contact.
    """
    mean = ndimage.correlate1d(gaps, np.full(3, 1 / 3), mode="nearest")
    return np.where(np.isnan(mean), gaps, mean)


@kernel
def _at(image: np.ndarray, pixels: np.ndarray, line: int, sample: int) -> float:
    """Interpolate linearly at one sample of a line."""
    row, column = int(pixels[line, sample, 0]), int(pixels[line, sample, 1])
    down, right = pixels[line, sample, 0] - row, pixels[line, sample, 1] - column
    above = image[row, column] + right * (image[row, column + 1] - image[row, column])
    below = image[row + 1, column] + right * (image[row + 1, column + 1] - image[row + 1, column])
    return above + down * (below - above)


@kernel
def _crossings(
    pixels: np.ndarray, roof: np.ndarray, floor: np.ndarray, tissue: np.ndarray, within: int
) -> np.ndarray:
    """Return the fractional samples of both walls. Air counts up to ``within`` samples inside each."""
    lines, count, _ = pixels.shape
    found = np.full((2, len(roof), lines), np.nan, np.float32)
    for frame in range(len(roof)):
        above, below, solid = roof[frame], floor[frame], tissue[frame]
        for line in range(lines):
            first = 0
            while first < count and _at(below, pixels, line, first) < 0.5:
                first += 1
            last = min(first, count - 1)
            while last >= 0 and _at(above, pixels, line, last) < 0.5:
                last -= 1
            if last < 0 or first == count:
                continue
            # What lies further from both walls is air, whatever a line that grazes a third surface may show.
            middle = (first + last) // 2
            above_end, below_start = (
                min(last + 2 * within, middle + 1),
                max(first - 2 * within + 1, middle + 1),
            )
            found[0, frame, line], found[1, frame, line] = above_end - 0.5, below_start - 0.5
            share = 0.0
            for sample in range(above_end - 1, max(last - within, 0) - 1, -1):
                share = max(share, _at(solid, pixels, line, sample))  # what is dark behind tissue is bone
                found[0, frame, line] -= 1 - share
            for sample in range(below_start, min(first + within + 1, count)):
                found[1, frame, line] += 1 - _at(solid, pixels, line, sample)
    return found
