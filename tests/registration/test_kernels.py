"""Each kernel against SciPy or plain NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from tonguearray.grid import Grid
from tonguearray.registration.field import LEAST_JACOBIAN, Field, resample
from tonguearray.registration.field import moved as kernel_moved
from tonguearray.registration.kernels import filters, forces
from tonguearray.registration.pyramid import Image, blur, gaussian, levels
from tonguearray.registration.similarity import METRICS, agreement, agreements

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
    there = kernel_moved(field.steps, start)
    np.testing.assert_allclose(there, moved(field, start), atol=1e-5)
    np.testing.assert_allclose(kernel_moved(field.steps, there, backwards=True), start, atol=2e-3)


@given(shapes, randoms, st.sampled_from(list(METRICS)))
def test_a_stack_gives_what_each_of_its_frames_gives_alone(shape, random, metric):
    grid = Grid(tuple(2 * size + 1 if size > 1 else 1 for size in shape), np.eye(4))
    nodes = levels(grid)[0].nodes
    images, matrices = Image(random.random((3, *grid.shape), np.float32), grid), np.tile(np.eye(4), (3, 1, 1))
    matrices[:, :2] += 0.05 * noise(random, 3, 2, 4)
    steps = np.stack([random_field(random, nodes.shape, size).steps for size in (0.01, 0.2, 1)])
    fields, places = Field(steps, nodes), random.uniform(0, 5, (4, 3))

    def results(images, matrices, fields):
        mended = fields.unfolded()
        warped = resample(images, grid, matrices, mended)
        back = kernel_moved(mended.steps, places, backwards=True)
        return warped, images.at(2).values, mended.inverted().then(fields).on(grid).steps, back

    together = results(images, matrices, fields)
    similarities = agreements(images, [together[0]], metric)[0]
    for n in range(3):
        for stack, alone in zip(together, results(images[n], matrices[n], fields[n]), strict=True):
            np.testing.assert_array_equal(stack[n], alone)
        np.testing.assert_allclose(similarities[n], agreement(images[n], together[0][n], metric), atol=1e-4)


def test_a_fold_is_seen():
    field = Field.zero(Grid((3, 4, 5), np.eye(4)))
    field.steps[0, 1, 2, 2] = 1.5
    assert field.least_jacobians().min() == -0.5


def test_blur_keeps_gaps_and_is_not_darkened_by_them():
    grid = Grid((9, 20, 24), np.diag([1.0, 2, 4, 1]))
    values = np.random.default_rng(0).random((2, *grid.shape))
    expected = ndimage.gaussian_filter(values, (0, 1, 2, 4), mode="nearest", truncate=2.5)
    np.testing.assert_allclose(blur(values, grid, 4), expected, atol=1e-5)
    even = np.where(values > 0.3, 7, np.nan)
    np.testing.assert_allclose(blur(even, grid, (4, 2, 0)), even, rtol=1e-5)
