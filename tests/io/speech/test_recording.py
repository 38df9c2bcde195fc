import av
import numpy as np
import pytest
import xarray as xr
from scipy.io import wavfile

from tests.trace_files import textgrid
from tonguearray import InputError
from tonguearray.io.speech.labels import tiers_of
from tonguearray.io.speech.recording import (
    Speech,
    check_cover,
    interval_table,
    read_speech,
    speech_files,
    speech_variables,
    takes,
)
from tonguearray.io.speech.sound import open_sound, sound_of

TONE = (np.sin(np.arange(800) / 5) * 64).astype(np.int16) * 256


@pytest.mark.parametrize(
    "samples",
    [
        TONE,
        TONE.astype(np.int32) << 16,
        (TONE // 256 + 128).astype(np.uint8),
        TONE / 32767,
        np.c_[0 * TONE, TONE],
    ],
)
def test_every_kind_of_wav_gives_the_same_samples(tmp_path, samples):
    wavfile.write(tmp_path / "a.wav", 8000, samples)
    sound = open_sound(tmp_path / "a.wav")
    assert (sound.count, sound.rate, sound.load().dtype) == (800, 8000, np.int16)
    np.testing.assert_array_equal(sound.load(), TONE)


def test_a_sphere_file_is_read(tmp_path):
    header = (
        b"NIST_1A\n   1024\nsample_rate -i 16000\nsample_n_bytes -i 2\nsample_byte_format -s2 10\n"
        b"channel_count -i 1\nend_head\n"
    )
    (tmp_path / "a.wav").write_bytes(header.ljust(1024) + TONE.astype(">i2").tobytes())
    np.testing.assert_array_equal(open_sound(tmp_path / "a.wav").load(), TONE)


def test_the_textgrid_wins_and_the_offset_moves_labels_and_sound(tmp_path):
    (tmp_path / "a.lab").write_text("0 0.5 wrong\n")
    textgrid(tmp_path / "a.TextGrid", {"phones": [(0, 1, "s")]})
    wavfile.write(tmp_path / "a.wav", 8000, TONE)
    speech = read_speech(speech_files(sorted(tmp_path.iterdir(), reverse=True))["a"], offset=0.5)
    assert speech.tiers["phones"].to_numpy().tolist() == [[0.5, 1.5, "s"]]
    assert speech.sound.start == 0.5


def test_unreadable_sound_is_noted(tmp_path):
    (tmp_path / "a.wav").write_bytes(b"RIFF")
    speech = read_speech([tmp_path / "a.wav"])
    assert speech.sound is None and "left out" in speech.notes[0]


def test_packed_recordings_come_back():
    tiers = tiers_of([("phones", [(0, 1, "s"), (1, 2, "a")]), ("events", [(1, 1, "burst")])])
    first, second = Speech(tiers, sound_of(TONE, 8000)), Speech(sound=sound_of(-TONE[:300], 100))
    variables = speech_variables([{"r1": first, "r2": second}, {}, {"r3": second}])
    dataset = xr.Dataset(variables, {"subject": ["A", "B", "C"]})
    assert interval_table(dataset).to_numpy().tolist()[1:] == [
        ["A", "r1", "phones", "a", 1, 2],
        ["A", "r1", "events", "burst", 1, 1],
    ]
    found = list(takes(dataset))
    assert [(s, r, take.rate) for s, r, take in found] == [
        ("A", "r1", 8000),
        ("A", "r2", 100),
        ("C", "r3", 100),
    ]
    for (*_, take), samples in zip(found, [TONE, -TONE[:300], -TONE[:300]], strict=True):
        np.testing.assert_array_equal(take, samples)
    assert speech_variables([{"": Speech()}]) == {}


@pytest.mark.parametrize(
    ("place", "value"), [(40, 0), (40, 2**32 - 1), (40, 10**6), (40, 500), (4, 0), (28, 32000)]
)
def test_wrong_sizes_in_a_header_lose_no_sound(tmp_path, place, value):
    wavfile.write(tmp_path / "a.wav", 8000, TONE)
    content = bytearray((tmp_path / "a.wav").read_bytes())
    content[place : place + 4] = value.to_bytes(4, "little")
    (tmp_path / "a.wav").write_bytes(content)
    np.testing.assert_array_equal(open_sound(tmp_path / "a.wav").load(), TONE)


def test_an_editors_chunk_is_no_sound(tmp_path):
    wavfile.write(tmp_path / "a.wav", 8000, TONE)
    (tmp_path / "a.wav").write_bytes((tmp_path / "a.wav").read_bytes() + b"LIST\4\0\0\0INFO")
    assert open_sound(tmp_path / "a.wav").count == len(TONE)


@pytest.mark.parametrize("other", ["hiss", "hum", "pulses", "egg"])
def test_the_channel_with_the_voice_is_taken_and_named(tmp_path, other):
    time = np.arange(16000) / 16000
    voice = (2000 * np.sin(2 * np.pi * 600 * time) * (abs(time - 0.5) < 0.1)).astype(np.int16)
    others = {
        "hiss": np.random.default_rng(0).normal(300, 20, 16000),
        "hum": 400 * np.sin(100 * np.pi * time),
    }
    others |= {"pulses": 32000 * (time % 0.01 < 0.001), "egg": 30000 * np.sin(240 * np.pi * time)}
    for channels in ([voice, others[other]], [others[other], voice])[: 1 if other == "egg" else 2]:
        wavfile.write(tmp_path / "a.wav", 16000, np.column_stack(channels).astype(np.int16))
        speech = read_speech([tmp_path / "a.wav"])
        np.testing.assert_array_equal(speech.sound.load(), voice)
        assert "the voice is in channel" in speech.notes[0]


def test_sound_is_placed_by_its_time_stamps(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as file:
        track = file.add_stream("pcm_s16le", rate=8000, layout="mono")
        for start in (0, 800, 2400):
            frame = av.AudioFrame.from_ndarray(TONE[None], format="s16", layout="mono")
            frame.sample_rate, frame.pts = 8000, start
            file.mux(track.encode(frame))
    sound = open_sound(tmp_path / "a.mkv")
    np.testing.assert_array_equal(sound.load(), np.concatenate([TONE, TONE, 0 * TONE, TONE]))
    assert "time stamps" in sound.notes[0]


def test_labels_that_cover_no_frame_are_refused():
    speech, time = Speech(tiers_of([("phones", [(0.0002, 0.0014, "a")])])), np.arange(100) / 50
    with pytest.raises(InputError, match="cover none of its frames"):
        check_cover(speech, time, "one")
    check_cover(speech, time + 0.001, "one")
