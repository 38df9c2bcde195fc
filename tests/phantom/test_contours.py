import numpy as np
import pytest
import xarray as xr

import tonguearray as ta
from tonguearray.contours.core.geometry import similarity
from tonguearray.schema import validate


def test_contours_are_equally_spaced_tip_first_and_under_the_palate():
    cohort = validate(ta.phantom.contour_cohort(3, frames=50), "contours")
    validate(ta.phantom.contour_sensors(cohort), "ema")
    steps = np.linalg.norm(cohort.truth.diff("point"), axis=-1)
    np.testing.assert_allclose(steps / steps.mean(axis=2, keepdims=True), 1, atol=0.05)  # chords, not arcs
    assert (cohort.truth[:, :, 0, 0] > cohort.truth[:, :, -1, 0] + 40).all()
    assert float((cohort.contour - cohort.truth).std()) == pytest.approx(0.1, rel=0.05)
    for tongue, palate in zip(cohort.truth.values, cohort.palate.values, strict=True):
        assert (tongue[..., 1] < np.interp(tongue[..., 0], *palate[::-1].T, np.inf, np.inf) + 1).all()


def test_speakers_differ_in_pose_scale_and_shape_and_a_seed_repeats():
    cohort = ta.phantom.contour_cohort(3, frames=100)
    xr.testing.assert_identical(cohort.isel(subject=[0]), ta.phantom.contour_cohort(1, frames=100))
    first, *others = cohort.truth.mean("frame").values
    poses = [similarity(other, first) for other in others]
    assert all(np.abs(pose(other) - first).max() > 1 for pose, other in zip(poses, others, strict=True))
    assert max(abs(pose.scale - 1) for pose in poses) > 0.05
    assert max(abs(pose.matrix[0, 1]) for pose in poses) > 0.05


def test_both_patterns_of_gaps():
    scattered = ta.phantom.contour_cohort(1, frames=200, share=0.6, keep=[1, 8]).contour[0, ..., 0].isnull()
    assert not scattered[:, [1, 8]].any()
    assert float(scattered.drop_sel(point=[1, 8]).mean()) == pytest.approx(0.6, abs=0.03)
    runs = ta.phantom.contour_cohort(1, frames=200, gaps="runs").contour[0, ..., 0].isnull().values
    assert all(np.ptp(np.flatnonzero(row)) == 7 and row.sum() == 8 for row in runs)
    assert runs.any(axis=0).all()
