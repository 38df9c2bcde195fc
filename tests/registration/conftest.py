import numpy as np
import pytest

import tonguearray as ta


@pytest.fixture(scope="session")
def heads():
    """Two speakers' volumes, and the same tongue tissue in each."""
    speakers = ta.phantom.speakers(2, shape=(48, 48, 32), seed=3)
    return [(s.image(9), s.from_tissue(ta.phantom.tongue_points(), s.phase(9))) for s in speakers]


@pytest.fixture(scope="session")
def found(heads):
    return ta.registration.register(heads[0][0], heads[1][0])


@pytest.fixture(scope="session")
def carried():
    """A volume with a rigid motion, and perhaps a scale, applied to its header."""
    from scipy.spatial.transform import Rotation

    def carry(volume, degrees=(0, 0, 0), shift=(0, 0, 0), scale=1):
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = scale * Rotation.from_rotvec(degrees, degrees=True).as_matrix(), shift
        return volume.assign_attrs(affine=matrix @ volume.attrs["affine"]), matrix

    return carry
