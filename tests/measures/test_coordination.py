import numpy as np
import pytest
import xarray as xr

import tonguearray as ta
from tonguearray.io.speech.labels import tiers_of
from tonguearray.io.speech.recording import Speech, speech_variables

TIME = np.arange(300) / 200


def said(*subjects):
    """EMA of consonants, each given as its label, its middle and, if it differs, that of its closure."""
    position = np.zeros((len(subjects), len(TIME), 3, 2))
    for n, consonants in enumerate(subjects):
        for label, *middles in consonants:
            bump = 10 * np.cos(np.pi * ((TIME - middles[-1]) / 0.3).clip(-0.5, 0.5)) ** 2
            sensor = {"t": 0, "n": 0, "k": 1, "p": 2}[label]
            position[n, :, sensor, 1] = np.maximum(position[n, :, sensor, 1], bump)
    tiers = [
        tiers_of([("phones", [(at - 0.04, at + 0.04, name) for name, at, *_ in own])]) for own in subjects
    ]
    coords = {"subject": [f"S{n}" for n in range(len(subjects))], "frame": np.arange(len(TIME))}
    coords |= {"point": ["TT", "TD", "LL"], "space": ["x", "y"]}
    coords["time"] = ("subject", "frame"), np.tile(TIME, (len(subjects), 1))
    variables = speech_variables([{"": Speech(own)} for own in tiers])
    variables["position"] = ("subject", "frame", "point", "space"), position
    return xr.Dataset(variables, coords, {"kind": "ema"})


def test_lags_overlap_and_c_centre_are_those_planted():
    ema = said([("p", 0.4), ("k", 0.48), ("t", 1.0)], [("k", 0.44), ("t", 1.0)])
    pairs = ta.measures.coordination(ta.measures.gestures(ema))
    assert pairs["label"].values.tolist() == [["p-k", "k..t"], ["k..t", ""]]
    cluster, after, single = (pairs.isel(subject=s, token=t) for s, t in ((0, 0), (0, 1), (1, 0)))
    edge = 0.3 * np.arcsin(0.2) / (2 * np.pi)  # from a peak or trough of the bump to 20% of its speed
    for name in ("onset_lag", "target_lag", "constriction_lag", "release_lag", "offset_lag"):
        assert cluster[name] == pytest.approx(0.08, abs=0.002)
    assert cluster["plateau_lag"] == pytest.approx(0.08 - 2 * edge, abs=0.003)
    assert cluster["overlap"] == pytest.approx((0.22 - 2 * edge) / (0.38 - 2 * edge), abs=0.02)
    assert after["overlap"] < 0 and np.isnan(cluster["c_centre_lag"])
    # The cluster's centre lies where the single consonant does, so only its edges are moved.
    assert (after["cluster"], after["cluster_size"], single["cluster_size"]) == ("p-k", 2, 1)
    assert [after["c_centre_lag"], single["c_centre_lag"]] == pytest.approx([0.56 - edge] * 2, abs=0.003)
    assert after["left_edge_lag"] - single["left_edge_lag"] == pytest.approx(0.04, abs=0.002)


def test_the_order_of_dimensions_and_tokens_does_not_matter():
    found = ta.measures.gestures(said([("p", 0.4), ("k", 0.48), ("t", 1.0)], [("k", 0.44), ("t", 1.0)]))
    turned = found.transpose().isel(token=slice(None, None, -1))
    assert ta.measures.coordination(turned).equals(ta.measures.coordination(found))


def test_one_movement_is_flagged_and_has_no_lag():
    found = ta.measures.gestures(said([("n", 0.4, 0.44), ("t", 0.48, 0.44), ("t", 1.0)]))
    assert found["shared"].values.tolist() == [[True, True, False]]
    pairs = ta.measures.coordination(found)
    assert pairs["onset_lag"].values[0] == pytest.approx([np.nan, 0.56], abs=0.002, nan_ok=True)
    assert pairs.attrs["one_movement"] == 1


def test_several_sets_of_gestures_are_merged_in_time():
    ema = said([("p", 0.4), ("k", 0.48), ("t", 1.0)])
    parts = [ta.measures.gestures(ema, match=labels) for labels in ("k", "p,t")]
    assert ta.measures.coordination(parts, first="k")["label"].values.tolist() == [["k..t"]]
    with pytest.raises(ta.InputError, match="No recording has two"):
        ta.measures.coordination(parts[0])


def test_from_the_command_line_to_a_finding(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lags = np.random.default_rng(0).normal(0.03, 0.004, 7)
    ema = said(*([("p", 0.3), ("t", 0.38), ("p", 0.9), ("k", 0.98, 0.98 + lag)] for lag in lags))
    ta.write_store(ta.measures.gestures(ema), "gestures.zarr")
    assert "14 tokens" in cli("coordination", "gestures.zarr", "--first", "p", "-o", "pairs.zarr")[1]
    pairs = ta.open_store("pairs.zarr")
    result = ta.stats.contrast(pairs, by="label", levels=["p-t", "p-k"], variable="target_lag")
    assert result["difference"].item() == pytest.approx(lags.mean(), abs=0.002)
