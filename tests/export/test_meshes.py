from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tonguearray as ta
from tonguearray.export.meshes import write_ply
from tonguearray.grid import Grid, on_grid, scaling


@given(st.integers(0, 1000), st.sampled_from([(6, 5, 4), (6, 5, 1)]), st.sampled_from([-1, 1]))
def test_any_region_has_a_closed_surface_that_faces_out(seed, shape, hand):
    labels = np.random.default_rng(seed).integers(0, 3, shape)
    labels[0, 0, 0] = 2
    grid = Grid(shape, scaling([hand * 3, 1, 2], 5))
    vertices, triangles = ta.export.surface(on_grid(labels, grid), 2)
    edges = Counter((int(t[n]), int(t[n - 1])) for t in triangles for n in range(3))
    assert all(count == 1 == edges[edge[::-1]] for edge, count in edges.items())
    # Seen from inside, a surface fills the solid angle of a whole sphere; from outside, 0.
    corners = vertices[triangles] - grid.points()[..., None, None, :]
    a, b, c = np.moveaxis(corners / np.linalg.norm(corners, axis=-1, keepdims=True), -2, 0)
    angles = 2 * np.arctan2((a * np.cross(b, c)).sum(-1), 1 + (a * b + b * c + c * a).sum(-1))
    np.testing.assert_allclose(angles.sum(-1) / (4 * np.pi), labels == 2, atol=1e-3)


def test_a_ball_in_a_file(tmp_path):
    grid, centre = Grid((30, 40, 20), scaling([2, 1, 1.5], [-20, 5, 40])), np.array([-2, 26, 60])
    ball = on_grid(np.linalg.norm(grid.points() - centre, axis=-1) < 12, grid)
    write_ply(*ta.export.surface(ball), tmp_path / "ball.ply")
    header, body = (tmp_path / "ball.ply").read_bytes().split(b"end_header\n")
    count, faces = (int(line.split()[-1]) for line in header.splitlines() if line.startswith(b"element"))
    assert b"SPACE=LPS" in header and len(body) == 12 * count + 13 * faces and count - faces / 2 == 2
    radii = np.linalg.norm(np.frombuffer(body, "<f4", 3 * count).reshape(-1, 3) - centre, axis=1)
    assert radii.mean() == pytest.approx(12, abs=0.2) and radii.std() < 0.3
    with pytest.raises(ta.InputError, match="label 7"):
        ta.export.surface(ball, 7)
