from functools import cache, partial

import dask
import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import tonguearray as ta
from benchmarks.thick_slices import as_cine, cut, gain_over_mean, psnr, sample
from tests.dicom_files import write_series
from tests.image_files import oblique
from tonguearray.blocks import spans
from tonguearray.cine.superres import calibration, repetitions, tasks
from tonguearray.cluster import connect
from tonguearray.grid import Grid, grid_of, on_grid, scaling


@cache
def anatomy(size=42):
    """Blobs of three tissues, with some texture, on 2 mm voxels."""
    rng = np.random.default_rng(1)
    blobs, texture = (ndimage.gaussian_filter(rng.normal(size=(size,) * 3), sigma) for sigma in (2.5, 1))
    values = 40 + 50 * np.digitize(blobs / blobs.std(), [-0.5, 0.5]) + 5 * texture / texture.std()
    return on_grid(np.float32(ndimage.gaussian_filter(values, 0.5)), Grid((size,) * 3, scaling(2)))


@pytest.fixture
def run(tmp_path):
    return lambda stacks, **options: ta.cine.reconstruct(
        stacks, tmp_path / "out.zarr", overwrite=True, **options
    ).compute()


def movie(stacks, factors, name="A"):
    """The stacks with a frame for each factor on their intensities."""
    frames = np.arange(len(factors))
    image = xr.DataArray(np.float32(factors), {"frame": frames})
    return [
        stack.drop_dims("frame")
        .assign(
            image=stack.image.isel(frame=0, drop=True).drop_vars("time") * image,
            length=("subject", [len(frames)]),
        )
        .assign_coords(time=(("subject", "frame"), [frames * 0.04]), subject=np.array([name], object))
        for stack in stacks
    ]


@pytest.mark.parametrize(
    ("options", "least"),
    [({}, 5), ({"noise": 0.005}, 9), ({"noise": 0.1}, 1.5), ({"square": True}, 5), ({"gap": 2.0}, 5)],
)
def test_it_beats_the_mean_of_the_stacks(run, options, least):
    stacks = cut(anatomy(30), **options)
    result = run(stacks)
    assert gain_over_mean(result, stacks, anatomy(30)) > least
    np.testing.assert_allclose(result.stack_distortion[0], 0, atol=0.4)
    first_stacks_scale = pytest.approx(anatomy(30).values.mean(), rel=0.01)
    assert float(result.image.mean()) == first_stacks_scale


@pytest.mark.parametrize(("distortion", "least"), [((0, 2, 2), 6), ((2, 0, 0), 5)])
def test_distortion_is_found_and_corrected(run, distortion, least):
    stacks = cut(anatomy(), distortion=distortion)
    result = run(stacks)
    uncorrected = gain_over_mean(run(stacks, correct=False), stacks, anatomy())
    assert gain_over_mean(result, stacks, anatomy()) > max(least, uncorrected + 2)
    np.testing.assert_allclose(result.stack_distortion[0], distortion, atol=0.4)


def test_the_first_stack_can_be_kept_where_it_is(run):
    result = run(cut(anatomy(24), distortion=(2, 0, 0)), keep_first=True)
    np.testing.assert_allclose(result.stack_distortion[0], [0, 2, 2], atol=0.4)


def test_correction_costs_nothing_without_distortion(run):
    stacks = cut(anatomy())
    gains = [gain_over_mean(run(stacks, correct=correct), stacks, anatomy()) for correct in (True, False)]
    assert gains[0] > gains[1] - 0.1


@cache
def repeated(lag, variation):
    """Three stacks of a bulge that swells and sinks, each from its own repetition; and the first's truth."""
    still, places = anatomy(24), np.indices((24,) * 3)
    bulge = np.exp(-np.square(places - 12).sum(axis=0) / 50)

    def volume(frame, size):
        shift = 4 * size * np.sin(np.pi * np.clip(frame, 0, 5) / 5) ** 2 * bulge
        return still.copy(
            data=ndimage.map_coordinates(
                still.values, places + shift * np.reshape([1, 0.5, 0], (3, 1, 1, 1)), mode="nearest"
            )
        )

    stacks = []
    for axis, way in enumerate([0, 1, -1]):
        frames = [cut(volume(f - way * lag, 1 + way * variation), noise=0.02, seed=f)[axis] for f in range(6)]
        images = np.concatenate([frame.image.values for frame in frames], axis=1)
        stack = movie(frames[:1], [1] * 6)[0]
        stacks.append(stack.assign(image=(frames[0].image.dims, images)))
    return stacks, np.array([volume(frame, 1).values for frame in range(6)])


