import numpy as np
from scipy.linalg import subspace_angles
from scipy.ndimage import map_coordinates

import tonguearray as ta
from tonguearray.atlas.timing.shape_basis import own_directions, shape_basis, shape_scores
from tonguearray.elastic import align


def test_the_basis_finds_the_patterns_that_move():
    random = np.random.default_rng(0)
    y, x = np.pi * (np.indices((30, 30)) + 0.5) / 30
    patterns = np.array([np.cos(x), np.cos(y), np.cos(x) * np.cos(y)])[:, None]
    movies = [
        np.tensordot(random.normal(size=(n, 3)), patterns, 1) + 0.1 * random.normal(size=(n, 1, 30, 30))
        for n in (30, 40, 25)
    ]
    basis = shape_basis(lambda n: own_directions(movies[n]), 3)
    assert subspace_angles(basis[:3].reshape(3, -1).T, patterns.reshape(3, -1).T).max() < 0.03
    np.testing.assert_allclose(
        shape_scores(5 * movies[0] + 2, basis), shape_scores(movies[0], basis), atol=1e-3
    )


def test_gaps_and_stillness_make_no_motion():
    still = np.ones((4, 3, 5, 1), np.float32)
    still[1], still[2, 0] = np.nan, np.nan
    scores = shape_scores(still, shape_basis(lambda _: own_directions(still), 2))
    assert np.isnan(scores[1]).all()
    assert not scores[[0, 2, 3]].any()


def test_scores_align_the_phantoms_events():
    group = ta.phantom.speakers(5, shape=(48, 48, 32))
    tissue = group[0].grid.points()[8:-8, 4:-8, 8:-8]
    movies = []
    for speaker in group:
        index = np.moveaxis(speaker.grid.to_index(speaker.from_tissue(tissue)), -1, 0)[::-1]
        movies.append(np.array([map_coordinates(speaker.image(f).values, index, order=1) for f in range(26)]))
    basis = shape_basis(lambda n: own_directions(movies[n]), len(group))
    warps, _ = align([shape_scores(movie, basis) for movie in movies], 26)
    events = [np.interp(s.event_frames, warp, np.arange(26)) for s, warp in zip(group, warps, strict=True)]
    assert np.std(events, axis=0).max() < 0.2
