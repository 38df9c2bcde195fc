"""Find the tags in a movie: how far apart they lie, and which way they run."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import fft, ndimage

from tonguearray.grid import Grid
from tonguearray.registration.pyramid import blur

_FEWEST_TAGS = 4  # across the image
_LEAST_DEPTH = 0.02  # height of the tags' peak in the spectrum, over the image's total intensity
# That height, times the factor by which it tops the spectrum on either side. In 300 real untagged images of
# hearts and heads, it was at most 0.72.
_CLEAREST = 1.0
_SHARPEST = 12.0  # or that factor alone, which was at most 8.2
_FADING = 3.0  # a weaker peak will do if the movie brightens, as fading tags make it
_WEAKEST = 0.35  # a second set of tags, over the first


@dataclass(frozen=True, eq=False)
class Tags:
    """One set of parallel tags. In the first frame they are about ``cos(wave @ point + phase)``.

    ``wave`` is in radians per LPS mm. Tags are ``folded`` if they start below zero, so that the first
    frames of a magnitude movie show two dark lines for each tag. Their phase is then known only to half a
    turn.
    """

    wave: np.ndarray
    phase: float
    folded: bool = False

    @property
    def spacing(self) -> float:
        """The distance from one tag to the next, in mm."""
        return float(2 * np.pi / np.linalg.norm(self.wave))

    @property
    def direction(self) -> np.ndarray:
        """The unit vector that crosses the tags."""
        return self.wave / np.linalg.norm(self.wave)


def described(spacing: float, way: np.ndarray) -> str:
    """Return the spacing and direction of a set of tags in words."""
    if np.abs(way).max() > 0.99:
        named = ("left to right", "front to back", "bottom to top")[np.abs(way).argmax()]
        return f"every {spacing:.1f} mm from {named}"
    return f"every {spacing:.1f} mm along LPS ({', '.join(f'{n + 0:.2f}' for n in way.round(2))})"


def find_tags(movie: np.ndarray, grid: Grid) -> list[Tags]:
    """Return the sets of tags in the first frame of a ``(frame, z, y, x)`` movie, strongest first."""
    spectra = [_Spectrum(movie[n], grid) for n in sorted({0, len(movie) // 4, len(movie) // 2})]
    brightens = np.nansum(np.abs(movie[-1])) > 1.03 * spectra[0].total
    found: list[Tags] = []
    for wave in spectra[0].peaks(_FADING if brightens else 1):
        if _is_harmonic(wave, found) or len(found) == (grid.size > 1).sum():
            continue
        found.append(_measured(movie[0], grid, wave))

    def folded(wave: np.ndarray, longer: np.ndarray) -> bool:
        return any(one.stands_out(longer) and one.height(longer) > 0.7 * one.height(wave) for one in spectra)

    # As folded tags fade, a wave of twice their length appears. In a grid it runs between the two sets.
    between = sum((tags.wave for tags in found), np.zeros(3)) / 2
    return [
        Tags(tags.wave / 2, tags.phase / 2, True)
        if folded(tags.wave, tags.wave / 2) or folded(tags.wave, between)
        else tags
        for tags in found
    ]


def _measured(frame: np.ndarray, grid: Grid, wave: np.ndarray) -> Tags:
    """Return the tags near a wave. They are measured away from the tissue's outline, which shifts a peak."""
    values = np.nan_to_num(frame).astype(np.float32)
    width = 4 / np.linalg.norm(wave)
    level = blur(np.abs(values), grid, width)
    window = np.clip(level / usual_brightness(level) - 0.4, 0, 0.5) ** 2
    values = (values - blur(values, grid, width)) * window
    for step in (2 * np.pi / grid.size[:, None] / 3 * grid.inverse[:3, :3])[grid.size > 1]:
        before, at, after = (np.log(abs(_amount(values, grid, wave + n * step)) + 1e-30) for n in (-1, 0, 1))
        wave = wave + step * np.clip((after - before) / (2 * (2 * at - before - after) + 1e-9), -2, 2)
    wave = wave * np.sign(wave[np.abs(wave).round(2).argmax()])
    return Tags(wave, float(np.angle(_amount(values, grid, wave))))


