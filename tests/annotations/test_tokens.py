import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import tonguearray as ta
from tonguearray.io.speech.labels import labels_at, tiers_of
from tonguearray.io.speech.recording import Speech, speech_variables

FRAMES = ("subject", "frame")
PHONES = [(0.1, 0.2, "a"), (0.2, 0.33, "t"), (0.33, 0.5, "a"), (0.6, 0.7, "?"), (0.7, 0.9, "i")]
TIERS = tiers_of([("words", [(0.1, 0.5, "ata"), (0.6, 0.9, "'i")]), ("phones", PHONES)])


def clocks():
    """A sensor whose x is the time and whose y is the recording's number. B has one recording, and A two."""
    time = np.tile(np.arange(50) / 50, (2, 2))
    time[1, 50:] = np.nan
    names = np.array([["one"] * 50 + ["two"] * 50, ["one"] * 50 + [""] * 50])
    position = np.stack([time, 0 * time + (names == "two")], axis=-1)[:, :, None]
    speech = [{"one": Speech(TIERS), "two": Speech(TIERS)}, {"one": Speech(TIERS)}]
    columns = {"time": time, "recording": names, "label": [labels_at(TIERS["phones"], t) for t in time]}
    return xr.Dataset(
        {"position": ((*FRAMES, "point", "space"), position), **speech_variables(speech)},
        {"subject": ["A", "B"], "frame": np.arange(100), "point": ["TT"], "space": ["x", "y"]}
        | {name: (FRAMES, values) for name, values in columns.items()},
        {"kind": "ema"},
    )


def x(tokens):
    return tokens["position"].sel(point="TT", space="x").values


def test_frames_of_a_movie_that_a_selection_shuffled_give_the_same_tokens():
    cine = ta.phantom.airway_study(1, frames=40, pixels=20)
    shuffled = cine.isel(frame=np.random.default_rng(0).permutation(40))
    xr.testing.assert_equal(*(ta.annotations.tokens(each) for each in (cine, shuffled)))


def test_moments_context_and_padding():
    found = ta.annotations.tokens(clocks(), match="t", at=["onset", "middle", "offset"])
    np.testing.assert_allclose(x(found), [[[0.2, 0.265, 0.33]] * 2, [[0.2, 0.265, 0.33], [np.nan] * 3]])
    assert found["position"].values[0, :, 0, 0, 1].tolist() == [0, 1]
    first = found.isel(subject=0, token=1)
    described = [first[name].item() for name in ("recording", "label", "previous", "following", "parent")]
    assert described == ["two", "t", "a", "a", "ata"] and first["duration"] == pytest.approx(0.13)
    assert found["words"].values.tolist() == [["ata", "ata"], ["ata", ""]]


@pytest.mark.parametrize(
    ("options", "starts"),
    [
        ({"match": "a", "following": "t"}, [0.1]),
        ({"match": "[ai]", "previous": ["t", "?"]}, [0.33, 0.7]),
        ({"match": "a", "following": ""}, [0.33]),
        ({"match": "?"}, [0.6]),
        ({"match": "ata"}, [0.1]),
        ({"tier": "Words"}, [0.1, 0.6]),
        ({"match": "t", "time_offset": 0.05}, [0.25]),
        ({}, [0]),
    ],
)
def test_selection(options, starts):
    found = ta.annotations.tokens(clocks().sel(subject="B"), at="onset", **options)
    np.testing.assert_allclose([found["start"].values[0], x(found)[0]], [starts, starts])


@settings(max_examples=6)
@given(st.permutations(range(100)), st.integers(2, 9))
def test_the_order_of_frames_does_not_matter(order, steps):
    found = ta.annotations.tokens(clocks().isel(frame=order), tier="phones", steps=steps)
    np.testing.assert_allclose(x(found), found["time"])


def test_runs_of_labels_serve_as_a_tier():
    found = ta.annotations.tokens(clocks().drop_dims("interval"), tier="phones", match="a", previous="t")
    np.testing.assert_allclose([found["start"][0], found["end"][0]], [[0.33] * 2, [0.49] * 2])


def test_frames_picked_at_landmarks_are_taken_as_they_are():
    picked = clocks().drop_dims("interval").isel(frame=[12, 6, 40, 14, 33])
    np.testing.assert_allclose(x(ta.annotations.tokens(picked, match="t"))[0], [0.24, 0.28])


