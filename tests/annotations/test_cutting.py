import numpy as np
import pytest

import tonguearray as ta
from tests.annotations.test_tokens import clocks
from tonguearray.io.speech.labels import tiers_of
from tonguearray.io.speech.recording import Speech, speech_variables, takes
from tonguearray.io.speech.sound import sound_of


@pytest.fixture(scope="module")
def cine():
    """Movies at 10 frames a second, whose sound counts its own milliseconds from -0.1 s."""
    said = ["so say sp it say it", "say it", "no"]
    speech = [
        tiers_of(
            [
                ("words", [(n / 5, (n + 1) / 5, w) for n, w in enumerate(words.split())]),
                ("task", [(0, 2, "x")]),
            ]
        )
        for words in said
    ]
    clock = sound_of(np.arange(-100, 1200, dtype=np.int16), 1000)
    speech = [{"": Speech(tiers, type(clock)(clock.load, clock.count, 1000, -0.1))} for tiers in speech]
    data = ta.phantom.cohort(3, frames=12, shape=(8, 8, 1))[
        ["image", "mask", "affine", "extent", "length", "slice_thickness"]
    ]
    data = data.compute().assign(speech_variables(speech))
    data["event_time"] = (("subject", "event"), [[0.3, 1.9]] * 3)
    time = np.tile(np.arange(12) / 10, (3, 1))
    return data.assign_coords(
        subject=[*"ABC"], event=["a", "b"], time=(("subject", "frame"), time), age=("subject", [1, 2, 3])
    )


def test_each_phrase_of_a_cine_is_a_subject_with_its_frames_labels_and_sound(
    cine, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    ta.write_store(cine, "long.zarr")
    printed = cli("cut", "long.zarr", "--match", "say it", "-o", "cut.zarr")[1]
    assert "3 stretches of 2 speakers" in printed and "nothing matches: C" in printed
    found = ta.open_store("cut.zarr", kind="cine")
    columns = [found[name].values.tolist() for name in ("subject", "speaker", "age", "length", "cut_start")]
    assert columns == [["A_1", "A_2", "B_1"], [*"AAB"], [1, 1, 2], [6, 4, 4], [0.2, 0.8, 0]]
    for name in ("image", "mask"):
        np.testing.assert_array_equal(found[name][0], cine[name][0, 2:8])
        np.testing.assert_array_equal(found[name][1, :4], cine[name][0, 8:])
    assert found["image"][1, 4:].isnull().all() and found["time"][1, 3] == pytest.approx(0.3)
    rows = ta.annotations.intervals(found).query("subject == 'A_2'")[["label", "start", "end"]]
    assert rows.to_numpy().tolist() == [["say", 0, 0.2], ["it", 0.2, 0.4], ["x", 0, 0.4]]
    sound = [take for *_, take in takes(found)][1]
    assert sound.values.tolist() == [*range(800, 1200)] and sound.attrs["start"] == pytest.approx(0)
    np.testing.assert_allclose(found["event_time"], [[0.1], [np.nan], [0.3]])


def test_a_margin_is_kept_and_lone_stretches_keep_their_names(cine):
    found = ta.annotations.cut(cine, match="so,no", margin=0.1)
    assert found["subject"].values.tolist() == ["A", "C"] and found["length"].values.tolist() == [3, 3]
    assert ta.annotations.tokens(found, match="so", at="onset")["time"][0, 0] == pytest.approx(0.1)
    assert "say" not in found["interval_label"]  # only half of it lies in the margin


def test_stretches_of_ema_give_the_same_tokens_as_the_whole():
    whole = clocks()
    found = ta.annotations.cut(whole, tier="words")
    assert list(dict.fromkeys(found["recording"].values[0])) == ["one_1", "one_2", "two_1", "two_2"]
    before, after = (ta.annotations.tokens(each, match="t", steps=3) for each in (whole, found))
    np.testing.assert_allclose(after["position"], before["position"])
    assert after["said"].values.tolist() == [["ata", "ata"], ["ata", ""]]
    np.testing.assert_allclose(after["start"] + after["cut_start"], before["start"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Say what to cut"),
        ({"match": "say no"}, "No label matches"),
        ({"match": "it", "margin": -1}, "margin"),
    ],
)
def test_mistakes_are_named(cine, options, message):
    with pytest.raises(ta.InputError, match=message):
        ta.annotations.cut(cine, **options)
