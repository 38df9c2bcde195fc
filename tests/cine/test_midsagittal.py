import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import tonguearray as ta
from tonguearray.cine.midsagittal import find_plane, outline, section
from tonguearray.grid import Grid, apply_affine, grid_of, on_grid, scaling


@pytest.mark.parametrize(("degrees", "crop"), [(0, slice(None)), (20, slice(None)), (-10, slice(9, None))])
def test_the_plane_of_a_turned_and_off_centre_head_holds_the_tongues_midline(degrees, crop):
    speaker = ta.phantom.Speaker(2, shape=(48, 48, 32))
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec([0, 0.6 * degrees, 0.8 * degrees], degrees=True).as_matrix()
    image = on_grid(speaker.image(0).values, Grid(speaker.shape, turn @ speaker.grid.affine)).isel(x=crop)
    plane = find_plane(image)
    tissue = ta.phantom.tongue_points()
    midline = apply_affine(turn, speaker.from_tissue(tissue[tissue[:, 0] == 0]))
    assert np.abs(plane.to_index(midline)[:, 0] * plane.spacing[0]).mean() < 1.2


def test_a_sagittal_slice_is_its_own_plane_and_an_axial_one_has_none():
    image = ta.phantom.Speaker(shape=(48, 48, 32)).image(0)
    assert find_plane(image.isel(x=[5])).matches(grid_of(image.isel(x=[5])))
    with pytest.raises(ta.InputError, match="axial"):
        find_plane(image.isel(z=[5]))


@given(st.sampled_from([1, -1]), st.sampled_from([1, -1]), st.floats(0.7, 1.3))
def test_an_outline_starts_at_the_front_and_runs_over_the_top_however_it_is_stored(y_way, z_way, side):
    steps = np.array([5, y_way * side, z_way])
    plane = Grid((60, 80, 1), scaling(steps, -steps * (0, 40, 30)))
    _, y, z = np.moveaxis(plane.points(), -1, 0)
    mask = (np.hypot(y - 3, z - 2) < 20) & (np.hypot(y, z) > 4) | (np.hypot(y + 24, z + 24) < 3)
    curve = outline(section(mask.astype(np.uint8), plane, plane), plane, points=40) - (-3, 2)
    np.testing.assert_allclose(np.hypot(*curve.T), 20, atol=0.7)
    angles = np.unwrap(np.arctan2(curve[:, 1], curve[:, 0]))
    np.testing.assert_allclose(angles, np.arange(40) * np.pi / 20, atol=0.25)


def test_an_empty_mask_has_no_outline():
    assert np.isnan(outline(np.zeros((5, 5)), Grid((5, 5, 1), np.eye(4)))).all()
