import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tonguearray.curves import procrustes


def test_the_weighted_turn_is_scipys_for_each_of_many_shapes_with_gaps():
    random = np.random.default_rng(0)
    target, weights = random.normal(size=(9, 3)), random.random((20, 9))
    source = random.normal(size=(20, 9, 3))  # half of these would fit better in a mirror
    source[:, 4] = target[7] = np.nan
    poses, both = procrustes(source, target, weights), [0, 1, 2, 3, 5, 6, 8]
    for shape, weight, moved in zip(source[:, both], weights[:, both], poses(source)[:, both], strict=True):
        a, b = (np.average(points, axis=0, weights=weight) for points in (shape, target[both]))
        turn = Rotation.align_vectors(target[both] - b, shape - a, weight)[0]
        assert moved == pytest.approx(turn.apply(shape - a) + b)


def test_size_and_handedness_change_only_on_request():
    arch = np.column_stack([np.cos(np.arange(6) / 2), np.sin(np.arange(6) / 2)])
    other = 3 * arch @ [[0.6, 0.8], [0.8, -0.6]] + [5, -2]
    assert procrustes(arch, other, scale=True, mirror=True)(arch) == pytest.approx(other)
    assert np.linalg.det(procrustes(arch, other).matrix) == pytest.approx(1)
    assert procrustes(arch, other, turn=False)(arch) == pytest.approx(arch + (other - arch).mean(axis=0))
    assert procrustes(arch, other * np.nan, scale=True)(arch) == pytest.approx(arch)
