"""Each kernel against SciPy or plain NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from tonguearray.grid import Grid
from tonguearray.registration.field import LEAST_JACOBIAN, Field, resample
from tonguearray.registration.kernels import filters, forces, points
from tonguearray.registration.pyramid import Image, gaussian

shapes = st.tuples(st.integers(1, 7), st.integers(2, 9), st.integers(2, 9))
blocks = st.tuples(*[st.integers(1, 2)] * 3).map(np.array)
randoms = st.integers(0, 1000).map(np.random.default_rng)


def noise(random, *shape):
    return random.standard_normal(shape).astype(np.float32)


def sampled(values, xyz):
    return ndimage.map_coordinates(values, np.moveaxis(xyz, -1, 0)[::-1], order=1, mode="nearest")


def moved(field, xyz):
    return xyz + np.stack([sampled(steps, xyz) for steps in field.steps], axis=-1)


def random_field(random, shape, size):
    steps = size * noise(random, 3, *shape)
    steps[2] *= shape[0] > 1
    return Field(steps, Grid(shape, np.eye(4)))


@given(shapes, blocks, randoms)
def test_warping_through_a_coarse_field(shape, block, random):
    grid, values = Grid(shape, np.eye(4)), noise(random, *shape)
    nodes = grid.coarsened(block)
    field, matrix = Field(0.3 * noise(random, 3, *nodes.shape), nodes), np.eye(4)
    matrix[:3] += 0.05 * noise(random, 3, 4)
    at = nodes.to_world(moved(field, nodes.to_index(grid.points()))) @ matrix[:3, :3].T + matrix[:3, 3]
    beyond = (np.abs(at - (grid.size - 1) / 2) - grid.size / 2).max(axis=-1)
    expected, clear = np.where(beyond > 0, np.nan, sampled(values, at)), np.abs(beyond) > 1e-4
    warped = resample(Image(values, grid), grid, matrix, field)
    np.testing.assert_allclose(warped[clear], expected[clear], atol=1e-4)


@given(shapes, randoms)
def test_gaps_do_not_grow(shape, random):
    grid, values = Grid(shape, np.eye(4)), noise(random, *shape)
    values[values > 0.5] = np.nan
    np.testing.assert_allclose(resample(Image(values, grid), grid), values, atol=1e-6)


@given(shapes, st.tuples(*[st.sampled_from([0, 0.4, 1, 2.5])] * 3), randoms)
def test_smoothing(shape, sigmas, random):
    values, taps = noise(random, 2, *shape), [gaussian(sigma) for sigma in sigmas]
    expected = values
    for axis, half in zip((3, 2, 1), taps, strict=True):
        expected = ndimage.convolve1d(expected, np.r_[half[:0:-1], half], axis=axis, mode="nearest")
    filters.smooth(values, *taps)
    np.testing.assert_allclose(values, expected, atol=1e-5)


@given(shapes, blocks, randoms)
def test_moments_leave_out_what_either_image_lacks(shape, block, random):
    a, b = noise(random, 2, *(shape * block[::-1]))
    a[a > 1], b[b > 1] = np.nan, np.nan
    found = np.empty((6, *shape), np.float32)
    forces.moments(a, b, block, found)
    terms = np.stack([np.ones_like(a), a, b, a * a, b * b, a * b]) + 0 * (a + b)
    split = terms.reshape(6, shape[0], block[2], shape[1], block[1], shape[2], block[0])
    np.testing.assert_allclose(found, np.nansum(split, axis=(2, 4, 6)), atol=1e-4)


@given(shapes, randoms)
def test_composition(shape, random):
    first, second = (random_field(random, shape, 1.0) for _ in range(2))
    start = first.grid.points()
    np.testing.assert_allclose(
        moved(first.then(second), start), moved(second, moved(first, start)), atol=1e-4
    )


@given(shapes, randoms)
def test_any_field_can_be_unfolded_and_then_undone_exactly(shape, random):
    field = random_field(random, shape, 1.0).unfolded()
    assert field.least_jacobians().min() >= LEAST_JACOBIAN
    start = random.uniform(-3, 12, (200, 3))
    slopes = np.stack(
        [moved(field, start + 1e-2 * axis) - moved(field, start) for axis in np.eye(3)], axis=-1
    )
    assert np.linalg.det(slopes).min() > 0
    there = start.copy()
    points.move(field.steps, there, False)
    np.testing.assert_allclose(there, moved(field, start), atol=1e-5)
    points.move(field.steps, there, True)
    np.testing.assert_allclose(there, start, atol=2e-3)


def test_a_fold_is_seen():
    field = Field.zero(Grid((3, 4, 5), np.eye(4)))
    field.steps[0, 1, 2, 2] = 1.5
    assert field.least_jacobians().min() == -0.5
