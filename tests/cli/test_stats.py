from shlex import split

import tonguearray as ta


def test_from_a_store_to_a_finding(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ta.write_store(ta.phantom.voicing_study(6, repeats=1).drop_vars("voicing"), "study.zarr")
    (tmp_path / "stimuli.csv").write_text("phone,voicing\nt,voiceless\nd,voiced\na,\nk,voiceless\n")
    status, said = cli(*split("tokens study.zarr --match t,d --at 0.5 --table stimuli.csv -o stops.zarr"))
    assert status == 0 and "36 tokens of 6 subjects" in said and "not in the data: 'k'." in said
    command = split("contrast stops.zarr --by voicing --within vowel -o found.zarr --levels")
    status, said = cli(*command, "voiced,voicless")
    assert status == 1 and "Did you mean 'voiceless'" in said
    status, said = cli(*command, "voiced", "--levels", "voiceless")
    found = ta.open_store("found.zarr")
    assert status == 0 and found.attrs["summary"] in said and found["high"][15, 0] < -0.5
    command = (
        "contrast stops.zarr --by voicing --where vowel=a --where Vowel=i --within vowel --within following"
    )
    status, said = cli(*split(f"{command} --adjust-for duration --no-items -o more.zarr"))
    assert status == 0 and "within vowel and following, at equal duration, for vowel a or i" in said