def _amount(values: np.ndarray, grid: Grid, wave: np.ndarray) -> complex:
    """Return the Fourier coefficient of a wave, with its phase at the scanner's origin."""
    for radians in (wave @ grid.affine[:3, :3])[::-1]:
        values = np.einsum("i...,i->...", values, np.exp(-1j * radians * np.arange(len(values))))
    return complex(values * np.exp(-1j * wave @ grid.affine[:3, 3]))


def usual_brightness(values: np.ndarray) -> np.float32:
    """Return the brightness of the tissue in an image, however much of it is air."""
    sizes = np.abs(values[np.isfinite(values)])
    bright = sizes[sizes > sizes.sum() / max(sizes.size, 1)]
    return np.float32(np.percentile(bright, 75) if bright.size else 1)


def _is_harmonic(wave: np.ndarray, found: list[Tags]) -> bool:
    """Tell whether a wave adds no direction to those found, as their multiples and sums do not."""
    directions = np.array([wave / np.linalg.norm(wave), *(tags.direction for tags in found)])
    return len(directions) > 3 or bool(np.linalg.svd(directions, compute_uv=False)[-1] < 0.3)


class _Spectrum:
    """How strong each wave is in one frame."""

    def __init__(self, frame: np.ndarray, grid: Grid) -> None:
        # Thick slices cannot show tags along their normal, and their steps would pass for some.
        self.fine = ((grid.size > 1) & (grid.spacing < 2 * grid.spacing[grid.size > 1].min()))[::-1]
        values = np.nan_to_num(frame, posinf=0, neginf=0).astype(np.float32)
        self.grid, self.total = grid, float(np.abs(values).sum()) or 1.0
        self.values = values - ndimage.uniform_filter(values, np.where(self.fine, values.shape, 1) // 4 | 1)
        padding = 2 if values.size < 2**20 else 1
        self.shape = np.array([fft.next_fast_len(padding * n) if n > 1 else 1 for n in values.shape])
        self.heights = np.abs(fft.fftn(self.values, tuple(self.shape))) / self.total

    def peaks(self, leeway: float) -> list[np.ndarray]:
        """Return the waves that may be tags, strongest first."""
        index = np.argwhere(self.heights > _LEAST_DEPTH)
        index = index[np.argsort(-self.heights[*index.T], kind="stable")[:2000]]
        around = np.array(list(product((-1, 0, 1), repeat=3)))
        near = self.heights[*np.moveaxis((index[:, None] + around) % self.shape, -1, 0)]
        index = index[near.max(axis=1) == self.heights[*index.T]]
        cycles = (index / self.shape + 0.5) % 1 - 0.5
        across = np.linalg.norm((cycles * self.grid.shape)[:, self.fine], axis=1)
        waves = list(2 * np.pi * cycles[across >= _FEWEST_TAGS][:24, ::-1] @ self.grid.inverse[:3, :3])
        clear = [wave for wave in waves if self.stands_out(wave, leeway)]

        def goes_with(wave: np.ndarray, first: np.ndarray) -> bool:
            # The second set of a grid is spaced as the first is, and need not stand out by itself.
            alike = abs(np.linalg.norm(wave) / np.linalg.norm(first) - 1) < 0.1
            return self.height(wave) > _WEAKEST * self.height(first) and (
                alike or self.stands_out(wave, leeway)
            )

        return [wave for wave in waves if clear and goes_with(wave, clear[0])]

    def height(self, wave: np.ndarray) -> float:
        """Return the height of the spectrum at a wave."""
        return self._heights_at(self._cycles(wave)[None])[0]

    def stands_out(self, wave: np.ndarray, leeway: float = 1) -> bool:
        """Tell whether a wave is far stronger than somewhat longer and shorter ones. No edge is like that."""
        scales = np.r_[np.linspace(0.56, 0.8, 10), np.linspace(1.2, 1.44, 10)]
        around = np.median(self._heights_at(scales[:, None] * self._cycles(wave)))
        height = self.height(wave)
        return height > _LEAST_DEPTH and height > min(_CLEAREST / leeway / height, _SHARPEST) * around

    def _cycles(self, wave: np.ndarray) -> np.ndarray:
        return (wave @ self.grid.affine[:3, :3])[::-1] / (2 * np.pi)

    def _heights_at(self, cycles: np.ndarray) -> np.ndarray:
        return self.heights[*(np.rint(cycles * self.shape).astype(int) % self.shape).T]
