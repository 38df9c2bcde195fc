import dask
import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import tonguearray as ta
from benchmarks import articulation
from tonguearray.cine import segmentation
from tonguearray.cine.carrying import Study
from tonguearray.cine.scene import Scene

FLAT = (80, 80, 1)


@pytest.fixture(scope="module")
def flat():
    return ta.phantom.cohort(2, frames=6, shape=FLAT).load()


def traced_at(cine, *places):
    given = np.zeros(cine.has_mask.shape, bool)
    given[tuple(np.transpose(places))] = True
    return cine.assign(mask=cine.mask * given[..., None, None, None], has_mask=cine.has_mask & given)


def unfitted(monkeypatch):
    """Switch off each label's own motion, and the fit to each frame's edges."""
    fitted, gaits_of = Scene.fitted, Study.gaits_of
    monkeypatch.setattr(
        Scene, "fitted", lambda self, full, carried, _, edge: fitted(self, full, carried, 0.0, edge)
    )
    monkeypatch.setattr(
        Study, "gaits_of", lambda *given: (1 + 0 * gaits_of(*given)[0], 0 * gaits_of(*given)[1])
    )
    monkeypatch.setattr(Scene, "tissue", lambda self, fullness, labels: np.uint8(255) * (labels > 0))


def dice(found, truth, label=1):
    first, second = (np.asarray(mask) == label for mask in (found, truth))
    return 2 * (first & second).sum(axis=(-3, -2, -1)) / (first * 1 + second).sum(axis=(-3, -2, -1))


def test_one_traced_frame_gives_all_frames_of_all_subjects(tmp_path):
    cine = ta.phantom.cohort(2, frames=3, shape=(48, 48, 32)).load()
    result = ta.cine.segment(traced_at(cine, (0, 0)), tmp_path / "masks.zarr")
    assert dice(result.mask, cine.mask).min() > 0.95 > dice(cine.mask[:, 0], cine.mask[:, 1]).max()
    assert result.has_mask.all()
    assert np.argwhere(result.traced.values).tolist() == [[0, 0]]
    np.testing.assert_array_equal(result.image, cine.image)


@pytest.fixture(scope="module")
def tract():
    """A noisy, uniform tongue (2) that rises to touch a palate (1) before a still wall (3), and the gap."""
    z, y = np.indices((48 * 4, 48 * 4)) / 4
    gaps = 3.5 + 3.5 * np.cos(np.arange(16) * np.pi / 4)
    walls = 1 * ((z >= 32) & (z < 40) & (y > 6) & (y < 34)) + 3 * (y >= 40)
    tongues = [(z < 32 - gap - ((y - 20) / 5) ** 2) & (z > 6) & (abs(y - 20) < 13) for gap in gaps]
    labels = np.array([walls + 2 * tongue for tongue in tongues], np.uint8)
    signal = ndimage.gaussian_filter(np.choose(labels, [0, 0.8, 1, 0.5]), (0, 2, 2))[:, 2::4, 2::4]
    image = np.abs(signal + np.random.default_rng(0).normal(0, 0.07, signal.shape))
    cine = ta.phantom.cohort(1, frames=16, shape=(48, 48, 1))
    values = {"image": image.astype(np.float32), "mask": labels[:, 2::4, 2::4]}
    return cine.assign(
        {name: (cine.image.dims, each[None, ..., None]) for name, each in values.items()}
    ), gaps


@pytest.mark.parametrize("frame", [0, 4], ids=["open", "closed"])
def test_a_gap_opens_and_closes_fully_and_walls_stay_still(tract, frame, tmp_path, monkeypatch):
    cine, gaps = tract

    def errors(name):
        result = ta.cine.segment(traced_at(cine, (0, frame)), tmp_path / name)
        air = (1 - result.tissue.values[0, :, 20:36, 18:22, 0] / 255).sum(axis=1).mean(axis=1)
        walls = sum(((result.mask == n) != (cine.mask == n)).values.sum() for n in (1, 3))
        return np.abs(air - gaps).max(), walls / len(gaps)

    gap, walls = errors("fitted.zarr")
    unfitted(monkeypatch)
    carried_gap, carried_walls = errors("carried.zarr")
    assert gap < min(1, carried_gap / 2)
    assert walls < 1.65 < carried_walls / 3


