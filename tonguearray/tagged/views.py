"""One tagged movie, seen from the tissue: each frame is drawn back to where its tissue lay in the first.

Seen so, a frame should be the first frame with fainter tags and brighter anatomy. The residual from that,
squared and weighted by the local noise, is the data term of the motion. A coarser one compares the tags'
phases (Osman et al., "Cardiac motion tracking using CINE harmonic phase (HARP) magnetic resonance imaging").
All widths here are those of Gaussians, in tag spacings.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations_with_replacement
from operator import add

import numpy as np
from numpy import float32

from tonguearray.grid import Grid, scaling
from tonguearray.registration.field import Field, resample
from tonguearray.registration.pyramid import Image, block_means, blur, finest_side
from tonguearray.tagged.pattern import Tags, usual_brightness
from tonguearray.tagged.solver import DataTerm
from tonguearray.tagged.strain import axes_of

_WHOLE_TAG = 0.5  # the narrowest window in which tags average out
_NEARBY = 0.2  # the window in which noise is measured
_FLOOR = 0.05  # the least noise that is assumed, as a share of the tags' depth
_ROUGH = 100.0  # the weight of a clear phase, beside the tissue's resistance to bending
_ACROSS = 7.0  # the step from slice to slice, over the least noise, at which a voxel counts half
_DRIFT = 0.015  # the variance that the anatomy gains in each frame, as a share of the noise's
_FAINTEST = 0.12  # tags are unreadable below this share of their first depth
_CLEAREST = 5.0  # and below this many standard errors


class TaggedView:
    """A movie's frames on voxels that share the nodes' axes, and what its next frame should look like."""

    first: np.ndarray  # the first frame, with less noise
    anatomy: np.ndarray  # the same without its tags, as far as that is known yet
    doubt: np.ndarray  # the anatomy's variance, as a share of the noise's
    level: np.ndarray  # how much of the anatomy's brightness the first frame's tags leave
    carriers: list[np.ndarray]  # each set of tags as a complex wave of height 1
    tagged: np.ndarray  # the nodes that show tags in the first frame
    depth: np.ndarray  # the mean square of those tags
    floor: float32  # the least variance of noise that is assumed

    def __init__(self, first: Image, tags: Sequence[Tags], nodes: Grid) -> None:
        self.tags, self.nodes, self.axes = tags, nodes, axes_of(nodes.shape)
        self.spacing = float(np.mean([each.spacing for each in tags]))
        self.folded = any(each.folded for each in tags)
        # Two voxels to a node, or one across thick slices.
        crossed = np.linalg.norm((first.grid.inverse @ nodes.affine)[:3, :3], axis=0)
        self.block = np.where((crossed > 1.1) & (nodes.size > 1), 2, 1)
        shape = tuple((nodes.size * self.block)[::-1].tolist())
        self.voxels = Grid(shape, nodes.affine @ scaling(1 / self.block, (1 / self.block - 1) / 2))
        sides = np.maximum(first.grid.spacing, finest_side(self.voxels))[first.grid.size > 1]
        self.samples = float(np.maximum(2 * np.sqrt(np.pi) * _WHOLE_TAG * self.spacing / sides, 1).prod())
        self.covered = np.ones(shape, bool)
        self.show(first)
        self.look(Field.zero(nodes))
        self.first, self.covered = self.seen, self.known
        self._take_apart()
        self.expect()

    def show(self, frame: Image) -> None:
        """Go on to another frame. One that is finer than the view's voxels is blurred to their size."""
        excess = (finest_side(self.voxels) / finest_side(frame.grid)) ** 2 - 1
        if excess > 0.05:
            frame = Image(
                blur(frame.values, frame.grid, 0.4 * excess**0.5 * finest_side(frame.grid)), frame.grid
            )
        self.frame = frame

    def look(self, motion: Field) -> None:
        """Draw the frame back through a motion."""
        self.seen = resample(self.frame, self.voxels, None, motion)
        self.known = np.isfinite(self.seen) & self.covered
        self.seen[~self.known] = 0

    def expect(self) -> None:
        """Fit how far the tags have faded and the anatomy has brightened, in each neighbourhood."""
        self.patterns = [self.first - self.level * self.anatomy]
        if self.folded:  # every other dark line turns bright, which the first frame does not show
            waves = [each.real for each in self.carriers]
            waves += [waves[0] * waves[1]] if len(waves) > 1 else []
            self.patterns += [self.anatomy * wave for wave in waves]
        self.expected, self.shares, gains = np.zeros_like(self.seen), [], []
        for image in (self.anatomy, *self.patterns):
            self.shares.append(self._share(self.seen - self.expected, image * self.known))
            gains.append(self._spread(self.shares[-1]))
            self.expected += gains[-1] * image
        # How much of the frame is anatomy that the first frame's tags hid, and so cannot be relied on.
        self.revealed = gains[0] - gains[1] * self.level
        self.trust = 1 / (1 + self.revealed**2 * self.doubt)
        slopes = [
            np.gradient(self.expected, float32(1 / block), axis=2 - axis)
            for axis, block in enumerate(self.block[: self.axes])
        ]
        # What lies between thick slices is a guess wherever they differ.
        for slope, block in zip(slopes, self.block, strict=False):
            if block == 1:
                self.trust /= 1 + slope**2 / (_ACROSS**2 * self.floor)
        trusted = self.trust * self.known
        self.slopes = [trusted * slope for slope in slopes]
        self.structure_tensor = np.empty((self.axes, self.axes, *self.nodes.shape), float32)
        for a, b in combinations_with_replacement(range(self.axes), 2):
            self.structure_tensor[a, b] = self.structure_tensor[b, a] = self.pooled(
                self.slopes[a] * slopes[b]
            )

    def phase_term(self) -> DataTerm:
        """Return the data term of the tags' phases. It is coarse, and reaches half of their spacing."""
        known = self.known.astype(float32)
        seen, expected = (self._detail(image * known, known) for image in (self.seen, self.expected))
        energy, terms = self._mean(seen**2, 0.45) + self.floor, []
        waves = list(zip(self.tags, self.carriers, strict=True))
        waves += [(replace(tags, wave=2 * tags.wave), carrier**2) for tags, carrier in waves if tags.folded]
        for tags, carrier in waves:
            # Edges bend the phase, but they bend that of the last frame's fit alike.
            now, then = (self._amplitude(image, carrier, 0.45) for image in (seen, expected))
            shift = np.angle(now * np.conj(then + float32(0 if tags.folded else 0.05) * np.sqrt(energy)))
            power = np.abs(now) * np.abs(then if tags.folded else now)
            clear = np.minimum(2 * len(self.tags) * power / energy, 1) ** 2
            weight = float32(_ROUGH / 2) * clear * (1 + np.cos(shift))
            wave = (tags.wave @ self.nodes.affine[:3, : self.axes]).astype(float32)
            descent = np.multiply.outer(wave, weight * shift)
            terms.append(DataTerm(descent, np.multiply.outer(np.outer(wave, wave), weight)))
        return reduce(add, terms)

    def intensity_term(self) -> DataTerm:
        """Return the data term of the intensities. It is precise, and reaches a quarter of a tag."""
        miss = (self.expected - self.seen) * self.known
        noise = self._mean(miss**2 * self.trust, _NEARBY) + self.floor
        steep = self.smoothed(np.einsum("ii...->...", self.structure_tensor), _NEARBY)
        # Slopes that are no steeper than noise makes them, as in air and blood, say nothing.
        weight = float32(self.block.prod()) / noise * (steep / (steep + noise / 5)) ** 2
        descent = np.stack([self.pooled(miss * slope) for slope in self.slopes])
        return DataTerm(weight * descent, weight * self.structure_tensor)

    def remember(self) -> None:
        """Learn the anatomy that fading reveals or that moves through the slice, by a Kalman step."""
        step = self.revealed * self.doubt * self.trust * (self.seen - self.expected) * self.known
        for carrier in self.carriers:  # what looks like tags is an error of the motion or of the fading
            for image in (self.anatomy * carrier.imag, self.anatomy * carrier.real):
                step -= self._spread(self._share(step, image, 0.4)) * image
        self.anatomy = self.anatomy + step
        self.doubt = self.doubt * self.trust + float32(_DRIFT)

    def readable(self) -> np.ndarray:
        """Return the nodes at which the frame still shows the tags that the tissue had at first."""
        parts = zip([np.maximum(self.shares[1], 0), *self.shares[2:]], self.patterns, strict=True)
        depth = sum(share**2 * self._mean(image**2, _WHOLE_TAG) for share, image in parts)
        noise = self._mean(((self.expected - self.seen) * self.known) ** 2, _WHOLE_TAG)
        clear = (depth > _FAINTEST**2 * self.depth) & (depth * self.samples > _CLEAREST**2 * noise)
        return self.tagged & clear & (self.pooled(self.known) > 0.5)

    def doubled(self) -> bool:
        """Tell whether the last frame that was fitted still showed two dark lines for each tag."""
        return self.folded and bool((self.shares[1] * self.tagged).sum() > 0.3 * self.tagged.sum())

    def _take_apart(self) -> None:
        """Split the first frame into anatomy and the profile of its tags, and find the tagged tissue."""
        detail = self._detail(self.first, self.covered.astype(float32))
        points = self.voxels.points()
        straight = [np.exp(1j * (points @ each.wave + each.phase).astype(float32)) for each in self.tags]
        # The first frame repeats twice as often if it is folded.
        pairs = zip(straight, self.tags, strict=True)
        found = [self._amplitude(detail, wave ** (1 + tags.folded), 0.4) for wave, tags in pairs]
        profile = self._fit_tags(straight, found)
        # Under the dark lines, the anatomy is filled in from beside them until the tags have faded.
        both = np.stack([self.first * profile, profile**2])
        both += float32(0.3) * blur(both, self.voxels, 0.2 * self.spacing * (self.block > 1))
        self.anatomy = both[0] / (both[1] + float32(1e-6)) * self.covered
        self.doubt = 1 / (profile**2 + float32(0.02))
        self.level = self._spread(self._share(self.first, self.anatomy))
        self.depth = self._mean((self.first - self.level * self.anatomy) ** 2, _WHOLE_TAG)
        # Folded tags change their shape as they fade, which the fit follows less closely.
        self.floor = float32(_FLOOR * (3 if self.folded else 1) * usual_brightness(np.sqrt(self.depth))) ** 2
        # Noise has no waves that stand out of it, and a gap is darker than the tissue around it.
        waves = sum(2 * np.abs(each) ** 2 for each in found) / (self._mean(detail**2, 0.4) + self.floor)
        bright = self.pooled(self.anatomy)
        around = self.smoothed(bright**2, 1) / (self.smoothed(np.abs(bright), 1) + np.sqrt(self.floor))
        tagged = (waves > 0.25) & (bright > 0.4 * around) & (bright > 0.1 * usual_brightness(bright))
        self.tagged = tagged & (self.smoothed(tagged, _WHOLE_TAG) > 0.35)

    def _fit_tags(self, straight: list[np.ndarray], amplitudes: list[np.ndarray]) -> np.ndarray:
        """Fit gently bent tags to the first frame, take its noise out, and return their profile."""
        weight = np.ones(self.nodes.shape, float32)
        for _ in range(2):
            self.carriers = []
            for wave, amplitude, tags in zip(straight, amplitudes, self.tags, strict=True):
                bend = self.smoothed(weight * np.sign(amplitude), 0.6)
                angle = np.arctan2(*(self._spread(part(np.angle(bend))) for part in (np.sin, np.cos)))
                self.carriers.append(wave * np.exp(angle * np.complex64(-1j / (1 + tags.folded))))
            profile = self._profile() * self.covered
            fit = self._spread(self._share(self.first, profile, 0.4)) * profile
            power, miss = self._mean(fit**2, 0.4), self._mean((self.first - fit) ** 2, 0.4)
            usual = usual_brightness(np.sqrt(power)) ** 2
            # Edges disturb the phase, so the second time it is read where the anatomy is even.
            weight = (power / (miss + 0.002 * power + 1e-6 * usual)) ** 2 * np.minimum(power / usual, 1)
        # The first frame is the model for all others. Where it departs from the fit by no more than noise
        # does, the fit is the better model.
        noise = float32(1.7 * np.percentile(miss[power >= min(0.3 * usual, power.max())], 2))
        real = 1 - np.minimum(noise / (self._mean((self.first - fit) ** 2, _NEARBY) + 1e-6 * usual), 1) ** 3
        self.first = fit + self._spread(real) * (self.first - fit)
        return profile

    def _profile(self) -> np.ndarray:
        """Return the tags alone, with a height of 1: the best mixture of their waves and overtones."""
        waves = [np.ones_like(self.carriers[0])]
        for carrier in self.carriers:
            waves += [carrier**n * each for n in (1, 2) for each in waves]
        if len(self.carriers) == 2:
            waves.append(self.carriers[0] * self.carriers[1].conj())
        terms = np.stack([each.real for each in waves])
        level = self._spread(self._mean(np.abs(self.first), _WHOLE_TAG)) * self.covered
        some = slice(None, None, 1 + level.size // 50_000 | 1)
        design = terms.reshape(len(terms), -1)[:, some] * level.reshape(-1)[some].astype(float)
        normal = np.einsum("in,jn->ij", design, design)
        mixture = np.linalg.lstsq(normal, np.einsum("in,n->i", design, self.first.flat[some]), 1e-6)[0]
        profile = np.einsum("i,i...->...", mixture.astype(float32), terms)
        return profile / (np.abs(profile).max() or float32(1))

    def pooled(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of each node's voxels."""
        return block_means(np.asarray(values, float32), self.block, self.nodes)

    def smoothed(self, values: np.ndarray, width: float) -> np.ndarray:
        """Return a smoothed copy of values on the nodes."""
        if np.iscomplexobj(values):
            return self.smoothed(values.real, width) + 1j * self.smoothed(values.imag, width)
        return blur(values, self.nodes, width * self.spacing)

    def _mean(self, values: np.ndarray, width: float) -> np.ndarray:
        """Return the mean of the voxels around each node."""
        return self.smoothed(self.pooled(values), width)

    def _spread(self, values: np.ndarray) -> np.ndarray:
        """Interpolate from nodes to voxels."""
        return resample(Image(values, self.nodes), self.voxels)

    def _share(self, values: np.ndarray, image: np.ndarray, width: float = _WHOLE_TAG) -> np.ndarray:
        """Return the multiple of an image that best fits the values around each node."""
        energy = self._mean(image**2, width)
        return self._mean(values * image, width) / (energy + float32(1e-4 * energy.mean() + 1e-20))

    def _detail(self, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Return the values less their local mean."""
        return (values - self._spread(self._share(values, known, 0.3))) * known

    def _amplitude(self, values: np.ndarray, wave: np.ndarray, width: float) -> np.ndarray:
        """Return how much of a complex wave is around each node. The angle says how far it has moved on."""
        return self._mean(values * wave.real, width) + 1j * self._mean(values * wave.imag, width)
