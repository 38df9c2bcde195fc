import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from scipy.io import wavfile

import tonguearray as ta
from tests.image_files import noise


def write_video(path, frames, codec, pixels, *, edit=None, sound=None, sound_start=0):
    with av.open(str(path), "w") as video:
        stream = video.add_stream(codec, rate=23, options={"bf": "2"} if codec == "mpeg4" else {})
        coder = stream.codec_context
        coder.height, coder.width, coder.pix_fmt = *frames.shape[1:], pixels
        if edit:
            edit(stream)
        if sound is not None:
            track = video.add_stream("pcm_s16le", rate=8000, layout="mono")
            samples = av.AudioFrame.from_ndarray(sound[None], format="s16", layout="mono")
            samples.sample_rate, samples.pts = 8000, round(sound_start * 8000)
            video.mux(track.encode(samples))
        for frame in frames:
            video.mux(
                stream.encode(
                    av.VideoFrame.from_ndarray(frame, format="gray16le" if frame.itemsize > 1 else "gray")
                )
            )
        video.mux(stream.encode())
    return path


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_a_video_is_an_upright_sagittal_slice(tmp_path, name):
    frames = noise((5, 8, 12), dtype=np.uint8)
    path = write_video(tmp_path / name, frames, "ffv1", "gray")
    cine = ta.io.read_cine(path, mm_per_pixel=3)
    np.testing.assert_array_equal(cine.image[0, ..., 0], frames[:, ::-1])
    np.testing.assert_array_equal(cine.affine[0], np.diag([3, 3, 3, 1]))
    np.testing.assert_allclose(cine.time[0], np.arange(5) / 23)
    mirrored = ta.io.read_cine(path, mm_per_pixel=3, facing="right", frame_rate=50)
    np.testing.assert_array_equal(mirrored.image[0, ..., 0], frames[:, ::-1, ::-1])
    np.testing.assert_allclose(mirrored.time[0], np.arange(5) / 50)
    with pytest.raises(ta.InputError, match="--mm-per-pixel"):
        ta.io.read_cine(path)


@pytest.mark.parametrize("name", ["a.mp4", "a.avi"])
def test_frames_that_are_coded_out_of_order(tmp_path, name):
    frames = np.broadcast_to(np.arange(20, 240, 20, dtype=np.uint8)[:, None, None], (11, 16, 16)).copy()
    cine = ta.io.read_cine(write_video(tmp_path / name, frames, "mpeg4", "yuv420p"), mm_per_pixel=1)
    np.testing.assert_allclose(cine.image[0, ..., 0], frames, atol=4)
    np.testing.assert_allclose(cine.time[0], np.arange(11) / 23)


def test_sound_stays_in_step_with_frames_that_are_coded_out_of_order(tmp_path):
    click = np.where(np.arange(4000) == 2000, 9000, 0).astype(np.int16)
    path = write_video(
        tmp_path / "a.avi", noise((11, 16, 16), dtype=np.uint8), "mpeg4", "yuv420p", sound=click
    )
    cine = ta.io.read_cine(path, mm_per_pixel=1)
    assert cine.audio_start.item() + cine.audio[0].values.argmax() / 8000 == pytest.approx(0.25, abs=0.002)


@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_cut_video_is_refused(tmp_path, kept):
    path = write_video(tmp_path / "cut.avi", noise((30, 32, 32), dtype=np.uint8), "ffv1", "gray")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ta.InputError, match=r"cut\.avi cannot be read"):
        ta.io.read_cine(path, mm_per_pixel=1).load()


