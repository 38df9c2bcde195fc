"""Transforms against SimpleITK, whose conventions ANTs shares."""

import numpy as np
import pytest
import SimpleITK

import tonguearray as ta
from tonguearray.grid import grid_of
from tonguearray.registration import Transform, read_transform, register
from tonguearray.registration.field import Field
from tonguearray.registration.transform import blank


def itk_image(volume, path):
    ta.io.write_volume(volume, path)
    return SimpleITK.ReadImage(path)


@pytest.mark.parametrize("backwards", [False, True])
def test_itk_applies_a_saved_warp_as_we_do(heads, carried, tmp_path, backwards):
    fixed = carried(heads[0][0], (10, -5, 8), (5, 9, -20))[0]
    moving = heads[1][0].isel(y=slice(None, None, -1), x=slice(2, None))
    ours = register(fixed, moving)
    if backwards:
        ours, fixed, moving = ours.inverse, moving, fixed
    ours.save(tmp_path / "warp.nii.gz")
    warp = SimpleITK.DisplacementFieldTransform(
        SimpleITK.ReadImage(tmp_path / "warp.nii.gz", SimpleITK.sitkVectorFloat64)
    )
    images = itk_image(moving, tmp_path / "moving.mha"), itk_image(fixed, tmp_path / "fixed.mha")
    theirs = SimpleITK.GetArrayFromImage(SimpleITK.Resample(*images, warp, SimpleITK.sitkLinear, np.nan))
    warped = ours.resample(moving).values
    assert (np.isnan(warped) != np.isnan(theirs)).mean() < 1e-3
    assert np.nanmax(np.abs(warped - theirs)) < 1e-3 * moving.max()
    points = grid_of(fixed).points()[::5, ::5, ::5]
    np.testing.assert_allclose(
        read_transform(tmp_path / "warp.nii.gz").map_points(points), ours.map_points(points), atol=1e-3
    )


def test_itk_files_are_read_in_the_order_of_ants(heads, found, tmp_path):
    affine = SimpleITK.Euler3DTransform((10, 20, 30), 0.1, -0.2, 0.3, (4, 5, -6))
    SimpleITK.WriteTransform(affine, tmp_path / "0GenericAffine.mat")
    found.save(tmp_path / "1Warp.nii.gz")
    warp = SimpleITK.DisplacementFieldTransform(
        SimpleITK.ReadImage(tmp_path / "1Warp.nii.gz", SimpleITK.sitkVectorFloat64)
    )
    both = SimpleITK.CompositeTransform([affine, warp])
    SimpleITK.WriteTransform(both, tmp_path / "Composite.h5")
    points = heads[0][1][::20]
    expected = [both.TransformPoint(point) for point in points]
    for files in ([tmp_path / "1Warp.nii.gz", tmp_path / "0GenericAffine.mat"], tmp_path / "Composite.h5"):
        ours = read_transform(files)
        np.testing.assert_allclose(ours.map_points(points), expected, atol=1e-3)
        np.testing.assert_allclose(ours.inverse.map_points(expected), points, atol=1e-2)


def test_a_voxel_arrives_at_the_same_place_as_an_image_and_as_a_point(heads, found):
    spot = heads[1][0] * 0
    spot[22, 20, 15] = 1
    share = np.nan_to_num(found.resample(spot).values)
    centre = np.average(grid_of(heads[0][0]).points().reshape(-1, 3), axis=0, weights=share.ravel())
    assert (
        np.linalg.norm(centre - found.inverse.map_points(grid_of(spot).to_world([15, 20, 22]))) < 0.9
    )  # a quarter voxel


@pytest.mark.parametrize("flip", [1, -1])
@pytest.mark.parametrize("degrees", [(0, 0, 0), (25, -40, 10)])
def test_the_jacobian_is_the_moving_volume_over_the_fixed_under_any_header(heads, carried, flip, degrees):
    volume = carried(heads[0][0], degrees)[0].isel(x=slice(None, None, flip))
    grid = grid_of(volume)
    swelling = Field.from_mm(np.moveaxis(grid.points() * [0.1, 0.2, -0.05], -1, 0), grid)
    jacobian = Transform((swelling, np.diag([2.0, 1, 1, 1])), blank(volume)).jacobian()
    np.testing.assert_allclose(jacobian, 2 * 1.1 * 1.2 * 0.95, rtol=1e-3)


def test_labels_stay_labels_and_crops_keep_their_coordinates(heads):
    fixed = heads[0][0].isel(z=slice(4, 44))
    labels = ((heads[1][0] > heads[1][0].median()) * 7).astype(np.uint8)
    moved = register(fixed, heads[1][0]).resample(labels.expand_dims(frame=[3, 4]), labels=True)
    assert moved.dtype == np.uint8
    assert set(np.unique(moved)) == {0, 7}
    assert list(moved.frame) == [3, 4]
    assert moved.z.equals(fixed.z)


def test_files_are_neither_overwritten_nor_mistaken(heads, found, tmp_path):
    ta.io.write_volume(heads[0][0], path := tmp_path / "image.nii.gz")
    before = path.read_bytes()
    with pytest.raises(ta.InputError, match="exists"):
        found.save(path)
    assert path.read_bytes() == before
    with pytest.raises(ta.InputError, match="not a warp"):
        read_transform(path)


def test_the_command_writes_both_warps_and_the_image(heads, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (volume, _) in zip("ab", heads, strict=True):
        ta.io.write_volume(volume, f"{name}.nii")
    assert (
        cli("register", "a.nii", "b.nii", "-o", "w.nii.gz", "--inverse", "i.nii.gz", "--warped", "c.nii")[0]
        == 0
    )
    (_, start), (_, end) = heads
    assert np.linalg.norm(read_transform("w.nii.gz").map_points(start) - end, axis=1).mean() < 1.4
    assert np.linalg.norm(read_transform("i.nii.gz").map_points(end) - start, axis=1).mean() < 1.4
    assert ta.io.read_volume("c.nii").shape == heads[0][0].shape
    status, said = cli("register", "a.nii", "b.nii", "-o", "b.nii", "--overwrite")
    assert status
    assert "named twice" in said
