import dask
import numpy as np
import pytest
import xarray as xr

import tonguearray as ta
from benchmarks import components as benchmark
from benchmarks.articulation import pixel_gaps, with_regions
from tonguearray.atlas.articulation import fitting
from tonguearray.report.pages import sections_of

SHAPE, FRAMES = (48, 48, 1), 120
BLOBS = [(12, 24), (20, 17), (21, 28)]  # the middles of three patches of tissue


def planted(still, sizes=(0.3, 0.2, 0.12), noise=0.03, seed=0):
    """Return still heads in which three dark patches swell and fade, and each patch's course in time."""
    random, time = np.random.default_rng(seed), np.arange(FRAMES)[:, None]
    courses = np.sin(time * [0.21, 0.37, 0.52] + random.uniform(0, 7, (still.sizes["subject"], 1, 3)))
    z, y, _ = np.indices(SHAPE)
    patches = np.array([np.exp(-((((z - a) ** 2 + (y - b) ** 2) / 8) ** 2)) for a, b in BLOBS])
    cine = still.isel(frame=np.zeros(FRAMES, int)).assign_coords(frame=time[:, 0])
    left = 1 - np.einsum("sfp,pzyx->sfzyx", 0.65 + courses * sizes, patches)
    image = cine.image * np.float32(left + noise * random.normal(size=left.shape))
    cine = cine.assign(image=image, length=0 * cine.length + FRAMES)
    return cine.assign_coords(time=(cine.time.dims, np.tile(time.T / 25, (len(courses), 1)))), courses


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Three heads in one space with the same patterns planted, and their components."""
    folder = tmp_path_factory.mktemp("components")
    heads = ta.phantom.cohort(3, frames=2, shape=SHAPE).drop_vars(["mask", "has_mask"]).compute()
    template = ta.atlas.reference_space(heads, folder / "template")
    cine, courses = planted(ta.atlas.transport(template, heads).compute())
    template = ta.atlas.reference_space(cine, folder / "own")
    cine = cine.assign_coords(group=("subject", ["a", "b", "a"]))
    return template, cine, courses, ta.atlas.components(template, cine, folder / "model", count=6)


def test_planted_movements_come_back_in_order_and_repeat(study):
    _, cine, courses, result = study
    for scores, own in zip(result.score.values, courses, strict=True):
        assert (np.abs(np.diag(np.corrcoef(scores[:, :3].T, own.T), 3)) > 0.97).all()
    assert (result.reliability[:3] > 0.9).all()
    np.testing.assert_allclose(result.score.std(("subject", "frame")), 1, atol=1e-3)
    np.testing.assert_array_equal(result.time, cine.time)
    assert result.group.values.tolist() == ["a", "b", "a"]
    assert ": 1, 2, 3" in next(sections_of(result)).finding


def test_most_components_of_noise_do_not_repeat(study, tmp_path):
    template, cine, _, _ = study
    result = ta.atlas.components(template, planted(cine, sizes=0)[0], tmp_path / "a", count=6)
    assert result.reliability.median() < 0.75  # one may, where the noise is strongest


def test_the_components_are_those_of_all_frames_and_not_of_the_sample(study, tmp_path, monkeypatch):
    template, cine, _, result = study
    monkeypatch.setattr(fitting, "_SAMPLE", 12)
    few = ta.atlas.components(template, cine, tmp_path / "a", count=3)
    assert (xr.corr(few.pattern, result.pattern, ("z", "y", "x")).values > 0.99).all()


def test_a_finished_model_scores_recordings_and_keeps_their_range(study, tmp_path):
    _, cine, _, model = study
    one = cine.isel(subject=[1])
    mean = one.image.mean("frame")
    halved = one.assign(image=(one.image + mean) / 2)
    scored = ta.atlas.components(model, halved, tmp_path / "a")
    np.testing.assert_array_equal(scored.pattern, model.pattern)
    np.testing.assert_allclose(scored.score[0, :, :3], model.score[1, :, :3] / 2, atol=0.1)


def test_a_scan_that_starts_bright_or_loses_frames_scores_the_same(study, tmp_path):
    _, cine, _, model = study
    gain = xr.DataArray(1 + np.exp(-np.arange(FRAMES) / 20) * 0.5, dims="frame").where(cine.frame != 7, 0)
    scores = ta.atlas.components(model, cine.assign(image=cine.image * gain), tmp_path / "a").score
    steady = ta.atlas.components(model, cine, tmp_path / "b").score
    assert scores[:, 7].isnull().all()
    assert abs(scores - steady)[..., :3].max() < 0.15


def test_recordings_of_one_speaker_share_their_mean(study, tmp_path):
    _, cine, _, model = study
    ranks = np.argsort(model.score.values[0, :, 0])
    cut = cine.isel(subject=[0, 1, 0], frame=slice(30)).assign_coords(subject=["low", "other", "high"])
    images = cine.image.values[[[0], [1], [0]], [ranks[:30], np.arange(30), ranks[-30:]]]
    cut = cut.assign(image=cut.image.copy(data=images)).assign_coords(speaker=("subject", ["A", "B", "A"]))
    means = ta.atlas.components(model, cut, tmp_path / "a").score[..., 0].mean("frame")
    np.testing.assert_allclose([means[0] + means[2], means[1]], 0, atol=1e-3)
    assert means[2] - means[0] > 1  # each less its own mean, they would not differ


def test_volumes_give_the_same_bytes_on_any_workers_and_a_page(cli, tmp_path):
    cine = ta.write_store(ta.phantom.cohort(2, frames=8, shape=(24, 24, 16)), tmp_path / "cine")
    template = ta.atlas.reference_space(cine, tmp_path / "template")
    status, said = cli(
        "atlas", "components", *(tmp_path / n for n in ("template", "cine")), "-o", tmp_path / "a"
    )
    assert status == 0 and "scores for 16 frames" in said
    with dask.config.set(scheduler="sync"):
        xr.testing.assert_identical(
            ta.atlas.components(template, cine, tmp_path / "b"), ta.open_store(tmp_path / "a")
        )
    assert cli("report", tmp_path / "a", "-o", tmp_path / "a.html")[0] == 0


def test_a_recording_of_no_head_is_named_and_the_others_give_tokens(study, tmp_path):
    _, cine, _, model = study
    image = cine.image.copy()
    image[0] = np.random.default_rng(0).random(image.shape[1:])
    cine = cine.assign(image=image, interval_start=(("subject", "interval"), [[1.0]] * 3))
    texts = {"interval_tier": "phones", "interval_label": "a", "interval_recording": ""}
    cine = cine.assign(
        {name: xr.full_like(cine.interval_start, text, object) for name, text in texts.items()}
    )
    with pytest.warns(ta.atlas.AlignmentWarning, match="S00"):
        result = ta.atlas.components(
            model, cine.assign(interval_end=cine.interval_start + 0.4), tmp_path / "a"
        )
    assert list(result.attrs["not_placed"]) == ["S00"]
    tokens = ta.annotations.tokens(result, tier="phones", at=[0.5])
    np.testing.assert_allclose(tokens.score.squeeze(), result.score[:, 30], atol=1e-4)


def test_mistakes_are_named_and_leave_nothing(study, tmp_path):
    template, cine, _, _ = study
    for inputs, count, message in [
        ((cine, cine), 3, "of kind cine"),
        ((template, cine), 0, "from 1 to 100"),
        ((template, cine.isel(frame=[0])), 3, "Nothing moves"),
    ]:
        with pytest.raises(ta.InputError, match=message):
            ta.atlas.components(*inputs, tmp_path / "a", count=count)
    assert not list(tmp_path.iterdir())


@pytest.mark.realdata
def test_real_components_predict_another_speakers_traced_gaps(realdata, tmp_path):
    cine = with_regions("391")
    template = ta.atlas.reference_space(
        ta.io.read_cine(realdata / "mri/speech/393/cohort.csv"), tmp_path / "a"
    )
    result, lengths = ta.atlas.components(template, cine, tmp_path / "b"), cine.length.values
    masks = [own[:n, ..., 0] for own, n in zip(cine.mask.values, lengths, strict=True)]
    scores = [own[:n] for own, n in zip(result.score.values, lengths, strict=True)]
    assert np.mean(benchmark.predicted(scores, [pixel_gaps(own, own)["tip"] for own in masks])) > 0.8
    assert (result.reliability[:4] > 0.9).all()
