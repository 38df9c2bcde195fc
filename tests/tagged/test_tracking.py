import re

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import tonguearray as ta
from benchmarks import tagged_heart
from tests.tagged_movies import PLANE, RADIUS, K, as_cine, moved, movie, true_strain
from tonguearray.grid import Grid, grid_of, scaling
from tonguearray.report.pages.tagged import grid_lines
from tonguearray.tagged import pipeline
from tonguearray.tagged.pattern import find_tags
from tonguearray.tagged.strain import principal

AMOUNTS = [0, 0.2, 0.5, 0.8, 1]
LEFT = [1, 0.85, 0.7, 0.55, 0.4]
ACROSS, DOWN = [(K, 0, 0)], [(0, K, 0)]
DIAGONAL = K / np.sqrt(2) * np.array([(1, 1, 0), (1, -1, 0)])


def within(result, radius=RADIUS - 4):
    """Return which voxels lie in the ball, and their points."""
    points = grid_of(result.isel(subject=0)).points()
    inside = np.linalg.norm(points, axis=-1) < radius
    return inside, points[inside]


def errors(result, frame, amount, axis=(0, 0, 1)):
    """Return the mean miss in mm, and the strain's error over its size."""
    inside, start = within(result)
    found = ta.tagged.transform(result, result.subject.values[0], frame).map_points(start)
    strain = np.moveaxis(result.strain.sel(frame=frame).values[0][..., inside], -1, 0)
    truth, miss = true_strain(start, amount, axis), np.linalg.norm(found - moved(start, amount, axis), axis=1)
    return miss.mean(), np.linalg.norm(strain - truth) / np.linalg.norm(truth)


@pytest.fixture(scope="module")
def grid_tags(tmp_path_factory):
    cine = movie(DIAGONAL, AMOUNTS).assign_coords(group=("subject", ["control"]))
    return cine, ta.tagged.track([cine], tmp_path_factory.mktemp("tagged") / "grid")


def test_a_grid_is_followed_past_half_a_tag(grid_tags):
    result = grid_tags[1]
    np.testing.assert_allclose(result.tag_spacing, [[12, 12]], rtol=0.03)
    np.testing.assert_array_less(errors(result, 4, 1), (0.3, 0.45))
    assert not result.displacement[0, 0].values.any()
    assert (result.sizes["principal"], result.group.values.tolist()) == (2, ["control"])


def test_three_oblique_stacks_give_strain_and_keep_volume(tmp_path):
    tilt, axis, stacks = np.eye(4), (1, 2, 2), []
    tilt[:3, :3] = Rotation.from_euler("xz", (12, -20), degrees=True).as_matrix()
    for n, (along, across) in enumerate([(1, 0), (2, 0), (0, 2)]):
        size, spacing = np.where(np.arange(3) == across, [[13], [6]], [[38], [2]])
        grid = Grid(tuple(size[::-1].tolist()), tilt @ scaling(spacing, -spacing * (size - 1) / 2))
        stacks.append(movie([K * tilt[:3, along]], AMOUNTS, grid, axis=axis, name=f"S_{n}", seed=n))
    result = ta.tagged.track(stacks, tmp_path / "a")
    np.testing.assert_array_less(errors(result, 4, 1, axis), (0.2, 0.45))
    assert np.abs(result.volume_change.values[0, 4][within(result)[0]]).mean() < 0.01
    assert result.subject.values.tolist() == ["S"]
    with pytest.raises(ta.InputError, match=r"too few directions.*A volume needs three"):
        ta.tagged.track(stacks[:2], tmp_path / "b")


def test_a_jump_of_over_half_a_tag_between_frames(tmp_path):
    stacks = [movie(waves, [0, 0.85], seed=n) for n, waves in enumerate((ACROSS, DOWN))]
    assert errors(ta.tagged.track(stacks, tmp_path / "a"), 1, 0.85)[0] < 0.3


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    """Two speakers' pairs of movies, and a function that tracks the first's with another second movie."""
    group = [ta.phantom.TaggedSpeaker(seed, frames=10, shape=(80, 80, 1)) for seed in (3, 4)]
    (first, second), (_, stranger) = (
        [one.compute() for one in ta.phantom.tagged_stacks([s]).values()] for s in group
    )

    def track(other, **options):
        return ta.tagged.track([first, other], tmp_path_factory.mktemp("heads") / "a", **options)

    return track, second, stranger


def strain_error(result, clean, frames):
    """Return the median difference of the strain in the tongue, over its median size."""
    points = ta.phantom.TaggedSpeaker(3).from_tissue(ta.phantom.tongue_points())
    values = []
    for one in (result, clean):
        grid = grid_of(one.isel(subject=0))
        x, y, z = grid.to_index(points).round().astype(int).clip(0, grid.size - 1).T
        values.append(one.strain.sel(frame=frames).values[0][..., z, y, x])
    sizes = (np.linalg.norm(each, axis=(1, 2)) for each in (values[0] - values[1], values[1]))
    return np.divide(*map(np.nanmedian, sizes))