def test_a_tongue_that_was_traced_into_the_palate_leaves_no_label_there(tract, tmp_path):
    cine = traced_at(tract[0], (0, 4)).copy(deep=True)
    cine.mask[0, 4, 32:34, 16:24] = 2
    masks = ta.cine.segment(cine, tmp_path / "masks.zarr").mask.values[0, [0, 8]]
    assert not (masks[:, 30:] == 2).any()


def test_masks_that_nobody_traced_are_fitted_to_their_image(tract, tmp_path):
    cine = traced_at(tract[0], (0, 0))
    guess = cine.assign(mask=cine.mask.shift(z=-1, fill_value=0), traced=xr.zeros_like(cine.has_mask))
    result = ta.cine.segment(guess, tmp_path / "masks.zarr")
    wrong, before = (
        ((each.mask[0, 0] == 2) != (cine.mask[0, 0] == 2)).values.sum() for each in (result, guess)
    )
    assert wrong < before / 2
    assert not result.traced.any()


@pytest.mark.parametrize(
    ("spoil", "cure"),
    [(lambda mask: mask[:, :, ::-1], "mirrored"), (lambda mask: np.roll(mask, 18, axis=3), "moved by 39 mm")],
)
def test_a_mask_that_does_not_lie_on_its_image_is_refused(flat, tmp_path, spoil, cure):
    cine = traced_at(flat, (1, 2))
    with pytest.raises(ta.InputError, match=f"subject S01, frame 2, does not lie on its image.*{cure}"):
        ta.cine.segment(cine.assign(mask=(cine.mask.dims, spoil(cine.mask.values))), tmp_path / "masks.zarr")
    assert not list(tmp_path.iterdir())


def test_traced_frames_are_kept_and_a_label_traced_once_reaches_every_frame(flat, tmp_path):
    speaker = ta.phantom.Speaker(0, 6, FLAT)
    truth = np.array([np.choose(speaker.muscles(f).values, [0, 7, 255]) for f in range(6)], np.uint8)
    cine = traced_at(flat.isel(subject=[0]).assign(mask=(flat.mask.dims, truth[None])), (0, 0), (0, 3))
    cine.mask[0, 3] = cine.mask[0, 3].where(cine.mask[0, 3] == 7, 0)
    masks = ta.cine.segment(cine, tmp_path / "masks.zarr").mask.values[0]
    np.testing.assert_array_equal(masks[[0, 3]], cine.mask[0, [0, 3]])
    assert min(dice(masks, truth, label)[[1, 2, 4, 5]].min() for label in (7, 255)) > 0.88


def test_padding_and_missing_frames_get_no_mask(flat, tmp_path):
    cine = traced_at(flat, (0, 0), (1, 1)).copy(deep=True)
    cine.image[1, 4:] = cine.image[0, 2] = cine.image[1, :, 70:] = np.nan
    cine.length[1], cine.extent[1, 0] = 4, 70
    crop = {"y": slice(4, None), "z": slice(None, None, -1)}
    result = ta.cine.segment(cine.isel(crop), tmp_path / "masks.zarr")
    assert np.argwhere(~result.has_mask.values).tolist() == [[0, 2], [1, 4], [1, 5]]
    overlap = dice(result.mask, flat.mask.isel(crop))
    assert overlap[result.has_mask].min() > 0.95
    assert not result.mask.values[~result.has_mask].any()


