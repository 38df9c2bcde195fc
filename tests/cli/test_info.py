import tonguearray as ta
from tests.store.cohorts import cine


def test_info_describes_subjects_and_keeps_their_text_as_text(tmp_path, cli):
    ta.write_store(cine(["ann", "b\x1b[2Job"]).isel(x=slice(None, None, 2)), tmp_path / "cine.zarr")
    status, printed = cli("info", tmp_path / "cine.zarr")
    assert status == 0
    rows = [" ".join(line.split()) for line in printed.splitlines()]
    assert "ann 2 x 5 x 6 4 x 1.5 x 1 5 25 5 20" in rows
    assert "image subject, frame, z, y, x float32" in rows
    assert "\x1b" not in printed