def moving_psnr(result, truth):
    moving = truth.std(axis=0) > np.quantile(truth.std(axis=0), 0.9)
    points = grid_of(anatomy(24)).points()[moving]
    return psnr(np.array([sample(result, points, frame) for frame in range(6)]), truth[:, moving])


def test_repetitions_are_aligned_in_time_and_corrected_frame_by_frame(run, monkeypatch):
    (identical, truth), (differing, _) = repeated(0, 0), repeated(1, 0.15)
    with monkeypatch.context() as patch:
        patch.setattr(repetitions, "corrected", None)  # identical repetitions call for no correction
        alike = run(identical)
    assert not alike.stack_lag.any()
    best, result = moving_psnr(alike, truth), run(differing)
    assert moving_psnr(result, truth) > best - 1.5
    np.testing.assert_allclose(result.stack_lag[0], [0, 1, -1], atol=0.4)
    monkeypatch.setattr(repetitions, "corrected", lambda model, *_: model)
    only_aligned = moving_psnr(run(differing), truth)
    assert moving_psnr(result, truth) > only_aligned + 0.3
    assert only_aligned > moving_psnr(run(differing, correct=False), truth) + 2


@pytest.mark.parametrize(("count", "gap"), [(3, 0.0), (2, 2.0)])
def test_a_gain_for_each_slice_leaves_no_banding(run, monkeypatch, count, gap):
    def banding():
        result, inner = run(cut(anatomy(), banding=0.15, gap=gap)[:count]), np.s_[3:-3, 3:-3, 3:-3]
        seen, truth = sample(result, grid_of(anatomy()).points())[inner], anatomy().values[inner]
        planes = [seen.mean(axis=within) / truth.mean(axis=within) for within in [(0, 1), (0, 2), (1, 2)]]
        return max(each.std() / each.mean() for each in planes)

    assert banding() < 0.02
    monkeypatch.setattr(calibration, "_gain_change", lambda *_: np.float32(0))
    assert banding() > 0.04


def test_oblique_stacks_that_cover_different_regions(run):
    truth, stacks = anatomy(), []
    for axis, gain in enumerate([1, 4, 0.1]):
        across = np.arange(3) == axis
        affine = oblique(np.where(across, 6, 2.2), np.roll([12, -9, 6], axis), (0, 0, 0))
        size = np.where(across, 7, 26)
        affine[:3, 3] = 41 + 5 * across - affine[:3, :3] @ (size - 1) / 2
        grid, offsets = Grid(tuple(size[::-1]), affine), np.linspace(-1, 1, 13)
        weights = 0.5 ** (2 * offsets) ** 2
        layers = [sample(as_cine(truth), grid.points() + offset * affine[:3, axis]) for offset in offsets]
        stacks.append(as_cine(on_grid(gain * np.float32(np.average(layers, 0, weights)), grid)))
    result = run(stacks)
    points = grid_of(result.isel(subject=0)).points()
    np.testing.assert_allclose(grid_of(result.isel(subject=0)).spacing, 2.2)
    seen = np.array([sample(stack, points, mode="constant") for stack in stacks]) / np.reshape(
        [1, 4, 0.1], (3, 1, 1, 1)
    )
    count, image, expected = (
        np.isfinite(seen).sum(axis=0),
        result.image.values[0, 0],
        sample(as_cine(truth), points),
    )
    assert (
        np.isfinite(image[count > 0]).all()
        and np.isnan(image[~ndimage.binary_dilation(count, iterations=3)]).all()
    )
    assert (
        psnr(image[count == 3], expected[count == 3])
        > psnr(seen.mean(axis=0)[count == 3], expected[count == 3]) + 4
    )
    for alone in np.isfinite(seen) & (count == 1):  # no step where only one stack reaches
        assert image[alone].mean() == pytest.approx(expected[alone].mean(), rel=0.02)


