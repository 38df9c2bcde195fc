import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.trace_files import textgrid
from tonguearray import InputError
from tonguearray.io.speech.labels import choose_tier, labels_at, read_tiers, tiers_of

TIERS = {
    "words": [(-0.5, 1e-05, "a"), (1e-05, 1, 'say "x = 1"\nitem [2]:'), (1, 2, "c"), (2, 3, "d")],
    "Phones": [(0.5, 1, "ʃ"), (1, 2, ""), (2, 3, "a")],
    "events": [(1.1, "burst")],
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("short", [False, True])
def test_every_entry_is_read(tmp_path, short, encoding):
    tiers = read_tiers(textgrid(tmp_path / "a.TextGrid", TIERS, short=short, encoding=encoding))
    assert list(tiers["words"].itertuples(index=False, name=None)) == TIERS["words"]
    assert tiers["Phones"]["label"].tolist() == ["ʃ", "a"]
    assert tiers["events"].to_numpy().tolist() == [[1.1, 1.1, "burst"]]


def test_frames_take_the_phone_that_holds_them(tmp_path):
    tiers = read_tiers(textgrid(tmp_path / "a.TextGrid", TIERS))
    time = np.array([0, 0.5, 1, 2.5, 3, np.nan])
    assert labels_at(tiers[choose_tier(tiers, None, "a")], time).tolist() == ["", "ʃ", "", "a", "", ""]
    events = tiers[choose_tier(tiers, "EVENTS", "a")]
    assert labels_at(events, time).tolist() == ["", "", "burst", "", "", ""]


def test_faults_are_named(tmp_path):
    path = textgrid(tmp_path / "a.TextGrid", TIERS)
    with pytest.raises(InputError, match=r"no tier 'x'\. The tiers are: words, Phones, events"):
        choose_tier(read_tiers(path), "x", path)
    for text in ("a,b\n1,2\n", path.read_text("utf-8").partition("intervals [3]")[0]):
        path.write_text(text, "utf-8")
        with pytest.raises(InputError, match="not a whole TextGrid"):
            read_tiers(path)


def entries(tiers):
    return {name: list(rows.itertuples(index=False, name=None)) for name, rows in tiers.items()}


PHONES = [(0, 0.25, "sil"), (0.25, 0.5, "@"), (0.5, 1, "t")]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("mocha.lab", "0 0.25 sil\n0.25 0.5 @\n0.5 1 t\n", None),
        ("audacity.lab", "start\tend\tlabel\n0,0\t0,25\tsil\r\n0,25\t0,5\t@\r\n0,5\t1\tt\r\n", None),
        ("htk.lab", "0 2500000 sil\n2500000 5000000 @\n5000000 10000000 t\n///\n0 10000000 x\n", None),
        ("hts.lab", "0 2500000 x^x-sil+@=t@1\n2500000 5000000 sil-@+t\n5000000 10000000 @-t+x\n", None),
        (
            "scores.LAB",
            "0 2500000 sil -12.5 pause\n2500000 5000000 @ -3 at -7\n5000000 10000000 t -4e2\n",
            [(0, 0.25, "pause"), (0.25, 1, "at")],
        ),
        ("mngu0.lab", "separator ;\nnfields 1\n#\n\t0.25 26 \tsil\n\t0.5 26 \t@ ; x 1\n\t1.0 26 \tt\n", None),
        ("timit.phn", "0 4000 sil\n4000 8000 @\n8000 16000 t\n", None),
        ("resaved.phn", "0.0 4000.0 sil\n4000.0 8000.0 @\n8000.0 16000.0 t\n", None),
        ("usc.trans", "0,0.25,sil,,\n0.25,0.5,@,at,\n0.5,1,t,at,\n", [(0.25, 1, "at")]),
    ],
)
def test_each_kind_of_label_file_gives_seconds(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    assert entries(read_tiers(tmp_path / name)) == {"phones": PHONES} | ({"words": words} if words else {})


@pytest.mark.parametrize("text", ["say tent again\n", "1 2 3 go\n", "one, two\nthree\n"])
def test_a_transcript_has_no_tiers(tmp_path, text):
    (tmp_path / "a.lab").write_text(text)
    assert read_tiers(tmp_path / "a.lab") == {}


@pytest.mark.parametrize(
    ("text", "cause"), [("0 250 a\n250 900 b\n", "neither seconds"), ("0 0.5 a\nb\n", "line 2")]
)
def test_doubtful_label_files_are_refused(tmp_path, text, cause):
    (tmp_path / "a.lab").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_tiers(tmp_path / "a.lab")


def test_tiers_may_share_a_name():
    tiers = tiers_of([("phones", [(0, 1, " ")]), ("phones", PHONES), ("phones", [(0, 1, "e\u0301")])])
    assert entries(tiers) == {"phones": PHONES, "phones_2": [(0, 1, "é")]}


@pytest.mark.parametrize(
    "name, text",
    [
        ("a.csv", "phone_start,phone_end,phone_duration,phone\n0.25,0.5,0.25,t"),
        ("a.csv", "Start (ms),End (ms),Label\n250,500,t"),
        ("a.txt", "tmin\ttier\ttext\ttmax\n0.25\tphones\tt\t0.5"),
    ],
)
def test_a_table_of_labels_is_read_by_its_columns_names_and_units(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_tiers(tmp_path / name)["phones"].to_numpy().tolist() == [[0.25, 0.5, "t"]]


WORDS = [(0.25, 1, "at")]
BOTH = {"phones": PHONES, "words": WORDS}
ROWS = [(tier, *entry) for tier, own in BOTH.items() for entry in own]


def clock(seconds):
    return f"00:00:{seconds:06.3f}"


def lines(form, header=""):
    return header + "".join("\t".join(map(str, form(*row))) + "\n" for row in ROWS)


EXPORTS = {
    "mfa.csv": "Begin,End,Label,Type,Speaker\n" + "".join(f"{a},{b},{c},{t},ann\n" for t, a, b, c in ROWS),
    "mfa.json": json.dumps(
        {"tiers": {name: {"type": "interval", "entries": own} for name, own in BOTH.items()}}
    ),
    "audacity.txt": lines(lambda t, a, b, c: (f"{a:f}", f"{b:f}", c + "\n\\\t100.0\t900.0" * (c == "t"))),
    "elan-seconds.txt": lines(lambda t, a, b, c: (t, "", float(a), float(b), c)),
    "elan-ms.txt": lines(lambda t, a, b, c: (t, "ann", *(int(1000 * x) for x in (a, b, b - a)), c, "a.eaf")),
    "elan-every-form.txt": lines(
        lambda t, a, b, c: (
            t,
            *(form for x in (a, b, b - a) for form in (clock(x), float(x), int(1000 * x), "00:00:00:06")),
            c,
        ),
        '"#file:///a.wav -- offset: 0, duration: 00:00:01.000 / 1.000 / 1000, ms per sample: 0.02"\n\n',
    ),
    "elan-columns.txt": lines(
        lambda t, a, b, c: (clock(a), clock(b), c * (t == "phones"), c * (t == "words"), "a.eaf"),
        "Begin Time - hh:mm:ss.ms\tEnd Time - hh:mm:ss.ms\tphones\twords\tFile\n",
    ),
    "elan-repeated.txt": "Begin Time - ss.msec\tEnd Time - ss.msec\tDuration - ss.msec\twords\tphones\n"
    + "".join(f"{a}\t{b}\t{b - a}\t{'at' * (a > 0)}\t{c}\n" for a, b, c in PHONES),
}


def eaf(tiers, slots):
    """An ELAN file. An annotation is two slots' numbers and a label, or its parent's label and its own."""

    def annotation(*entry):
        kind, where = "REF", f'ANNOTATION_REF="{entry[0]}"'
        if len(entry) == 3:
            kind, where = "ALIGNABLE", f'TIME_SLOT_REF1="s{entry[0]}" TIME_SLOT_REF2="s{entry[1]}"'
        value = f"<ANNOTATION_VALUE>{entry[-1]}</ANNOTATION_VALUE>"
        return f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="{entry[-1]}" {where}>{value}</{kind}_ANNOTATION></ANNOTATION>\n'  # noqa: E501

    order = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="s{n}" ' + ("/>" if ms is None else f'TIME_VALUE="{ms}"/>')
        for n, ms in enumerate(slots)
    )
    body = "".join(
        f'<TIER TIER_ID="{n}">{"".join(annotation(*e) for e in own)}</TIER>' for n, own in tiers.items()
    )
    head = '<?xml version="1.0" encoding="UTF-8"?>\n<ANNOTATION_DOCUMENT>'
    return f"{head}<TIME_ORDER>{order}</TIME_ORDER>{body}</ANNOTATION_DOCUMENT>\n"


EXPORTS["elan.eaf"] = eaf(
    {"phones": [(0, 1, "sil"), (1, 2, "@"), (2, 3, "t")], "words": [(1, 3, "at")]}, [0, 250, 500, 1000]
)


@pytest.mark.parametrize("name", EXPORTS)
def test_aligners_elan_and_audacity_give_the_same_tiers(tmp_path, name):
    (tmp_path / name).write_text(EXPORTS[name])
    assert entries(read_tiers(tmp_path / name)) == BOTH


def test_elans_labels_without_times_share_their_parents_and_are_named(tmp_path):
    tiers = {"gloss": [("a", "x"), ("a", "y")], "words": [(0, 2, "at")], "phones": [(0, 1, "a"), (1, 2, "t")]}
    (tmp_path / "a.eaf").write_text(eaf(tiers, [0, None, 1000]))
    found = entries(read_tiers(tmp_path / "a.eaf", notes := []))
    assert found["phones"] == [(0, 0.5, "a"), (0.5, 1, "t")] and found["gloss"] == [
        (0, 0.25, "x"),
        (0.25, 0.5, "y"),
    ]
    assert len(notes) == 2


def test_of_two_talkers_the_subjects_tier_is_taken_or_asked_for(tmp_path):
    (tmp_path / "a.csv").write_text(
        EXPORTS["mfa.csv"] + "".join(f"{n},{n + 1},k,phones,Bob\n" for n in range(5))
    )
    tiers = read_tiers(tmp_path / "a.csv")
    assert [choose_tier(tiers, tier, "a", "Ann") for tier in (None, "Word")] == [
        "ann - phones",
        "ann - words",
    ]
    with pytest.raises(InputError, match="Say which"):
        choose_tier(tiers, None, "a", "cat")


@settings(max_examples=60)
@given(
    st.sampled_from(sorted(EXPORTS)),
    st.floats(0, 1),
    st.integers(0, 9),
    st.text('\t\n,.:"<0159-e', max_size=3),
)
def test_a_damaged_file_gives_tiers_or_a_message(tmp_path_factory, name, where, lost, added):
    text, path = EXPORTS[name], tmp_path_factory.getbasetemp() / name
    path.write_text(text[: int(where * len(text))] + added + text[int(where * len(text)) + lost :])
    with suppress(InputError):
        assert all((rows["start"] <= rows["end"]).all() for rows in read_tiers(path).values())


@pytest.mark.parametrize("forms", [[1000.0], [1.0, 1000.0]])
def test_elans_milliseconds_with_a_decimal_point_are_not_taken_for_seconds(tmp_path, forms):
    text = lines(lambda t, a, b, c: (t, "ann", *(x * unit for x in (a, b) for unit in forms), c))
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match="may be seconds or milliseconds"):
        read_tiers(tmp_path / "a.txt")
    (tmp_path / "a.txt").write_text("words\tann\t1.0\t3.0\tat\n")
    assert entries(read_tiers(tmp_path / "a.txt")) == {"words": [(1, 3, "at")]}
