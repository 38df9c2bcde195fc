"""Tracked motion is given exactly here, so that any error is that of carrying it into the atlas."""

import nibabel
import numpy as np
import pytest
import SimpleITK
import xarray as xr
from scipy.spatial.transform import Rotation

import tonguearray as ta
from tonguearray.atlas.muscles.fibres import carried_fibres
from tonguearray.grid import Grid, grid_of, scaling
from tonguearray.schema import KINDS

GRID = Grid((30, 30, 1), scaling((6, 8, 8), (0, -116, -116)))
TURN = scaling(1.0)
TURN[:3, :3] = Rotation.from_euler("x", 40, degrees=True).as_matrix()


def stretched(names, frames=12, rate=12):
    """Tissue that lengthens by 2% a twelfth of a second along the scanner's y, while it turns."""
    time, points = np.arange(frames) / rate, GRID.points()
    turns = Rotation.from_rotvec(np.outer(time, (0.1, 0, 0))).as_matrix()
    steps = [points * (1, 1 + 0.24 * t, 1) @ turn.T - points for t, turn in zip(time, turns, strict=True)]
    sizes = dict(zip("zyx", GRID.shape, strict=True)) | {
        "subject": len(names),
        "frame": frames,
        "principal": 2,
    }
    sizes |= {"row": 4, "column": 4, "axis": 3, "component": 3, "along": 3}
    given = {"displacement": np.moveaxis(steps, -1, 1), "affine": GRID.affine, "extent": GRID.shape}
    given |= {"time": time, "subject": names} | {dim: np.arange(sizes[dim]) for dim in ("frame", *"zyx")}
    variables = {
        name: (
            spec.dims,
            np.array(np.broadcast_to(given.get(name, 0.0), [sizes.get(d, 1) for d in spec.dims])),
        )
        for name, spec in KINDS["tagged"].variables.items()
        if spec.required
    }
    return xr.Dataset(variables, attrs={"kind": "tagged"})


def green(stretch):
    return (np.square(stretch) - 1) / 2


@pytest.fixture(scope="module")
def atlas(labelled):
    """Three subjects, whose maps are the identity, a turn by 40 degrees with a doubling, and the identity."""
    some = labelled.isel(subject=slice(3)).compute()
    return some.assign(
        to_scanner=some.to_scanner.copy(data=[np.eye(4), TURN @ scaling(2.0), np.eye(4)]),
        fibres=(("component", *"zyx"), np.eye(3)[1, :, None, None, None] * np.ones(some.muscles.shape[1:])),
        **{name: 0 * some[name] for name in ("displacement", "reference_displacement")},
    ).drop_vars("head_motion", errors="ignore")


def test_tensors_turn_with_the_map_and_follow_its_timing(atlas, tmp_path):
    found = ta.atlas.strain(atlas, stretched(["S00", "S01"]), tmp_path / "a").sel(muscle=1).compute()
    size = green(1 + 0.02 * atlas.source_frame.values[:2])
    ways = np.array([np.eye(3)[1], TURN[1, :3]])
    expected = np.einsum("sf,si,sj->sfij", size, ways, ways)
    np.testing.assert_allclose(found.subject_muscle_strain[:2], expected, atol=1e-3)
    np.testing.assert_allclose(found.subject_strain[:2, ..., 16, 16, 0], expected, atol=1e-3)
    np.testing.assert_allclose(found.strain[..., 16, 16, 0], expected.mean(axis=0), atol=1e-3)
    np.testing.assert_allclose(found.muscle_fibre_strain, expected[..., 1, 1].mean(axis=0), atol=1e-3)
    np.testing.assert_allclose(found.muscle_principal_strain[:, 0], size.mean(axis=0), atol=1e-3)
    np.testing.assert_allclose(found.muscle_volume_change[-1], 0.22, atol=1e-3)
    assert found.subject_muscle_strain[2].isnull().all()
    assert found.has_strain.any("frame").values.tolist() == [True, True, False]


def test_strain_counts_from_the_labelled_frame_and_frames_are_matched_by_time(atlas, tmp_path):
    later, tracked = atlas.assign(labelled_frame=4), stretched(["S00"], frames=18, rate=24)
    tracked["volume_change"][0, 14:] = np.nan
    with pytest.raises(ta.InputError, match="--frame-rate"):
        ta.atlas.strain(later.drop_vars("source_time"), tracked, tmp_path / "a")
    found = ta.atlas.strain(later, tracked, tmp_path / "a").sel(muscle=2)
    shown = atlas.source_frame.values[0]
    expected = np.where(shown <= 6.5, (1 + 0.02 * shown) / (1 + 0.02 * shown[4]) - 1, np.nan)
    np.testing.assert_allclose(found.muscle_volume_change, expected, atol=1e-3)