def test_unmeasured_samples_are_left_out(run):
    stacks = movie(cut(anatomy(24)), [1, 1, 1])
    stacks[1].image[{"frame": 1, "y": 3}] = np.nan
    stacks[2].image[{"frame": 2}] = np.nan
    result = run(stacks)
    assert not result.image.isnull()[0, :, 1:-1, 1:-1, 1:-1].any()
    np.testing.assert_allclose(
        result.image.mean(["z", "x"])[0, 1:], [result.image.mean(["z", "x"])[0, 0]] * 2, rtol=0.02
    )


@pytest.fixture
def cohort():
    """Two subjects of unequal size and length, in another order in each dataset."""
    first, second = (
        movie(cut(anatomy(24), distortion=(0, 2, 2)), [1, 2, 3]),
        movie(cut(anatomy(18)), [5, 4], "B"),
    )
    pairs = [[a, b] if n != 1 else [b, a] for n, (a, b) in enumerate(zip(first, second, strict=True))]
    return [xr.concat(pair, "subject", join="outer", coords="different", compat="equals") for pair in pairs]


def test_a_cohort_keeps_its_frames_masks_events_and_covariates(cohort, tmp_path, cli):
    cohort[0] = cohort[0].assign_coords(speaker=("subject", ["P", "Q"]))
    cohort[1] = cohort[1].assign_coords(age=("subject", [40.0, 30.0]), event=["s", "i"])
    cohort[1]["event_time"] = ("subject", "event"), [[0.01, 0.02], [0.03, 0.05]]
    bright = cohort[1].image / cohort[1].image.mean(["z", "y", "x"]) > 1.25
    cohort[1]["has_mask"] = ("subject", "frame"), [[False] * 3, [False, True, False]]
    cohort[1]["mask"] = 7 * (bright & cohort[1].has_mask).astype(np.uint8)
    cohort[2]["has_mask"] = ("subject", "frame"), [[False, True, False], [False] * 3]
    cohort[2]["mask"] = 9 * ((cohort[2].image > 0) & cohort[2].has_mask).astype(np.uint8)
    paths = [tmp_path / f"{n}.zarr" for n in range(3)]
    for stack, path in zip(cohort, paths, strict=True):
        ta.write_store(stack, path)
    status, printed = cli("reconstruct", *paths, "-o", tmp_path / "out.zarr")
    assert status == 0 and "B: 2 frames at 25 a second" in printed
    result = ta.open_store(tmp_path / "out.zarr").compute()
    assert [list(result[name].values) for name in ("subject", "speaker", "age", "event")] == [
        ["A", "B"],
        ["P", "Q"],
        [30, 40],
        ["s", "i"],
    ]
    np.testing.assert_array_equal(result.event_time, [[0.03, 0.05], [0.01, 0.02]])
    np.testing.assert_array_equal(result.time, [[0, 0.04, 0.08], [0, 0.04, np.nan]])
    expected = [
        anatomy(24).values.mean() * np.array([1, 2, 3]),
        anatomy(18).values.mean() * np.array([5, 4, np.nan]),
    ]
    np.testing.assert_allclose(result.image.mean(["z", "y", "x"]), expected, rtol=0.03)
    assert np.argwhere(result.has_mask.values).tolist() == [[0, 1]] and set(np.unique(result.mask)) == {0, 7}
    one = result.isel(subject=0, frame=1)
    mask, bright = one.mask > 0, one.image > 1.25 * one.image.mean()
    assert 2 * (mask & bright).sum() / (mask.sum() + bright.sum()) > 0.8


