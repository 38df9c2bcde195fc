"""What each page and figure says, against the store that it shows."""

import base64
import html
import json
import re
import zlib

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tonguearray as ta
from tests.measures.test_coordination import said
from tests.store.cohorts import cine, spoken
from tonguearray.annotations.playback import in_order, own_traces, recordings_of, study_columns
from tonguearray.report.pages import traces
from tonguearray.report.style import MOST_PANELS
from tonguearray.schema.gestures import LANDMARKS


class Page:
    def __init__(self, dataset, folder):
        self.source = ta.report.write_page(dataset, folder / "page.html", overwrite=True).read_text("utf-8")
        self.header = html.unescape(self.source.split("<header>")[1].split("</header>")[0])

    def section(self, title):
        return self.source.split(f"<h2>{title}</h2>")[1].split("</section>")[0]

    def table(self, title):
        rows = re.findall("<tr>(.*?)</tr>", self.section(title))
        head, *cells = ([*map(html.unescape, re.findall("<t[hd].*?>(.*?)</t[hd]>", row))] for row in rows)
        return pd.DataFrame(cells, columns=head).set_index(head[0])

    def clips(self, title):
        return json.loads(re.search('application/json">(.*?)</script>', self.section(title))[1])["clips"]

    def numbers(self, packed):
        blob = json.loads(re.findall('class="blob".*?>(.*?)</script>', self.source)[packed["blob"]])
        planes = np.frombuffer(zlib.decompress(base64.b64decode(blob["bytes"])), np.uint8)
        counts = 256.0 ** np.arange(blob["width"]) @ planes.reshape(blob["width"], -1)
        return np.where(counts, blob["low"] + (counts - 1) * blob["step"], np.nan)


def check_counts(tokens, page, columns):
    real = tokens["start"].notnull()
    assert f"{int(real.sum()):,} tokens" in page.header and "(none)" not in page.source
    speakers, conditions = page.table("Speakers").astype(int), page.table("Conditions")
    for column in columns:
        for level in set(tokens[column].values[real.values]):
            counts = (tokens[column] == level).sum("token").to_series()
            assert speakers[f"{column}: {level}"].to_dict() == counts.to_dict()
            assert int(conditions["tokens"][f"{column}: {level}"]) == counts.sum()
    for subject, clip in enumerate(page.clips("Tokens")):
        listed = [dict(each["columns"])[columns[0]] for each in clip["recordings"]]
        assert listed == tokens[columns[0]].values[subject][real.values[subject]].tolist()


def test_tokens_are_listed_and_counted_by_the_studys_columns(tmp_path):
    study = ta.phantom.voicing_study(2, repeats=1)
    study = ta.store.merge(
        [study.isel(subject=[0]), study.isel(subject=[1], frame=slice(48))], tmp_path / "s"
    )
    tokens = ta.annotations.tokens(study, tier="phones", match="[td]").compute()
    check_counts(tokens, Page(tokens, tmp_path), ["vowel", "voicing"])


@pytest.mark.realdata
def test_the_pages_of_real_words(realdata, tmp_path):
    contours = ta.io.read_contours(realdata / "contours/coretta-dlc").isel(subject=[2, 5])
    assert f"{int(contours['time'].count()):,} frames" in Page(contours, tmp_path).header
    tokens = ta.annotations.tokens(contours, steps=3).compute()
    check_counts(tokens, Page(tokens, tmp_path), ["word", "place"])


def test_a_cine_counts_its_own_frames_and_only_the_traced_as_traced(tmp_path):
    movies = spoken(cine(["ann", "bob"], frames=4)).assign(length=("subject", [4, 3]))
    frame, real = movies["frame"], movies["frame"] < movies["length"]
    movies = movies.assign(
        has_mask=real.T,
        traced=(movies["subject"] == "ann") & (frame == 1),
        trace_next=(movies["subject"] == "bob") & (frame == 2),
        confidence=(frame / 4).where(real).T.astype(np.float32),
        borrowed=movies["subject"] == "bob",
    )
    page = Page(movies, tmp_path)
    assert "7 frames" in page.header and "holds images and voices of the people" in page.header
    counts = page.table("Subjects")[["frames", "traced frames", "frames with a mask", "worth tracing"]]
    assert counts.values.tolist() == [["4", "1", "4", ""], ["3", "0", "3", "2"]]
    ann, bob = page.clips("Movies")
    assert page.numbers(bob["curves"][0]["lines"][0]["values"]) == pytest.approx([0, 0.25, 0.5], abs=1e-3)
    marks = {each["name"]: page.numbers(each["frames"]).tolist() for each in bob["marks"]}
    assert marks == {"traced": [], "worth tracing": [2]}
    assert "another speaker's tracing" in bob["notes"][0] and not ann["notes"]


