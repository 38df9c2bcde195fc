import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.image_files import oblique
from tonguearray.cine.superres import kernels
from tonguearray.cine.superres.distortion import as_transform, no_warp
from tonguearray.cine.superres.scanner import Scanner, Stack, volume_grid
from tonguearray.grid import Grid

ANGLES = st.tuples(*[st.floats(-40, 40)] * 3)


def scanner(degrees, pixel, seed):
    """An oblique, warped stack in the middle of a larger volume."""
    stack = Stack(Grid((5, 9, 8), oblique((pixel, pixel, 5), degrees, (0, 0, 0))), 6.0)
    grid = volume_grid([Stack(Grid((50, 50, 50), oblique((2, 2, 2), (0, 0, 0), (-45, -45, -45))), 2)], 2.0)
    warp = np.float32(0.2 * np.random.default_rng(seed).normal(size=no_warp(stack).shape))
    return Scanner(stack, grid, warp), stack, grid, warp


@given(ANGLES, st.floats(1, 4), st.integers(0, 99))
def test_spread_is_the_transpose_of_scan(degrees, pixel, seed):
    model, stack, grid, _ = scanner(degrees, pixel, seed)
    rng = np.random.default_rng(seed)
    volume, samples = rng.random(grid.shape, np.float32), rng.random(stack.grid.shape, np.float32)
    back = model.spread(samples, np.zeros_like(volume))
    np.testing.assert_allclose(np.vdot(model.scan(volume), samples), np.vdot(volume, back), rtol=1e-4)


@given(ANGLES, st.floats(1, 4), st.integers(0, 99))
def test_a_ramp_is_sampled_where_the_warp_says(degrees, pixel, seed):
    model, stack, grid, warp = scanner(degrees, pixel, seed)
    slope = np.array([0.6, -0.48, 0.64])
    expected = as_transform(stack, warp).map_points(stack.grid.points()) @ slope
    np.testing.assert_allclose(model.scan(np.float32(grid.points() @ slope)), expected, atol=0.6)
    plain = Scanner(stack, grid).derivatives(np.float32(grid.points() @ slope))
    np.testing.assert_allclose(plain[1].mean(axis=(1, 2, 3)), slope, atol=0.02)


def test_the_profile_is_as_wide_as_the_slice_is_thick():
    stack = Stack(Grid((4, 4, 4), np.diag([1.0, 1, 10, 1])), 6.0)
    grid = volume_grid([stack], 1.0)
    samples = np.zeros((4, 4, 4), np.float32)
    samples[2] = 1
    profile = Scanner(stack, grid).spread(samples, np.zeros(grid.shape, np.float32))[:, 2, 2]
    height = dict(zip(grid.points()[:, 2, 2, 2].round(), profile / profile.max(), strict=True))
    np.testing.assert_allclose([height[17], height[20], height[23]], [0.5, 1, 0.5], atol=1e-3)


def test_the_priors_gradient_is_that_of_its_energy():
    rng = np.random.default_rng(0)
    volume, direction = rng.random((2, 6, 7, 8))
    inside = np.pad(rng.random((4, 5, 6)) > 0.2, 1).astype(np.float32)

    def energy(x):
        pairs = [(shift, axis) for shift in (1, -1) for axis in range(3)]
        squares = sum((x - np.roll(x, *pair)) ** 2 * np.roll(inside, *pair) for pair in pairs) / 2
        return 3 * 0.2**2 * np.sum(inside * np.sqrt(1 + squares / 0.2**2))

    scratch, gradient = np.zeros((2, 6, 7, 8), np.float32)
    kernels.prior_gradient(np.float32(volume), inside, 3.0, 0.2, scratch, gradient)
    expected = (energy(volume + 1e-5 * direction) - energy(volume - 1e-5 * direction)) / 2e-5
    np.testing.assert_allclose(np.vdot(gradient, direction), expected, rtol=1e-4)