@pytest.mark.parametrize("changed", [False, True])
def test_a_rerun_does_only_the_rest_unless_the_input_changed(cohort, tmp_path, monkeypatch, changed):
    monkeypatch.setattr("tonguearray.cine.reconstruction.spans", partial(spans, most=1))
    calls, calibrate, volumes = [], tasks.calibrate, tasks.volumes

    def interrupted(*arguments):
        if calls.count("frame") == limit:
            raise KeyboardInterrupt
        calls.append("frame")
        return volumes(*arguments)

    monkeypatch.setattr(tasks, "calibrate", lambda *given: calls.append("subject") or calibrate(*given))
    monkeypatch.setattr(tasks, "volumes", interrupted)
    limit = 4
    with dask.config.set(scheduler="synchronous"), pytest.raises(KeyboardInterrupt):
        ta.cine.reconstruct(cohort, tmp_path / "out.zarr")
    calls.clear()
    limit = None
    cohort[0]["image"] *= 1 + changed
    result = ta.cine.reconstruct(cohort, tmp_path / "out.zarr")
    assert (calls.count("subject"), calls.count("frame")) == ((2, 5) if changed else (0, 2))
    xr.testing.assert_identical(result, ta.cine.reconstruct(cohort, tmp_path / "whole.zarr"))


def test_names_that_differ_by_an_orientation_are_one_subject(run):
    stacks = [
        s.assign_coords(subject=[f"F1_{word}"])
        for s, word in zip(cut(anatomy(18)), ["sag", "Cor", "ax"], strict=True)
    ]
    assert list(run(stacks, spacing=3).subject.values) == ["F1"]


def far(stack):
    return stack.assign(affine=stack.affine.copy(data=[scaling(1, 500) @ stack.affine.values[0]]))


@pytest.mark.parametrize(
    ("spoil", "options", "words"),
    [
        (lambda a, b: [a], {}, "two or more stacks"),
        (lambda a, b: [a, a], {}, "twice"),
        (lambda a, b: [a, b.assign_coords(subject=["Z"])], {}, r"'A' \(stack 1\), 'Z' \(stack 2\)"),
        (lambda a, b: [a, b.isel(frame=[0, 1])], {}, "3, 2 frames.*--frames 2"),
        (lambda a, b: [a, b.assign_coords(time=b.time * 2)], {}, "0.04, 0.08 s apart"),
        (lambda a, b: [a, far(b)], {}, "does not meet"),
        (lambda a, b: [a, b.isel(y=[2])], {}, "at least 2 slices"),
        (lambda a, b: [a, b.assign(image=0 * b.image)], {}, "Stack 2 of A is blank"),
        (lambda a, b: [a, b], {"spacing": 0.01}, "--spacing"),
        (lambda a, b: [a, b], {"spacing": -1}, "above 0"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(run, tmp_path, spoil, options, words):
    with pytest.raises(ta.InputError, match=words):
        run(spoil(*movie(cut(anatomy(18))[:2], [1, 1, 1])), **options)
    assert not list(tmp_path.iterdir())


def test_the_smallest_stacks_give_a_result(run):
    result = run(cut(anatomy(7), noise=0))
    assert float(result.image.mean()) == pytest.approx(anatomy(7).values.mean(), rel=0.05)


@pytest.mark.realdata
@pytest.mark.parametrize(("distortion", "least"), [((0, 0, 0), 4), ((0, 2, 2), 3)])
def test_real_anatomy(realdata, run, distortion, least):
    truth = ta.io.read_volume(realdata / "formats/nifti/anatomical.nii")
    stacks = cut(truth, distortion=distortion)
    assert gain_over_mean(run(stacks), stacks, truth) > least


def test_a_worker_process_imports_and_reconstructs_the_same_bytes(tmp_path):
    for number, stack in enumerate(movie(cut(anatomy(24), distortion=(0, 2, 2)), [1, 2]), 1):
        write_series(stack.isel(subject=0), tmp_path / "dicom", number=number)

    def results(name):
        stores = [tmp_path / f"{name}{number}.zarr" for number in (1, 2, 3)]
        stacks = [ta.io.import_cine(tmp_path / "dicom", url, series=n)[0] for n, url in enumerate(stores, 1)]
        return ta.cine.reconstruct(stacks, tmp_path / f"{name}.zarr").compute()

    with connect("1"):
        on_worker = results("worker")
    xr.testing.assert_identical(on_worker, results("threads"))