def test_gestures_keep_their_milliseconds_and_order_and_every_token(tmp_path):
    time = np.arange(400) / 200
    position = np.stack([0 * time, 10 * np.exp(-(((time - 1.5) / 0.08) ** 2))], axis=-1)[None, :, None]
    coords = {"subject": ["A"], "frame": range(400), "point": ["TT"], "space": ["x", "y"]}
    each = {"time": [123 + time], "label": [np.where(abs(time % 1 - 0.5) < 0.05, "t", "a")]}
    ema = xr.Dataset({"position": (list(coords), position)}, coords, {"kind": "ema"})
    ema = ema.assign_coords({name: (("subject", "frame"), values) for name, values in each.items()})
    gestures = ta.write_store(ta.measures.gestures(ema, match="t", signal="TT"), tmp_path / "g.zarr")
    page, titles = Page(gestures, tmp_path), [f"{name.replace('_', ' ')} (s)" for name in LANDMARKS]
    assert "1 of the 2 tokens have a clear gesture" in page.source and "people" not in page.header
    table = page.table("List")
    assert [name for name in table if name in titles] == titles
    times = [gestures[name].values[0, 1] for name in LANDMARKS]
    assert table[titles].iloc[1].astype(float).tolist() == pytest.approx(times, abs=1e-4)
    assert [name for name in ta.export.tables(gestures)["gestures"] if name in LANDMARKS] == list(LANDMARKS)
    none, found = page.clips("Gestures")[0]["recordings"]
    assert dict(none["columns"])["gesture"] == "none found"
    assert np.isfinite(page.numbers(page.clips("Gestures")[0]["curves"][0]["lines"][0]["values"])).all()
    phases = {label: (start, end) for start, end, label in found["tiers"][0]["intervals"]}
    assert phases["plateau"] == pytest.approx((times[2], times[4]), abs=1e-4)


def test_a_patients_words_curve_and_rings_agree(result, tmp_path):
    patient = result("comparison").isel(subject=[0]).drop_vars(["source_frame", "similarity"])
    (clip,) = Page(patient, tmp_path).clips("Movie")
    said = re.search(
        r"deviation is (.*?) SD \(the threshold is (.*?)\).*frame (\d+), by (.*?) SD", clip["finding"]
    )
    peak, threshold, frame, most = map(float, said.groups())
    curve = ta.report.deviation_over_time(patient).axes[0].lines[0].get_ydata()
    assert (frame, most) == pytest.approx((curve.argmax(), curve.max()), abs=0.05)
    assert peak == pytest.approx(np.sqrt(np.mean(curve**2)), abs=0.1)
    assert threshold == pytest.approx(float(patient["threshold"]), abs=0.05)
    assert clip["scene"]["places"][0][0] == f"least motion: {patient['least_range'].values[0]:.0%} of normal"
    shortfall = ta.report.peaks(patient).axes[1]
    drawn = [np.ravel(line.get_xdata()) for line in shortfall.lines[:3]]
    for values, name in zip(drawn, ("shortfall", "left_out_shortfall", "shortfall_threshold"), strict=True):
        np.testing.assert_array_equal(values, np.broadcast_to(patient[name], values.shape))
    assert not any("…" in text.get_text() for text in ta.report.peaks(patient).legends[0].get_texts())


def test_a_figure_says_whom_it_leaves_out(monkeypatch):
    assert MOST_PANELS > 40  # a study of usual size is drawn whole
    monkeypatch.setattr(traces, "MOST_PANELS", 2)
    contours = ta.phantom.contour_cohort(3, frames=5, points=6)
    for draw in (ta.report.traces, ta.report.gaps):
        assert draw(contours).get_suptitle().startswith("Drawn: 2 of the 3 subjects. For others")
        assert not draw(contours.isel(subject=[0, 2])).get_suptitle()


def test_labels_lie_around_their_frames_and_interleaved_recordings_are_sorted_out():
    each = {"time": [0, 0, 1, 1, 2, 2.0], "recording": list("ababab"), "label": list("xzxzyz")}
    contours = ta.phantom.contour_cohort(1, frames=6, points=6).drop_vars("prompt", errors="ignore")
    contours = contours.assign_coords({name: (("subject", "frame"), [each[name]]) for name in each})
    own = in_order(own_traces(contours, [0])[0])
    first, second = recordings_of(own)
    assert own["frame"].values[first.span].tolist() == [0, 2, 4]
    assert first.tiers["label"] == [(-0.5, 1.5, "x"), (1.5, 2.5, "y")] and second.columns["label"] == "z"


def test_a_tokens_word_comes_before_its_neighbours():
    columns = {"previous": "a", "age": 3, "vowel": "i", "label": "t", "words": "ati"}
    assert list(study_columns(xr.Dataset(coords=columns))) == ["words", "label", "vowel", "previous", "age"]


def test_coordination_has_its_lags_drawn_and_listed(tmp_path):
    ema = said(*[[("p", 0.4), ("k", 0.4 + lag)] for lag in (0.05, 0.07, 0.08)])
    pairs = ta.measures.coordination(ta.measures.gestures(ema))[["onset_lag"]]
    (axes,) = ta.report.token_values(pairs).axes
    assert axes.lines[1].get_xdata()[1] == pytest.approx(0.07, abs=0.002)  # the median
    listed = Page(pairs, tmp_path).table("List")["onset lag (s)"].astype(float)
    assert listed.tolist() == pytest.approx(pairs["onset_lag"].values.ravel(), abs=1e-4)


def test_a_pair_without_a_lag_is_not_counted_beside_its_label():
    pairs = ta.measures.coordination(ta.measures.gestures(said(*[[("p", 0.4), ("k", 0.47)]] * 3)))
    pairs = pairs[["onset_lag"]].compute()
    pairs["onset_lag"].values.flat[0] = np.nan
    (tick,) = ta.report.token_values(pairs).axes[0].get_yticklabels()
    assert tick.get_text().endswith("(2)")


def test_the_tokens_of_one_point_and_axis_have_a_page(tmp_path):
    tokens = ta.annotations.tokens(ta.phantom.contour_cohort(1, frames=5)).sel(point=3, space="y")
    assert Page(tokens, tmp_path).section("Tokens")