def test_nothing_is_interpolated_across_a_gap():
    data = clocks().drop_isel(frame=range(18, 24))
    data["position"][0, 5] = np.nan
    found = x(ta.annotations.tokens(data, match="a", at=[0.1, 0.5]))[0, :2]
    np.testing.assert_allclose(found, [[np.nan, 0.15], [0.34, np.nan]])


def test_a_stored_cine_is_sampled_lazily_and_masks_keep_their_labels(tmp_path, monkeypatch):
    cine = ta.phantom.cohort(2, frames=5, shape=(12, 12, 1)).compute()
    time = cine["time"].values[0]
    tiers = tiers_of([("phones", [(time[0], time[1], "a"), (time[1], time[4], "i")])])
    cine = ta.write_store(cine.assign(speech_variables([{"": Speech(tiers)}] * 2)), tmp_path / "cine.zarr")
    monkeypatch.setattr("tonguearray.blocks.BLOCK_BYTES", 1)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it computed")):
        found = ta.annotations.tokens(cine, tier="phones", at=0.25)
    found, image = ta.write_store(found, tmp_path / "tokens.zarr"), cine["image"].values
    expected = [0.75 * image[:, 0] + 0.25 * image[:, 1], 0.25 * image[:, 1] + 0.75 * image[:, 2]]
    np.testing.assert_allclose(found["image"], np.stack(expected, axis=1), rtol=1e-4, atol=1e-3)
    np.testing.assert_array_equal(found["mask"], cine["mask"][:, [0, 2]])


def test_an_offset_for_each_subject_moves_the_frames_labels():
    data = ta.annotations.join(clocks(), pd.DataFrame({"subject": ["A", "B"], "lag": [0.0, 0.095]}))
    labels = ta.annotations.shift(data, "lag")["label"].values
    assert (labels[0] == data["label"][0]).all() and (labels[1, 5:50] == data["label"].values[1, :45]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tier": "wrods"}, "Did you mean 'words'"),
        ({"match": "T"}, "letter case counts.*'t'"),
        ({"match": "("}, "neither a label nor"),
        ({"at": 50}, "from 0 to 1"),
        ({"at": 0.5, "steps": 3}, "not both"),
        ({"match": "t", "time_offset": 200}, "on one clock"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ta.InputError, match=message):
        ta.annotations.tokens(clocks(), **options)


def test_a_table_joins_as_people_save_it_and_names_what_is_unmatched(tmp_path):
    (tmp_path / "stimuli.csv").write_text("My study\n\nRecording;Rate;Style\nONE;1,5;fast\nthree;2;slow\n")
    with pytest.warns(ta.annotations.UnmatchedWarning) as notes:
        found = ta.annotations.tokens(clocks(), match="t", table=tmp_path / "stimuli.csv")
    assert "'three'" in str(notes[0].message) and "'two'" in str(notes[1].message)
    assert found["style"].values.tolist() == [["fast", ""]] * 2
    np.testing.assert_array_equal(found["rate"], [[1.5, np.nan]] * 2)


def test_a_column_reaches_only_the_tokens_in_which_it_is_steady():
    table = pd.DataFrame({"label": [*"ati?"], "manner": ["vowel", "stop", "vowel", "stop"]})
    data = ta.annotations.join(clocks(), table)
    manners = ta.annotations.tokens(data, tier="phones")["manner"].values[1, :5]
    assert manners.tolist() == ["vowel", "stop", "vowel", "stop", "vowel"]
    assert "manner" not in ta.annotations.tokens(data, tier="words").coords


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"item": ["a"], "x": [1]}, "no column to match by"),
        ({"label": ["T"], "x": [1]}, "fits none"),
        ({"label": ["t", "t"], "x": [1, 2]}, "disagree"),
        ({"label": ["t"], "position": [1]}, "Rename it"),
    ],
)
def test_a_table_that_cannot_join_says_why(table, message):
    with pytest.raises(ta.InputError, match=message):
        ta.annotations.join(clocks(), pd.DataFrame(table))


def test_a_list_of_labels_need_not_be_a_regular_expression():
    assert ta.annotations.tokens(clocks(), match="?,t")["label"].values[1, :2].tolist() == ["t", "?"]