def test_an_interrupted_run_does_only_the_rest(flat, tmp_path, monkeypatch):
    cine, propagate, calls = traced_at(flat, (0, 0), (1, 0)), segmentation._labelled, []

    def fail_the_second(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise OSError("the disk is full")
        return propagate(*arguments)

    monkeypatch.setattr(segmentation, "_labelled", fail_the_second)
    with dask.config.set(scheduler="synchronous"), pytest.raises(OSError, match="full"):
        ta.cine.segment(cine, tmp_path / "masks.zarr")
    assert dice(ta.cine.segment(cine, tmp_path / "masks.zarr").mask, flat.mask).min() > 0.95
    assert len(calls) == 3


def test_masks_do_not_depend_on_how_many_runs_a_task_holds(flat, tmp_path, monkeypatch):
    monkeypatch.setattr("tonguearray.cine.movies._LONGEST_RUN", 2)
    cine = traced_at(flat.isel(subject=[0]), (0, 3)).copy(deep=True)
    cine.image[0, 2] = np.nan
    together = ta.cine.segment(cine, tmp_path / "a.zarr")
    monkeypatch.setattr(segmentation, "_RUNS", 1)
    xr.testing.assert_equal(ta.cine.segment(cine, tmp_path / "b.zarr"), together)
    assert dice(together.mask[0], flat.mask[0])[[0, 1, 4, 5]].min() > 0.95


def test_worker_processes_give_the_same_masks(flat, tmp_path, cli):
    cine = ta.write_store(traced_at(flat, (0, 0)), tmp_path / "cine.zarr")
    status, printed = cli("segment", tmp_path / "cine.zarr", "-o", tmp_path / "a.zarr", "--cluster", 1)
    assert status == 0
    assert "masks in 12 frames, of which you traced 1." in printed
    assert "Trace a frame of S01." in printed
    assert ta.open_store(tmp_path / "a.zarr").mask.equals(ta.cine.segment(cine, tmp_path / "b.zarr").mask)


def test_a_cohort_with_nothing_traced_is_refused(flat, tmp_path):
    for cine in (flat.drop_vars(["mask", "has_mask"]), flat.assign(mask=0 * flat.mask)):
        with pytest.raises(ta.InputError, match="No frame is traced"):
            ta.cine.segment(cine, tmp_path / "masks.zarr")
    assert not list(tmp_path.iterdir())


@pytest.mark.realdata
def test_real_speech_is_followed_better_than_by_copying(realdata, tmp_path):
    cine = ta.io.read_cine(realdata / "mri/speech/393/cohort.csv").isel(subject=[0, 5], frame=slice(0, 50, 4))
    result = ta.cine.segment(traced_at(cine, (0, 0), (1, 0)), tmp_path / "masks.zarr")
    copied = dice(cine.mask[:, :1], cine.mask[:, 1:]).mean()
    assert dice(result.mask[:, 1:], cine.mask[:, 1:]).mean() > max(copied + 0.015, 0.93)


@pytest.mark.realdata
def test_real_gaps_are_kept_better_than_by_registration_alone(realdata, tmp_path, monkeypatch):
    monkeypatch.setattr(articulation, "DATA", realdata)
    cine = articulation.with_regions("391").isel(subject=slice(0, None, 2), frame=slice(0, 60, 2))
    truths = cine.mask.values[..., 0]

    def scores(name):
        given = traced_at(cine, *((n, 0) for n in range(len(truths))))
        masks, r = ta.cine.segment(given, tmp_path / name).mask.values[..., 0], []
        for own, truth in zip(masks, truths, strict=True):
            gaps = [articulation.pixel_gaps(each, truth) for each in (own, truth)]
            r += [articulation.agreement(gaps[0][at], gaps[1][at])[0] for at in articulation.COLUMNS]
        return np.mean(r), ((masks[1] == 3) != (truths[1] == 3)).sum()

    r, wall = scores("fitted.zarr")
    unfitted(monkeypatch)
    carried_r, carried_wall = scores("carried.zarr")
    assert r > carried_r + 0.05
    assert wall <= ((truths[1, 0] == 3) != (truths[1] == 3)).sum() < carried_wall