def test_a_movie_that_lies_off_or_runs_late_is_corrected(heads):
    track, second, _ = heads
    clean, image = track(second), second.image
    shifted = second.assign(image=image.shift(y=3, fill_value=0))
    late = second.assign(image=image.copy(data=image.values[:, [0, *range(9)]]))
    for spoilt, shift, lag in (shifted, 3 * grid_of(second.isel(subject=0)).spacing[1], 0), (late, 0, 1):
        result = track(spoilt)
        np.testing.assert_allclose([result.stack_shift[0, 1], result.stack_lag[0, 1]], [shift, lag], atol=0.5)
        errors = [strain_error(each, clean, range(2, 8)) for each in (result, track(spoilt, correct=False))]
        assert errors[0] < min(0.1, errors[1] / 2)
    assert result.readable[0, -1] == 0  # the late movie never shows that moment


def test_another_speaker_and_a_movie_that_runs_ahead_are_refused(heads):
    track, second, stranger = heads
    with pytest.raises(ta.InputError, match="Movie 2 of S03 does not show the anatomy"):
        track(stranger.assign_coords(subject=second.subject))
    ahead = second.assign(image=second.image.shift(frame=-1))
    with pytest.raises(ta.InputError, match=r"runs 1 frame.* ahead.*start on by 1"):
        track(ahead)
    assert strain_error(track(ahead, start=1), track(second, start=1), range(2, 9)) < 0.05


def test_cspamm_pairs(tmp_path):
    stacks = [movie(waves, AMOUNTS, depth=sign, left=LEFT) for waves in (ACROSS, DOWN) for sign in (1, -1)]
    result = ta.tagged.track(stacks, tmp_path / "a")
    np.testing.assert_allclose(result.tag_spacing, [[12] * 4], atol=0.2)
    np.testing.assert_array_less(errors(result, 4, 1), (0.3, 0.45))


@pytest.mark.parametrize("depth", [0.2, 1])
def test_shallow_and_folded_grids(depth, tmp_path):
    result = ta.tagged.track(movie(DIAGONAL, AMOUNTS, depth=depth, left=LEFT, noise=0.01), tmp_path / "a")
    np.testing.assert_array_less(errors(result, 4, 1), (0.35, 0.6))


def test_strain_is_nan_in_air_in_faded_tags_and_in_a_lost_frame(tmp_path):
    cine = movie(DIAGONAL, [0, 0.1, 0.2, 0.3, 0.4, 0.4], left=[1, 0.8, 0.6, 0.4, 0.1, 0])
    cine.image[0, 2] = 0
    result = ta.tagged.track(cine, tmp_path / "a")
    read = np.isfinite(result.strain.values[0]).all(axis=(1, 2))
    assert read[[0, 1, 3]][:, within(result)[0]].all()
    assert not read[:, ~within(result, RADIUS + 5)[0]].any()
    assert not read[[2, 5]].any()
    np.testing.assert_allclose(result.readable[0, [0, 2, 3, 5]], [1, 0, 1, 0], atol=0.05)


def test_a_heart_wall_slides_past_its_chest_and_thickens(tmp_path):
    heart, frame = tagged_heart.Heart(5), tagged_heart.SYSTOLE
    result = ta.tagged.track(as_cine(heart.movie(frame + 1), tagged_heart.GRID, "H"), tmp_path / "a")
    found = ta.tagged.transform(result, "H", frame).map_points(heart.wall())
    assert np.linalg.norm(heart.wall() - heart.truth(frame), axis=1).mean() > 6
    assert np.linalg.norm(found - heart.truth(frame), axis=1).mean() < 0.95
    x, y, _ = grid_of(result.isel(subject=0)).to_index([0, 8, 0]).round().astype(int)
    assert np.isnan(result.volume_change[0, frame, 0, y, x])  # the blood has lost its tags


def test_subjects_differ_in_size_and_length_and_a_rerun_does_only_the_rest(grid_tags, tmp_path, monkeypatch):
    cine, alone = grid_tags
    small = movie(DIAGONAL * 1.2, AMOUNTS[:3], Grid((1, 36, 40), scaling((2, 2, 6), (-39, -35, 0))), name="T")
    both, calls = xr.concat([cine.drop_vars("group"), small], "subject", join="outer"), []

    def failing(frames, tags, nodes, follow=pipeline.follow):
        calls.append(round(tags[0][0].spacing))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return follow(frames, tags, nodes)

    monkeypatch.setattr(pipeline, "follow", failing)
    with dask.config.set(scheduler="sync"), pytest.raises(KeyboardInterrupt):
        ta.tagged.track(both, tmp_path / "a")
    result = ta.tagged.track(both, tmp_path / "a")
    assert calls[2:] == calls[1:2]
    box = {dim: slice(alone.sizes[dim]) for dim in "zyx"}
    np.testing.assert_array_equal(result.strain.isel(subject=[0], **box), alone.strain)
    assert errors(result.sel(subject=["T"]), 2, 0.5)[0] < 0.2
    with pytest.raises(ta.InputError, match="T has no frame 3"):
        ta.tagged.transform(result, "T", 3)


