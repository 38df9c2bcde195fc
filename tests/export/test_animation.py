import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

import tonguearray as ta
from tonguearray.export.animation import _in_step, _stretched


@pytest.fixture(scope="module")
def word():
    """One recording of 0.4 s, whose contour rises steadily, with a tone in its second half."""
    one = ta.phantom.voicing_study(1).isel(frame=slice(16))
    contour = one["contour"].isel(frame=0, drop=True) + one["frame"] * (one["space"] == "y")
    time = np.arange(6400) / 16_000
    take = {"recording": one["recording"].values[0, 0], "count": len(time), "rate": 16_000.0, "start": 0.0}
    tone = (9000 * np.sin(2 * np.pi * 500 * time) * (time > 0.2)).astype(np.int16)
    sound = {f"audio_{name}": (("subject", "take"), [[value]]) for name, value in take.items()}
    return one.assign(**sound, contour=contour, audio=(("subject", "audio_sample"), [tone]))


def height(picture):
    """The mean row of the blue contour, counted upwards."""
    red, _, blue = np.moveaxis(np.asarray(picture.convert("RGB")).astype(int), -1, 0)
    return -np.nonzero(blue > red + 100)[0].mean()


def test_a_slowed_video_keeps_its_sound_in_step_and_at_pitch(word, tmp_path):
    path = ta.export.write_movie(word, tmp_path / "talk.mp4", speed=0.5)
    with av.open(path) as movie:
        frames = list(movie.decode(video=0))
    with av.open(path) as movie:
        sound = np.concatenate([frame.to_ndarray()[0] for frame in movie.decode(audio=0)])
    assert frames[-1].time == pytest.approx(0.8, abs=0.04)
    assert height(frames[0].to_image()) < height(frames[12].to_image()) < height(frames[-1].to_image())
    assert np.argmax(np.abs(sound) > 0.1) / 44_100 == pytest.approx(0.4, abs=0.05)
    assert np.abs(np.fft.rfft(sound)).argmax() * 44_100 / len(sound) == pytest.approx(500, abs=10)


def test_a_gif_runs_at_true_speed_and_shows_the_labels(word, tmp_path):
    with Image.open(ta.export.write_movie(word, tmp_path / "talk.gif")) as movie:
        assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(movie)) == pytest.approx(
            400, abs=20
        )
        labelled = movie.height
    bare = word.drop_dims("interval").drop_vars("label").isel(frame=[0, 1])
    with Image.open(ta.export.write_movie(bare, tmp_path / "bare.gif")) as movie:
        assert labelled == movie.height + 2 * 24  # a row for the words, and one for the phones


def test_a_movie_needs_one_recording_and_a_sensible_speed(word, tmp_path):
    study = ta.phantom.voicing_study(2)
    for dataset, speed, cause in (
        (study, 1, "--subject"),
        (study.isel(subject=0), 1, "--recording"),
        (word, 0, "speed"),
    ):
        with pytest.raises(ta.InputError, match=cause):
            ta.export.write_movie(dataset, tmp_path / "talk.gif", speed=speed)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("speed", [0.25, 0.5])
def test_slowed_sound_stays_in_step(speed):
    time, starts = np.arange(2 * 44_100) / 44_100, np.array([0.3, 0.8, 1.4])
    bursts = np.random.default_rng(0).normal(0, 0.2, len(time)) * (abs(time[:, None] - starts) < 0.03).any(
        axis=1
    )
    power = _in_step(_stretched(bursts, speed), bursts, speed) ** 2
    heard = np.arange(len(power)) / 44_100 * speed
    middles = [np.average(heard, weights=power * (abs(heard - start) < 0.2)) for start in starts]
    assert np.mean(middles - starts) == pytest.approx(0, abs=0.004)