@pytest.mark.realdata
@pytest.mark.parametrize("name", ["F1", "M3"])
def test_samples_match_their_nifti(realdata, name):
    cine = ta.io.read_cine(
        realdata / f"formats/video/{name}_393.avi", mm_per_pixel=200 / 68, slice_thickness=5
    )
    expected = ta.io.read_cine(realdata / f"mri/speech/393/{name}.nii.gz")
    np.testing.assert_array_equal(cine.image, expected.image)
    np.testing.assert_allclose(cine.affine[..., 1:], expected.affine[..., 1:], atol=1e-4)
    np.testing.assert_allclose(cine.time, expected.time, atol=1e-5)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_video_is_turned_and_stretched_as_a_player_shows_it(tmp_path, turns, mirrored):
    def edit(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    frames = noise((3, 8, 12), dtype=np.uint8)
    data = bytearray(write_video(tmp_path / "a.mov", frames, "png", "gray", edit=edit).read_bytes())
    (a, c), (b, d) = 65536 * np.diag([1 - 2 * mirrored, 1]) @ np.linalg.matrix_power([[0, 1], [-1, 0]], turns)
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, a, b, 0, c, d)  # the track's display matrix
    (tmp_path / "a.mov").write_bytes(data)
    cine = ta.io.read_cine(tmp_path / "a.mov", mm_per_pixel=3)
    shown = np.rot90(frames, turns, axes=(1, 2))[..., :: -1 if mirrored else 1]
    np.testing.assert_array_equal(cine.image[0, ..., 0], shown[:, ::-1])
    np.testing.assert_allclose(
        cine.affine[0], np.diag([6, 3, 6, 1] if turns % 2 else [6, 6, 3, 1]), atol=1e-9
    )


def test_a_border_that_the_container_hides_is_left_out(tmp_path):
    frames = noise((3, 8, 12), dtype=np.uint8)
    data = bytearray(write_video(tmp_path / "a.mov", frames, "png", "gray").read_bytes())
    box = struct.pack(">I4s8i", 40, b"clap", 8, 1, 6, 1, 1, 1, 0, 1)  # 8 x 6, one to the right of the centre
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"png "):
        at = data.rindex(name) - 4
        (size,) = struct.unpack_from(">I", data, at)
        struct.pack_into(">I", data, at, size + len(box))
    (tmp_path / "a.mov").write_bytes(data[: at + 86] + box + data[at + 86 :])
    cine = ta.io.read_cine(tmp_path / "a.mov", mm_per_pixel=1)
    np.testing.assert_array_equal(cine.image[0, ..., 0], frames[:, 1:7, 3:11][:, ::-1])


def test_deep_pixels_keep_their_levels(tmp_path):
    frames = noise((3, 8, 12), dtype=np.uint16) * 301
    cine = ta.io.read_cine(write_video(tmp_path / "a.mkv", frames, "ffv1", "gray16le"), mm_per_pixel=1)
    np.testing.assert_array_equal(cine.image[0, ..., 0], frames[:, ::-1])


def test_sound_is_kept_in_step_with_the_frames(tmp_path, cli):
    frames, sound = noise((5, 8, 12), dtype=np.uint8), noise((800,))
    path = write_video(tmp_path / "a.mkv", frames, "ffv1", "gray", sound=sound, sound_start=0.1)
    cine = ta.io.read_cine(path, mm_per_pixel=1)
    np.testing.assert_array_equal(cine.audio, [sound])
    assert (cine.audio_rate.item(), cine.audio_start.item()) == (8000, pytest.approx(0.1))
    wavfile.write(tmp_path / "A.WAV", 400, -sound)
    status, printed = cli(
        "import", "cine", path, "--mm-per-pixel", 1, "--time-offset", -0.25, "-o", tmp_path / "c"
    )
    cine = ta.open_store(tmp_path / "c")
    np.testing.assert_array_equal(cine.audio, [-sound])
    assert status == 0 and cine.audio_start.item() == -0.25 and "lasts 2 s and the frames 0.174 s" in printed
    assert "audio" not in ta.io.read_cine(path, mm_per_pixel=1, audio=False)


@pytest.mark.realdata
def test_samples_have_sound_as_long_as_their_frames(realdata):
    cine = ta.io.read_cine(
        [realdata / "mri/with-audio" / name for name in ("*.avi", "*.mp4")], mm_per_pixel=2.4
    )
    np.testing.assert_allclose((cine.audio_count / cine.audio_rate)[:, 0], cine.time.max("frame"), atol=0.15)
