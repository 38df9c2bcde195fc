import numpy as np
import pytest
import xarray as xr

import tonguearray as ta
from tests.image_files import noise, oblique, save_nifti


def test_arrays_give_what_their_files_would(tmp_path):
    images, mask = {"a": noise(), "b": noise((5, 6, 3, 2), 1)}, noise() > 150
    affines = {"a": oblique()[:, [2, 1, 0, 3]], "b": np.eye(4)}
    for name, values in images.items():
        save_nifti(tmp_path / f"{name}.nii", values, affines[name])
    save_nifti(tmp_path / "a_mask.nii", mask.astype(np.uint8), affines["a"])
    cine = ta.io.cine_from_arrays(images, affine=affines, frame_rate=25, masks={"a": mask})
    xr.testing.assert_allclose(cine, ta.io.read_cine(tmp_path), atol=1e-5)


def test_slices_are_upright_and_sizes_follow_the_axes():
    cine = ta.io.cine_from_arrays([noise((3, 4, 5))], spacing=(2, 3), frame_rate=50, facing="right")
    np.testing.assert_array_equal(cine.image[0, ..., 0], noise((3, 4, 5))[:, ::-1, ::-1])
    np.testing.assert_array_equal(cine.affine[0], np.diag([3, 3, 2, 1]))
    volumes = ta.io.cine_from_arrays(noise(), spacing=(2, 3, 4), frame_rate=50, masks=noise())
    np.testing.assert_array_equal(volumes.affine[0], np.diag([4, 3, 2, 1]))


@pytest.mark.parametrize(
    ("images", "options", "cause"),
    [
        (noise((4, 5)), {"spacing": 1}, "a movie is"),
        (noise(), {}, "needs either spacing"),
        (noise(), {"spacing": (1, 2)}, "1 or 3 sizes"),
        (noise(), {"spacing": {"ann": 1}}, "no value for 'S00'"),
        (noise(), {"spacing": 1, "masks": noise()[1:]}, "has the shape"),
    ],
)
def test_mistakes_are_named(images, options, cause):
    with pytest.raises(ta.InputError, match=cause):
        ta.io.cine_from_arrays(images, frame_rate=25, **options)
