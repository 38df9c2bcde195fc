"""Known changes to real midsagittal movies. These use SciPy and scikit-image, and nothing of the product."""

from functools import partial

import numpy as np
from scipy import ndimage
from skimage.registration import optical_flow_ilk

_GESTURE_SECONDS = 0.3
_TIP_RADIUS = 15.0


def _points(cine, n):
    z, y = np.indices(cine.image.shape[2:4])
    return np.stack([0 * z, y, z, 1 + 0 * z], axis=-1) @ cine.affine.values[n, :3].T


def _sampled(cine, n, frame, sources):
    """Return a frame's values at these scanner points."""
    affine = cine.affine.values[n]
    index = (sources - affine[:3, 3]) @ np.linalg.inv(affine[:3, :3]).T
    image = cine.image.values[n, frame, :, :, 0]
    return ndimage.map_coordinates(image, [index[..., 2], index[..., 1]], order=3, mode="nearest")


def _tongue(cine, n):
    """Return the points that are traced in most frames. The masks hold the tongue, jaw and lower lip."""
    return _points(cine, n)[cine["mask"].values[n, : int(cine.length[n]), :, :, 0].mean(axis=0) > 0.5]


def dorsum(cine, n):
    tongue = _tongue(cine, n)
    return tongue[tongue[:, 2] > tongue[:, 2].max() - 3].mean(axis=0)


def tip(cine, n):
    """Return the point of the tongue's upper surface that lies 25 mm behind the lower lip."""
    tongue = _tongue(cine, n)
    upper = tongue[tongue[:, 2] > tongue[:, 2].max() - 35]
    front = upper[np.abs(upper[:, 1] - upper[:, 1].min() - 25) < 3]
    return front[front[:, 2].argmax()]


def _lowering(centre, middle, frames, mm, width, frame, points):
    size = mm * np.cos(np.pi * np.clip((frame - middle) / frames, -0.5, 0.5)) ** 2
    return size * np.exp(-0.5 * np.square((points - centre) / width).sum(axis=-1))[..., None] * [0, 0, -1]


def gesture(cine, middles, sizes, width):
    """Lower a Gaussian patch of each dorsum around a frame. Return the cine, and each true step."""
    planted, truths = cine.copy(deep=True), []
    for n, (middle, mm) in enumerate(zip(middles, sizes, strict=True)):
        frames, points = _GESTURE_SECONDS / float(cine.time[n, 1] - cine.time[n, 0]), _points(cine, n)
        truths.append(step := partial(_lowering, dorsum(cine, n), middle, frames, mm, width))
        for frame in range(int(middle - frames / 2), int(middle + frames / 2) + 2):
            sources = points - step(frame, points - step(frame, points))
            planted.image.values[n, frame, :, :, 0] = _sampled(cine, n, frame, sources)
    return planted, truths


def drifting(cine, n, mm, degrees):
    """Return the cine with one head sliding and nodding steadily by this much in all."""
    planted, points, length = cine.copy(deep=True), _points(cine, n), int(cine.length[n])
    centre = points.mean(axis=(0, 1))
    for frame, share in enumerate(np.linspace(-0.5, 0.5, length)):
        c, s = np.cos(np.radians(share * degrees)), np.sin(np.radians(share * degrees))
        sources = (
            (points - centre) @ [[1, 0, 0], [0, c, -s], [0, s, c]]
            + centre
            + share * mm * np.array([0, 0.6, 0.8])
        )
        planted.image.values[n, frame, :, :, 0] = _sampled(cine, n, frame, sources)
    return planted


def noisier(cine, shares):
    """Return the cine with Gaussian noise whose SD is a share, for each subject, of its brightest tissue."""
    images = cine.image.values
    sizes = np.reshape(shares, (-1, 1, 1, 1, 1)) * np.nanpercentile(
        images, 99.5, axis=(1, 2, 3, 4), keepdims=True
    )
    noise = sizes * np.random.default_rng(0).standard_normal(images.shape)
    return cine.assign(image=cine.image + noise.astype(np.float32))


def weakened(cine, how):
    """Return the cine with every speaker's motion changed.

    "frozen" holds the tip as it is in the most typical frame, and "motionless" the whole image; both keep
    the noise of the others. "halved" takes half of the tip's optical flow away, and "faded" blends it half
    way with the mean image.
    """
    planted, random = cine.copy(deep=True), np.random.default_rng(0)
    for n, length in enumerate(cine.length.values):
        movie = planted.image.values[n, :length, :, :, 0]
        distance = np.linalg.norm(_points(cine, n) - tip(cine, n), axis=-1)
        near = 1 if how == "motionless" else np.clip((_TIP_RADIUS + 10 - distance) / 10, 0, 1)
        mean = movie.mean(axis=0)
        typical = movie[np.square((movie - mean) * near).sum(axis=(1, 2)).argmin()].copy()
        if how == "faded":
            movie += 0.5 * near * (mean - movie)
        elif how == "halved":
            smooth = ndimage.gaussian_filter(movie / mean.max(), (0, 0.7, 0.7))
            target, index = ndimage.gaussian_filter(typical / mean.max(), 0.7), np.indices(mean.shape)
            for frame, seen in zip(movie, smooth, strict=True):
                flow = optical_flow_ilk(target, seen, radius=4, num_warp=3, gaussian=True)
                flow = ndimage.gaussian_filter(flow.clip(-5, 5), (0, 1, 1))
                frame[:] = ndimage.map_coordinates(
                    frame.copy(), index + 0.5 * near * flow, order=3, mode="nearest"
                )
        else:
            noise = ndimage.gaussian_filter(random.standard_normal(movie.shape), (0.5, 0.6, 0.6))
            level = np.median(movie.std(axis=0)[mean > mean.mean()] / mean[mean > mean.mean()])
            movie += near * (typical + 0.7 * level * typical * noise / noise.std() - movie)
    return planted