@pytest.mark.parametrize("column", [{"toknum": [1.0, 2, 3, 4, 5, 6]}, {"word": [*"abcdef"]}])
def test_untimed_contours_that_a_column_tells_apart_are_each_a_token(column):
    table = ta.phantom.contour_cohort(1, frames=6).drop_vars("time")
    columns = {"recording": ["file"] * 6, "label": [*"sssttt"]} | column
    table = table.assign_coords({name: (FRAMES, [values]) for name, values in columns.items()})
    np.testing.assert_array_equal(ta.annotations.tokens(table, match="s")["contour"], table["contour"][:, :3])
    assert "(6 tokens)" in ta.stats.contrast(table, by="label").attrs["summary"]
    assert ta.annotations.tokens(table.drop_vars(column), match="s").sizes["token"] == 1


def test_one_selected_subject_is_taken_like_a_list_of_one():
    data = clocks().assign(f0=lambda data: 100 + data["time"])
    lone, listed = (ta.annotations.tokens(data.sel(subject=s), match="a,t") for s in ("A", ["A"]))
    xr.testing.assert_equal(lone, listed)
    assert ta.annotations.tokens(data["f0"].sel(subject="A"), match="t").sizes["token"] == 2
    xr.testing.assert_equal(
        *(ta.stats.contrast(each, by="label", variable="f0") for each in (lone.sel(subject="A"), lone))
    )


def picked(*recordings):
    """Contours whose x is the frame's number, from each recording's times and labels."""
    rows = [(f"r{n}", *frame) for n, own in enumerate(recordings) for frame in zip(*own, strict=True)]
    data = ta.phantom.contour_cohort(1, frames=len(rows)).compute()
    columns = zip(("recording", "time", "label"), zip(*rows, strict=True), strict=True)
    return data.assign_coords({name: (FRAMES, [values]) for name, values in columns})


@pytest.mark.parametrize(
    "recordings",
    [
        [([1.0, 1.21], "oo"), ([0.9, 1.1], "aa")],
        [([1.0, 1.09], "oo")],
        [([1.0, 1.08, 1.16, 1.24], "gogo")],
        [(np.arange(12) * 0.5 + np.arange(12) % 3 * 0.03, "a" * 12)],
        [([1.0, 1.0, 1.004], "abc")],
    ],
)
@pytest.mark.parametrize("options", [{}, {"match": ".*"}, {"tier": "label", "at": "offset"}])
def test_isolated_frames_are_each_a_token_unchanged_and_with_no_duration(recordings, options):
    data = picked(*recordings)
    found = ta.annotations.tokens(data, **options)
    np.testing.assert_array_equal(found["contour"], data["contour"])
    assert found["duration"].isnull().all() and (found["label"].values == data["label"].values).all()


def test_movies_and_isolated_frames_of_one_speaker_are_told_apart():
    data = picked(([1.0, 1.015, 1.03], "aaa"), ([2.0, 2.015], "aa"), ([1.0, 1.06], "aa"))
    np.testing.assert_allclose(
        ta.annotations.tokens(data, match="a")["duration"][0], [0.045, 0.03, np.nan, np.nan]
    )
    slow = picked((np.arange(12) * 0.5, "a" * 12))
    assert ta.annotations.tokens(slow, match="a")["duration"].item() == 6


def test_an_interval_takes_its_isolated_frame_and_one_without_is_counted():
    data = picked(([0.12, 0.4], "aa")).assign(speech_variables([{"r0": Speech(TIERS)}]))
    found = ta.annotations.tokens(data, match="a,t")
    np.testing.assert_array_equal(found["contour"], data["contour"])
    assert found["time"].values.tolist() == [[0.12, 0.4]] and found.attrs["tokens_without_frames"] == 1


def dialogue(names, chosen):
    """Each subject says "ata", and an interviewer says more. The frames' labels are from the chosen level."""
    asks = [(n / 10, (n + 1) / 10, "tk"[n % 2]) for n in range(9)]
    levels = {"phones": PHONES[:3], "words": [(0.1, 0.5, "ata")]}
    speech = [
        tiers_of(
            [
                ("int - phones", asks),
                ("int - words", [(0, 0.9, "tk")]),
                *zip(own, levels.values(), strict=True),
            ]
        )
        for own in names
    ]
    data = clocks().drop_dims("interval").assign(speech_variables([{"one": Speech(each)} for each in speech]))
    return data.assign_coords(label=(FRAMES, [labels_at(TIERS[chosen], t) for t in data["time"].values]))


