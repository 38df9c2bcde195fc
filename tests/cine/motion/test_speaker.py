"""A speaker's own motion, against the phantom's exact tissue maps."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import spsolve

import tonguearray as ta
from tonguearray.cine.motion import head, kernels
from tonguearray.cine.motion.speaker import learn
from tonguearray.registration.field import Field
from tonguearray.registration.pyramid import Image
from tonguearray.registration.transform import Transform


@pytest.mark.parametrize(("shape", "frames"), [((64, 64, 1), 14), ((44, 44, 30), 6)])
def test_tissue_is_followed_though_the_head_moves(shape, frames):
    speaker = ta.phantom.Speaker(4, frames=frames, shape=shape, drift=6, nod=5)
    images = [
        Image.of(speaker.image(n).values / speaker.image(0).values.max(), speaker.grid) for n in range(frames)
    ]
    images = Image(np.stack([each.values for each in images]), images[0].grid)
    model = learn(images)
    found = model.follow(images, np.arange(frames) / frames)
    tissue = ta.phantom.tongue_points()[::3]
    tissue = tissue * [shape[2] > 1, 1, 1]
    seen = [speaker.from_tissue(tissue, speaker.phase(n)) for n in range(frames)]

    def scatter(steps, poses):
        maps = zip(steps, head.matrices_of(poses, model.grid), seen, strict=True)
        back = np.array([Transform((Field(s, model.nodes), m)).inverse.map_points(at) for s, m, at in maps])
        return np.linalg.norm(back - back.mean(axis=0), axis=-1).mean()

    both = scatter(found.steps, found.poses)
    assert both < 0.45 * model.grid.spacing.min()
    assert both < 0.6 * min(scatter(0 * found.steps, found.poses), scatter(found.steps, 0 * found.poses))
    assert not found.spoilt.any()


@given(st.integers(0, 1000), st.integers(5, 55))
def test_a_jolt_stays_sharp_and_jitter_goes(seed, moment):
    noise = np.random.default_rng(seed).normal(0, 0.1, (60, 6))
    jolt = np.outer(np.arange(60) >= moment, [0, 4, 0, 0, 0, 0])
    for truth, most in ((jolt - jolt.mean(axis=0), 0.15), (0 * jolt, 0.03)):
        poses = truth + noise
        steady = head.steadied(poses, head.jitter_of(poses), np.sqrt(np.square(poses).sum(axis=1).mean()))
        assert np.sqrt(np.square(steady - truth).sum(axis=1).mean()) < most + 0.05 * np.abs(truth).max()


def test_the_step_solves_its_equations():
    random, shape = np.random.default_rng(0), (3, 4, 5)
    size, plane = 60, 20
    slopes = random.normal(size=(3, size))
    stiffness, hold = slopes[:, None] * slopes, random.random(size) + 0.5
    springs, laplacian = np.zeros((3, *shape)), 0
    for axis in range(3):
        springs[axis].swapaxes(0, 2 - axis)[:-1] = 1
        differences = sparse.csr_array(
            np.diff(np.eye(size).reshape(*shape, size), axis=2 - axis).reshape(-1, size)
        )
        laplacian = laplacian + differences.T @ differences
    prior = sparse.block_diag([sparse.diags_array(hold) + laplacian + 0.5 * laplacian @ laplacian] * 3)
    system = prior + sparse.block_array([[sparse.diags_array(each) for each in row] for row in stiffness])
    field, forces = random.normal(size=(2, 3, *shape)).astype(np.float32)
    expected = field.ravel() + spsolve(system.tocsc(), forces.ravel() - prior @ field.ravel())
    springs = np.pad(springs.reshape(3, -1), [(0, 0), (plane, plane)])
    arrays = stiffness, springs, hold, 1 / system.diagonal().reshape(3, -1), 0.5
    kernels.step(field[None], forces[None], *map(np.float32, arrays), 60)
    np.testing.assert_allclose(field.ravel(), expected, atol=1e-3)