@pytest.mark.parametrize(
    ("stacks", "message"),
    [
        (lambda: [movie(ACROSS, [0, 0], depth=0)], "shows no tags.*untagged"),
        (lambda: [movie(DIAGONAL, [0, 0, 0], left=[0, 1, 1])], "move the start on by 1"),
        (lambda: [movie(ACROSS, [0, 0])], "every 12.. mm from left to right. A single slice needs two"),
        (lambda: [movie(ACROSS, [0, 0])] * 2, "given twice"),
        (lambda: [movie(ACROSS, [0, 0]), movie(DOWN, [0, 0, 0])], "--frames 2"),
        (lambda: [movie(DIAGONAL, [0])], "two or more frames"),
        (
            lambda: [
                movie(ACROSS, [0, 0]),
                movie(DOWN, [0, 0], Grid(PLANE.shape, scaling(1, (0, 0, 8)) @ PLANE.affine)),
            ],
            "does not lie in the plane",
        ),
        (lambda: [], "nothing to track"),
    ],
)
def test_unusable_movies_get_a_message(stacks, message, tmp_path):
    with pytest.raises(ta.InputError, match=message):
        ta.tagged.track(stacks(), tmp_path / "a")
    assert not list(tmp_path.iterdir())


@given(st.floats(6, 16), st.floats(0, np.pi))
def test_spacing_and_direction_are_found(spacing, angle):
    way = np.array([np.cos(angle), np.sin(angle), 0])
    (tags,) = find_tags(movie([2 * np.pi / spacing * way], [0]).image.values[0], PLANE)
    assert tags.spacing == pytest.approx(spacing, rel=0.04)
    assert abs(tags.direction @ way) > 0.999


@pytest.mark.realdata
def test_no_tags_are_seen_in_real_untagged_movies(realdata):
    names = ("heart/*_cine.nii.gz", "speech/359/[FM]?.nii.gz")
    paths = [path for name in names for path in sorted((realdata / "mri").glob(name))[:2]]
    assert len(paths) == 4
    for path in paths:
        one = ta.io.read_cine([path]).isel(subject=0, frame=[0, -1])
        assert find_tags(one.image.values, grid_of(one)) == []


@pytest.mark.parametrize("axes", [2, 3])
def test_principal_strains_are_the_eigenvalues(axes):
    tensors = np.random.default_rng(0).normal(size=(50, axes, axes)) * np.linspace(0, 1, 50)[:, None, None]
    tensors = tensors + tensors.mT
    np.testing.assert_allclose(principal(tensors.T).T, np.linalg.eigvalsh(tensors)[:, ::-1], atol=1e-7)


def test_the_drawn_grid_moves_with_the_tissue(grid_tags):
    result = grid_tags[1]
    lines = (np.pad(grid_lines(result, frame), [(0, 0), (0, 1)]) for frame in (0, 4))
    start, end = (PLANE.to_world(each) for each in lines)
    drawn = np.isfinite(end[:, 0]) & (np.linalg.norm(start, axis=1) < RADIUS - 2)
    assert drawn.sum() > 50
    assert np.linalg.norm(end[drawn] - moved(start[drawn], 1), axis=1).mean() < 0.3


def test_the_command_prints_the_tags_and_can_skip_a_frame(cli, tmp_path):
    for name, waves in {"a": ACROSS, "b": DOWN}.items():
        ta.write_store(movie(waves, [0, 0, 0.3], left=[0, 1, 0.9]), tmp_path / name)
    status, said = cli("track", tmp_path / "a", tmp_path / "b", "-o", tmp_path / "c", "--start", 1)
    assert status == 0, said
    assert re.search(r"b has tags every 1(2\.[01]|1\.9) mm from front to back", said)
    assert errors(ta.open_store(tmp_path / "c"), 2, 0.3)[0] < 0.2


def test_the_phantom_keeps_volume_and_shears_inside():
    speaker, random = ta.phantom.TaggedSpeaker(3), np.random.default_rng(0)
    points = speaker.from_tissue(random.normal(size=(200, 3)) * 6 + (0, 2, -11))
    strain = speaker.strain(points, 13)
    np.testing.assert_allclose(np.linalg.det(2 * strain + np.eye(3)), 1, atol=1e-5)
    assert np.abs(strain[:, 1, 2]).max() > 0.1
    there = speaker.to_tissue(speaker.moved(points, 13), speaker.phase(13))
    np.testing.assert_allclose(there, speaker.to_tissue(points), atol=1e-6)
