import os
import time
import tracemalloc
import unicodedata

import numpy as np
import pytest
import xarray as xr
from scipy.io import wavfile

import tonguearray as ta
from tests.image_files import noise, oblique, save_nifti
from tests.trace_files import textgrid
from tonguearray.io.images import nifti
from tonguearray.io.speech.recording import interval_table
from tonguearray.schema import validate
from tonguearray.store import layout


@pytest.fixture
def table(tmp_path):
    """Two subjects that differ in grid, length and scale. The first has one traced frame."""
    save_nifti(tmp_path / "a.nii.gz", noise())
    save_nifti(
        tmp_path / "a_mask.nii.gz", np.float32(noise() > 100) * np.float32([0, 2, 0])[:, None, None, None]
    )
    save_nifti(tmp_path / "b.nii.gz", 1000 * noise((5, 6, 3, 2), 1, np.float32), np.eye(4), step=0.05)
    path = tmp_path / "cohort.csv"
    path.write_text(
        "subject,image,mask,speaker,age,id\n007,a.nii.gz,a_mask.nii.gz,P,31,01\nB,b.nii.gz,,,,02\n"
    )
    return path


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files whose voxels get read, with small blocks and shards."""
    names, load = [], nifti._load
    monkeypatch.setattr(nifti, "_load", lambda path, *rest: names.append(path.name) or load(path, *rest))
    monkeypatch.setattr("tonguearray.blocks.BLOCK_BYTES", 2000)
    monkeypatch.setattr(layout, "SHARD_BYTES", 800)
    return names


def test_a_cohort_is_read_whole_and_padded(table):
    cine = validate(ta.io.read_cine(table), "cine")
    np.testing.assert_array_equal(cine.image[0, :3, :4], noise())
    np.testing.assert_array_equal(cine.image[1, :, :, :3, :2], 1000 * noise((5, 6, 3, 2), 1, np.float32))
    assert cine.image.count().compute() == 3 * 4 * 5 * 6 + 5 * 6 * 3 * 2
    np.testing.assert_array_equal(cine.mask[0, 1, :4], 2 * (noise()[1] > 100))
    assert np.argwhere(cine.has_mask.values).tolist() == [[0, 1]]
    np.testing.assert_allclose(cine.time, [[0, 0.04, 0.08, np.nan, np.nan], np.arange(5) * 0.05])
    np.testing.assert_allclose(cine.affine, [oblique(), np.eye(4)], atol=1e-5)
    assert cine.extent.values.tolist() == [[4, 5, 6], [6, 3, 2]]
    assert [list(cine[name].values) for name in ("subject", "speaker", "id")] == [
        ["007", "B"],
        ["P", "B"],
        ["01", "02"],
    ]
    np.testing.assert_array_equal(cine.age, [31, np.nan])


@pytest.mark.parametrize("long", [0, 10**6])
def test_images_are_read_lazily_and_decoded_once(table, decoded, monkeypatch, long):
    monkeypatch.setattr("tonguearray.io.images.cine_import._LONG", long)
    monkeypatch.setattr("tonguearray.io.images.cine_import._RUN", 2)
    ta.io.read_cine(table)
    assert decoded == ["a_mask.nii.gz"]
    stored, _ = ta.io.import_cine(table, table.parent / "out.zarr")
    assert decoded.count("a.nii.gz") == decoded.count("b.nii.gz") == 1
    xr.testing.assert_equal(stored, ta.io.read_cine(table))


@pytest.mark.parametrize("changed", [False, True])
def test_a_rerun_keeps_finished_work_unless_a_file_changed(tmp_path, monkeypatch, decoded, changed):
    paths = [save_nifti(tmp_path / f"{name}.nii", noise(seed=seed)) for seed, name in enumerate("abcd")]
    load = nifti._load

    def interrupted(path, *rest):
        if len(decoded) == 3:
            raise KeyboardInterrupt
        return load(path, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("dask.system.CPU_COUNT", 1)
        patch.setattr(nifti, "_load", interrupted)
        ta.io.import_cine(paths, tmp_path / "out.zarr")
    decoded.clear()
    for seed, path in enumerate(paths if changed else [], 10):  # to the same size and date
        before = path.stat()
        os.utime(save_nifti(path, noise(seed=seed)), ns=(before.st_atime_ns, before.st_mtime_ns))
    stored, _ = ta.io.import_cine(paths, tmp_path / "out.zarr")
    assert len(decoded) == (4 if changed else 1)
    np.testing.assert_array_equal(stored.image, [noise(seed=seed + 10 * changed) for seed in range(4)])


@pytest.mark.parametrize(
    ("step", "unit", "seconds"),
    [
        (40, "msec", 0.04),
        (40, "sec", 0.04),
        (0.04, "msec", 0.04),
        (40, "unknown", 0.04),
        (2, "sec", 2),
        (0, "sec", 1),
    ],
)
def test_time_units(tmp_path, step, unit, seconds):
    path = save_nifti(tmp_path / "a.nii", noise(), step=step, unit=unit)
    cine = ta.io.read_cine(path)
    np.testing.assert_allclose(cine.time[0], np.arange(3) * seconds)
    assert bool(cine.assumed) == ((step, unit) not in [(40, "msec"), (2, "sec")])
    np.testing.assert_allclose(ta.io.read_cine(path, frame_rate=10).time[0], [0, 0.1, 0.2])


def test_a_folder_pairs_masks_with_images(tmp_path):
    for name in ["s1_cine", "s1_labels", "s10", "s10_mask", "s2"]:
        save_nifti(tmp_path / f"{name}.nii.gz", noise(seed=len(name)))
    save_nifti(tmp_path / "s10_regions.nii.gz", noise())
    (tmp_path / "s2.json").write_text('{"SliceThickness": 3.5}')
    cine = ta.io.read_cine(tmp_path)
    assert list(cine.subject.values) == ["s1_cine", "s2", "s10"]
    np.testing.assert_array_equal(cine.mask, [noise(seed=9), 0 * noise(), noise(seed=8)])
    np.testing.assert_allclose(cine.slice_thickness, [4, 3.5, 4], atol=1e-5)
    xr.testing.assert_identical(cine, ta.io.read_cine(tmp_path / "*.nii.gz"))


def test_one_file_a_frame(tmp_path):
    values = noise((12, 4, 5, 6))
    for name in ("ann", "bob"):
        for number, frame in enumerate(values, 1):
            save_nifti(tmp_path / name / f"f{number}.nii", frame)
        save_nifti(tmp_path / name / "f10_mask.nii", np.ones((4, 5, 6), np.uint8))
    cine = ta.io.read_cine(tmp_path)
    assert list(cine.subject.values) == ["ann", "bob"]
    np.testing.assert_array_equal(cine.image, [values, values])
    assert np.argwhere(cine.has_mask.values).tolist() == [[0, 9], [1, 9]]
    (tmp_path / "t.csv").write_text("subject,image,mask\nann,ann,ann\\f10_mask.nii\nbob,bob/f*.nii,bob\n")
    xr.testing.assert_identical(cine, ta.io.read_cine(tmp_path / "t.csv"))
    save_nifti(tmp_path / "bob" / "f3.nii", values[0], np.eye(4))
    with pytest.raises(ta.InputError, match=r"f3\.nii has"):
        ta.io.read_cine(tmp_path / "bob")
    (tmp_path / "ann" / "f7.nii").unlink()
    with pytest.raises(ta.InputError, match="frame 7 is missing"):
        ta.io.read_cine(tmp_path / "ann")


def test_a_single_traced_volume_in_another_axis_order(table):
    labels = noise((4, 5, 6), dtype=np.uint8)
    save_nifti(table.parent / "a_mask.nii.gz", labels.T, oblique()[:, [2, 1, 0, 3]])
    with pytest.raises(ta.InputError, match="--mask-frame"):
        ta.io.read_cine(table)
    np.testing.assert_array_equal(
        ta.io.read_cine(table, mask_frame=2).mask[0, :3, :4], [0 * labels, 0 * labels, labels]
    )


@pytest.mark.parametrize(
    ("rows", "mask", "words"),
    [
        ("A,gone.nii.gz,", None, ["line 2", "gone.nii.gz"]),
        ("A,a.nii.gz,gone.nii", None, ["line 2", "gone.nii"]),
        ("A,,", None, ["line 2", "image is empty"]),
        ("A,a.nii.gz,\nA,b.nii.gz,", None, ["duplicate subject 'A'", "lines 2 and 3"]),
        ("", None, ["no subjects"]),
        ("A,a.nii.gz,m.nii", (0 * noise(), None), ["m.nii", "empty in every frame"]),
        ("A,a.nii.gz,m.nii", (noise()[:2], None), ["m.nii", "does not match", "2 of 3 frames"]),
        ("A,a.nii.gz,m.nii", (noise()[:, 1:], None), ["m.nii", "does not match", "6 x 5 x 3"]),
        ("A,a.nii.gz,m.nii", (noise(), oblique(origin=(11, -20, 30))), ["m.nii", "does not match"]),
        ("A,a.nii.gz,m.nii", (noise() / 200, None), ["m.nii", "whole numbers"]),
        ("A,a.nii.gz,m.nii", (noise() + 200, None), ["m.nii", "0 to 255"]),
    ],
)
def test_mistakes_get_one_message_and_leave_nothing(table, cli, rows, mask, words):
    table.write_text(f"subject,image,mask\n{rows}\n")
    if mask:
        save_nifti(table.parent / "m.nii", *mask)
    before = sorted(table.parent.rglob("*"))
    status, printed = cli("import", "cine", table, "-o", table.parent / "out.zarr")
    assert status == 1
    assert [word for word in words if word not in printed] == []
    assert sorted(table.parent.rglob("*")) == before


def test_the_command_reports_and_keeps_an_existing_output(table, cli):
    output = table.parent / "out.zarr"
    status, printed = cli("import", "cine", table, "-o", output)
    assert status == 0
    assert "007: 3 frames at 25 a second, 1 traced, 6 x 5 x 4 voxels of 1.5 x 2 x 4 mm" in printed
    status, printed = cli("import", "cine", table.parent / "b.nii.gz", "-o", output)
    assert status == 1 and "--overwrite" in printed
    assert list(ta.open_store(output).subject.values) == ["007", "B"]


def test_a_covariate_cannot_take_a_variables_name(table):
    table.write_text("subject,image,Length\nA,a.nii.gz,3\n")
    with pytest.raises(ta.InputError, match="covariate named 'length'"):
        ta.io.read_cine(table)


def _textgrid(path, points, phones):
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", 0, 1, "<exists>", 1 + bool(points)]
    lines += ['"IntervalTier"', '"phones"', 0, 1, len(phones)]
    lines += [item for i, label in enumerate(phones) for item in (i / 50, (i + 1) / 50, f'"{label}"')]
    if points:
        lines += ['"TextTier"', '"targets"', 0, 1, len(points)]
        lines += [item for label, time in points.items() for item in (time, f'"{label}"')]
    path.write_text("\n".join(map(str, lines)) + "\n", encoding="utf-16")


@pytest.mark.parametrize(
    "text",
    [
        "subject,event,time\n007,S,0.06\n007,ə,0.02\nB,ə,0.1\nC,ə,9\n",
        "Subject;S;ə;Remarks\n007;0,06;0,02;late\nb;;0,1;\n",
        "subject,event,frame\n007,S,1.5\n007,ə,0.5\nB,ə,2\n",
        "subject,event,time (ms)\n7,S,60\n007,ə,20\nB.,ə,100\n",
    ],
)
def test_events_from_a_table(table, text):
    (table.parent / "events.csv").write_text(text, encoding="utf-8")
    cine = ta.io.read_cine(table, events=table.parent / "events.csv")
    np.testing.assert_allclose(cine.event_time.sel(event=["ə", "S"]), [[0.02, 0.06], [0.1, np.nan]])
    assert ("\nC," in text) == any("events of C are left out" in note for note in cine.attrs["assumed"])


def test_events_from_textgrids(table):
    _textgrid(table.parent / "007.TextGrid", {"k": 0.01, "i": 0.05}, ["s", "", "i", "s"])
    _textgrid(table.parent / "B.TextGrid", {"k": 0.03, "i": 0.15}, ["s", "i"])
    cine = ta.io.read_cine(table, events=table.parent)
    assert list(cine.event.values) == ["k", "i"]
    np.testing.assert_allclose(cine.event_time, [[0.01, 0.05], [0.03, 0.15]])
    table.write_text("subject,image,events\nA,a.nii.gz,007.TextGrid\nB,b.nii.gz,B.TextGrid\n")
    cine = ta.io.read_cine(table, tier="phones")
    assert list(cine.event.values) == ["s", "i", "s_2"]  # which of the two B said is unknown
    np.testing.assert_allclose(cine.event_time, [[0.01, 0.05, 0.07], [np.nan, 0.03, np.nan]])


@pytest.mark.parametrize(
    ("row", "words"), [("B,k,120", "120 s"), ("Z,k,0.1", "no events"), ("B,k,x", "line 2")]
)
def test_unusable_events_are_refused(table, row, words):
    (table.parent / "events.csv").write_text(f"subject,event,time\n{row}\n")
    with pytest.raises(ta.InputError, match=words):
        ta.io.read_cine(table, events=table.parent / "events.csv")


@pytest.mark.realdata
def test_real_cohorts(realdata):
    speech, heart = ta.io.read_cine(realdata / "mri/speech/391"), ta.io.read_cine(realdata / "mri/heart")
    assert speech.sizes["x"] == 1 and list(speech.sex.values) == ["F"] * 5 + ["M"] * 5
    assert (speech.has_mask.sum("frame") == speech.length).all()
    assert heart.has_mask.sum("frame").values.tolist() == [2] * 5


def test_all_tiers_are_kept_whatever_each_subject_says(table):
    textgrid(table.parent / "a.TextGrid", {"words": [(0, 0.1, "see")], "phones": [(0, 0.05, "s")]})
    (table.parent / "b.lab").write_text("0 1000000 k\n")
    rows = [
        ["007", "", "words", "see", -0.03125, 0.06875],
        ["007", "", "phones", "s", -0.03125, 0.01875],
        ["B", "", "phones", "k", -0.03125, 0.06875],
    ]
    assert interval_table(ta.io.read_cine(table, time_offset=-0.03125)).round(9).to_numpy().tolist() == rows
    (table.parent / "said.csv").write_text("Letter;Timestamp start;Timestamp end\nA;0,0;0,2\n")
    cine = ta.io.read_cine(table, textgrid=table.parent / "said.csv")
    assert (cine.interval_label.values.tolist(), cine.interval_end.max()) == ([["A"], ["A"]], 0.2)
    files = [table.parent / name for name in ("a.nii.gz", "b.lab")]
    assert ta.io.read_cine(files).interval_label.item() == "k"


@pytest.mark.parametrize("forms", [("NFD", "NFC"), ("NFC", "NFD")])
def test_names_match_in_either_unicode_form(tmp_path, forms):
    saved, typed = (unicodedata.normalize(form, "José") for form in forms)
    save_nifti(tmp_path / f"{saved}.nii", noise())
    save_nifti(tmp_path / f"{typed}_mask.nii", noise())
    textgrid(tmp_path / f"{typed}.TextGrid", {"events": [(0.04, "g")]})
    (tmp_path / "events.csv").write_text(f"subject,event,time\n{typed},g,0.04\n", "utf-8")
    (tmp_path / "table.csv").write_text(
        f"subject,image,mask\n{saved},{typed}.nii,{saved}_mask.nii\n", "utf-8"
    )
    for paths, events in [(tmp_path, tmp_path / "events.csv"), (tmp_path / "table.csv", tmp_path)]:
        cine = ta.io.read_cine(paths, events=events).sel(subject="Jos\u00e9")
        assert cine.event_time.item() == 0.04 and cine.has_mask.all() and cine.interval_label.item() == "g"


def test_a_stimulus_table_adds_its_columns_and_names_the_rows_that_fit_nothing(table, cli):
    (table.parent / "said.csv").write_text("Recording,vowel\n007,i\nB,u\nC,a\n")
    with pytest.warns(UserWarning, match="not in the data: 'C'"):
        cine = ta.io.read_cine(table, stimuli=table.parent / "said.csv")
    assert cine.vowel.values.tolist() == ["i", "u"] and "recording" not in cine.coords


def test_a_mask_costs_only_its_traced_frames(tmp_path):
    save_nifti(tmp_path / "a.nii", np.zeros((4000, 1, 40, 40), np.uint8))
    save_nifti(tmp_path / "a_mask.nii", np.ones((1, 40, 40), np.uint8))
    ta.io.read_cine(tmp_path, mask_frame=3999)  # so that the libraries are loaded
    tracemalloc.start()
    cine, peak = ta.io.read_cine(tmp_path, mask_frame=3999), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cine.mask.size / 4
    assert cine.mask.sum().compute() == cine.mask[0, -1].sum().compute() == 1600


def test_of_several_faults_the_first_subjects_is_named(tmp_path, monkeypatch):
    for name in "abcd":
        (tmp_path / f"{name}.nii").write_text("no image")
    load = nifti.nibabel.load
    monkeypatch.setattr(nifti.nibabel, "load", lambda p: time.sleep(0.1 * (p.stem == "a")) or load(p))
    with pytest.raises(ta.InputError, match=r"a\.nii cannot be read"):
        ta.io.read_cine(tmp_path)


def test_the_name_of_a_sound_file_is_not_stored(table):
    wavfile.write(sound := table.parent / "John Smith.wav", 8000, np.zeros(800, np.int16))
    for audio, settings in [(sound, {}), (False, {"audio": False})]:
        stored, _ = ta.io.import_cine(table, table.parent / "out.zarr", audio=audio, overwrite=True)
        assert stored.attrs["settings"] == settings