def test_unknown_subjects_and_tissue_elsewhere_are_refused(atlas, tmp_path):
    with pytest.raises(ta.InputError, match="does not know F9"):
        ta.atlas.strain(atlas, stretched(["F9"]), tmp_path / "a")
    elsewhere = stretched(["S00"])
    elsewhere["affine"][0, 0, 3] = 30
    with pytest.raises(ta.InputError, match="No tracked tissue"):
        ta.atlas.strain(atlas, elsewhere, tmp_path / "a")


def test_the_strain_of_a_few_speakers_is_not_published(labelled, tmp_path):
    found = ta.atlas.strain(labelled, stretched(["S03"]), tmp_path / "a")
    assert not [name for name in ta.atlas.publish(found, tmp_path / "b") if "strain" in name]
    assert "muscle_strain" in found


def test_fibres_turn_with_the_structural_atlas():
    fibres, muscles = np.ones((3, *GRID.shape)) * np.reshape((0, 3, 0), (3, 1, 1, 1)), np.zeros(GRID.shape)
    muscles[12:18, 12:18] = 1
    found = carried_fibres(fibres, GRID, ta.registration.Transform((TURN,)), muscles, GRID)
    np.testing.assert_allclose(found[:, 15, 15, 0], TURN[1, :3], atol=1e-6)
    assert np.isnan(found[:, muscles == 0]).all()


def test_the_commands_give_strain_along_fibres_from_a_file(study, structure, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    in_ras = ta.phantom.fibres(structure) * xr.DataArray([-1, -1, 1], dims="component")
    for name, volume in {
        **structure[["muscles", "mask"]],
        "fibres": in_ras.rename(component="frame"),
    }.items():
        ta.io.write_volume(volume.assign_attrs(affine=structure.affine.values), f"{name}.nii")
    ta.write_store(study.atlas.isel(subject=[0], frame=[0, 11]), "atlas")
    ta.write_store(stretched(["S00"]), "tracked")
    command = "atlas", "label", "atlas", "muscles.nii", "mask.nii", "--fibres", "fibres.nii", "-o", "a"
    assert "--fibre-axes" in cli(*command)[1]
    assert cli(*command, "--fibre-axes", "RAS")[0] == 0
    assert "along fibres" in cli("atlas", "strain", "a", "tracked", "-o", "b")[1]
    found = ta.open_store("b")
    fan = grid_of(found).points() - (0, -40, -36)
    cosines = (np.moveaxis(found.fibres.values, 0, -1) * fan).sum(axis=-1) / np.linalg.norm(fan, axis=-1)
    assert np.nanmedian(cosines[found.muscles.values[0] == 1]) > 0.9
    # Transverse runs across the slice, which cannot show its strain.
    assert found.muscle_fibre_strain[1].notnull().values.tolist() == [True, False]


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_ants_vectors_count_along_the_files_own_axes(suffix, tmp_path):
    image = SimpleITK.GetImageFromArray(
        np.ones((4, 5, 6, 3), np.float32) * np.float32([1, 2, 3]), isVector=True
    )
    image.SetSpacing((1, 2, 3))
    image.SetDirection(Rotation.from_euler("xz", (100, 70), degrees=True).as_matrix().ravel())
    SimpleITK.WriteImage(image, tmp_path / f"v{suffix}")
    found = ta.atlas.read_fibres(tmp_path / f"v{suffix}", axes="voxel").values[:, 0, 0, 0]
    np.testing.assert_allclose(found, image.TransformContinuousIndexToPhysicalPoint((1, 1, 1)), atol=1e-4)


@pytest.mark.parametrize("first", [-2, 2])
def test_fsl_vectors_count_towards_the_left_in_either_handedness(first, tmp_path):
    vectors = np.ones((4, 4, 4, 3), np.float32) * np.float32([1, 2, 3])
    nibabel.save(nibabel.Nifti1Image(vectors, np.diag([first, 2.0, 2, 1])), tmp_path / "v.nii")
    assert ta.atlas.read_fibres(tmp_path / "v.nii", axes="fsl").values[:, 0, 0, 0].tolist() == [1, -2, 3]