@pytest.mark.parametrize("chosen", ["phones", "words"])
@pytest.mark.parametrize("tier", [None, "phones"])
def test_each_speakers_own_tier_is_used_however_it_is_named(chosen, tier):
    data = dialogue([("ann - phones", "ann - words"), ("Phone@Bob", "Word@Bob")], chosen)
    found = ta.annotations.tokens(data, tier=tier, match="t,k")
    assert found["start"].values.tolist() == [[0.2], [0.2]] and (found["words"] == "ata").all()
    with pytest.raises(ta.InputError, match="No label matches"):
        ta.annotations.tokens(data, match="k")
    assert ta.annotations.tokens(data, tier="int - phones", match="k")["parent"].values[0, 0] == "tk"


def test_with_no_tier_chosen_the_subjects_name_decides_or_it_is_asked():
    data = dialogue([("a - phones", "a - words"), ("b - phones", "b - words")], "phones").drop_vars("label")
    assert ta.annotations.tokens(data, match="t").sizes["token"] == 1
    data = data.assign_coords(subject=["C", "D"])
    with pytest.raises(ta.InputError, match="Say which"):
        ta.annotations.tokens(data, match="t")
    told = data.assign_coords(tier=("subject", ["a - phones", "b - phones"]))
    assert ta.annotations.tokens(told, match="t").sizes["token"] == 1


@pytest.mark.parametrize(("lost", "count"), [([12], 1), ([12, 13], 2)])
def test_one_lost_frame_does_not_end_a_token_but_two_do(lost, count):
    data = clocks().sel(subject="B").drop_dims("interval").drop_isel(frame=lost)
    assert ta.annotations.tokens(data, match="t").sizes["token"] == count


def prompted():
    data = clocks().drop_dims("interval")
    prompts = {"one": "Say pâté again.", "two": "Say PA again", "": ""}
    return data.assign_coords(
        prompt=data["recording"].copy(data=np.vectorize(prompts.get)(data["recording"]))
    )


@pytest.mark.parametrize(
    ("column", "cells", "on"),
    [
        ("word", ["pa\u0302te\u0301", "pa"], None),
        ("target", ["pâté", "pa"], "target"),
        ("item", ["one", "two"], "item=recording"),
    ],
)
def test_a_table_joins_by_a_word_of_the_prompt_or_a_named_column(column, cells, on):
    table = pd.DataFrame({column: cells, "length": [2, 1]})
    found = ta.annotations.tokens(prompted(), match="t", table=table, on=on)
    np.testing.assert_array_equal(found["length"], [[2, 1], [2, np.nan]])
    assert on == "item=recording" or found[column].values[0].tolist() == ["pâté", "pa"]


def test_two_words_of_one_prompt_and_levels_in_two_cases_are_named():
    with pytest.raises(ta.InputError, match="both 'again' and 'pa'"):
        ta.annotations.join(prompted(), pd.DataFrame({"word": ["pa", "again"], "x": [1, 2]}))
    with pytest.warns(ta.annotations.UnmatchedWarning, match="both 'Slow' and 'slow'"):
        ta.annotations.join(clocks(), pd.DataFrame({"subject": ["A", "B"], "rate": ["Slow", "slow"]}))


def test_the_course_of_a_recording_takes_its_isolated_frames_as_they_are():
    data = picked(([0, 0.5, 1], ["", "", ""]))
    np.testing.assert_array_equal(ta.annotations.tokens(data, steps=3)["contour"][:, 0], data["contour"])


def test_the_command_offers_only_columns_that_hold_something(cli, tmp_path):
    ta.write_store(clocks().assign_coords(note=("subject", ["", ""])), tmp_path / "a.zarr")
    printed = cli("tokens", str(tmp_path / "a.zarr"), "--match", "t", "-o", str(tmp_path / "b.zarr"))[1]
    assert "duration, following, label" in printed and "note" not in printed
